"""`greenroom chat`, in a pipeline and on a terminal."""

import json
import shlex
import subprocess
import threading
from itertools import islice

import pytest
import trio

from greenroom import Client, Diff
from tests.browser.agents import painter
from tests.client.support import node_in_thread, numbers
from tests.support.agents import script
from tests.support.model import BREAK, call, running_model, say
from tests.support.servers import ServerProcess

from .support import COMMAND, Terminal, run

CTRL_C, CTRL_D, LEFT = "\x03", "\x04", "\x1b[D"


def test_in_a_pipeline_standard_output_is_the_answer_alone(client):
    ran = run("chat", "Review:", "-", input="line 1\nline 2\n")
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "You said: Review:\n\nline 1\nline 2\n", "")
    [session] = client.sessions()
    assert (session.title, session.agent_id, session.workspace.workspace_id) == ("Review:", "echo", "app")

    ran = run("chat", "--continue", "--json", input="again")
    events = [json.loads(line) for line in ran.stdout.splitlines()]
    assert [event["sequence"] for event in events] == [6, 7, 8, 9]
    assert events[2]["data"]["text"] == "You said: again"


def test_a_failed_turn_is_exit_code_1_and_nothing_an_agent_says_steers_the_terminal(server):
    hostile = "\x1b]0;title\x07\x9b2J\r[bold]\u202e"
    tool = {"name": hostile, "output": hostile, "status": "completed"}
    steps = ["think", hostile], ["tool", tool], ["say", hostile], ["raise", "no"]
    ran = run("chat", "-a", "scripted", script(*steps))
    spelt = r"\x1b]0;title\x07\x9b2J\r[bold]\u202e"
    assert (ran.returncode, ran.stdout) == (1, f"{spelt}\n")
    assert spelt in ran.stderr and not set("\x1b\x07\x9b\u202e") & set(ran.stderr)
    assert "[agent_error]" in ran.stderr


def drafting(seen):
    """An agent that withdraws its draft once the chat is known to have had it."""

    async def agent(turn):
        await turn.say("kept")
        await turn.notify("step", "one")
        await turn.say("draft")
        await turn.think("thought")
        await trio.to_thread.run_sync(seen.wait, abandon_on_cancel=True)
        await turn.retract()
        await turn.say("final")

    return agent


def chat_with_a_draft(tmp_path, stdout, meanwhile=lambda: None, **settings):
    seen = threading.Event()
    with node_in_thread(tmp_path, agents={"drafts": {"python": drafting(seen), **settings}}):
        command = [*COMMAND, "chat", "-a", "drafts", "go"]
        with subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE) as process:
            assert process.stderr.readline() + process.stderr.read(7) == b"! one [step]\nthought"
            meanwhile()
            seen.set()
            return *process.communicate(), process.returncode


def test_a_pipe_gets_no_text_that_the_agent_withdraws(tmp_path):
    assert chat_with_a_draft(tmp_path, subprocess.PIPE, retracts=True) == (b"kept\nfinal\n", b"\n", 0)


def test_a_pipe_gets_only_the_replies_that_the_built_in_agent_kept(tmp_path, greenroom):
    with running_model(alternating=True) as model:
        look = [say("Looking."), call("read", {"path": "none"})]
        model.replies += [look, [say("Half"), BREAK], [say("Whole.")]]
        with node_in_thread(tmp_path, agents={"local": {"model": "m", "base_url": model.url}}):
            assert greenroom("chat", "-a", "local", "go")[:2] == (0, "Looking.\nWhole.\n")


def test_a_child_session_is_marked_in_the_list_and_is_not_continued(tmp_path, greenroom):
    with running_model() as model:
        model.replies += [[call("delegate_task", {"task": "Count"})], *[[say("Done.")]] * 3]
        agents = {"local": {"model": "m", "base_url": model.url}}
        with node_in_thread(tmp_path, agents=agents), Client() as client:
            assert greenroom("chat", "-a", "local", "--approvals", "allow", "Plan").code == 0
            child, parent = client.sessions()
            assert greenroom("chat", "--continue", "More").code == 0
            assert client.session(child.id).latest_turn.id == child.latest_turn.id
            assert client.session(parent.id).latest_turn.id != parent.latest_turn.id
            rows = greenroom("sessions").out.splitlines()
            assert [row.split()[0] for row in rows if "(child)" in row] == [child.id[:8]]


def test_a_file_is_cut_back_when_an_agent_withdraws_text_unannounced(tmp_path):
    (path := tmp_path / "answer").write_text("earlier\n")
    with path.open("a") as file:
        assert chat_with_a_draft(tmp_path, file)[2] == 0
    assert path.read_text() == "earlier\nkept\nfinal\n"


def test_output_that_cannot_be_cut_back_does_not_succeed(tmp_path):
    with (path := tmp_path / "shared").open("ab", buffering=0) as file:
        _, said, code = chat_with_a_draft(tmp_path, file, lambda: file.write(b"another's\n"))
    assert (code, path.read_text()) == (1, "kept\ndraft\nanother's\nfinal\n") and b"withdrew" in said


def test_without_a_terminal_nothing_is_approved_unless_told(server, tmp_path):
    command = "touch ran; seq 3; exit 7"
    ran = run("chat", "-a", "shell", command, input="y\n")
    assert ran.returncode == 3 and "--approvals" in ran.stderr and not (tmp_path / "app/ran").exists()

    ran = run("chat", "-a", "shell", "--approvals", "deny", command)
    assert (ran.returncode, ran.stdout) == (3, "") and not (tmp_path / "app/ran").exists()


def test_a_piped_command_gives_its_own_bytes_and_exit_code(server):
    allowed = "chat", "--approvals", "allow"
    command = r"seq 100000; printf '\377\033\r\n.'; echo oo''ps >&2; exit 7"
    ran = subprocess.run([*COMMAND, *allowed, "-a", "shell", command], capture_output=True)
    assert ran.stdout == b"".join(b"%d\n" % n for n in range(1, 100_001)) + b"\xff\x1b\r\n."
    assert (ran.returncode, ran.stderr.count(b"oops\n"), b"99999" in ran.stderr) == (7, 1, False)

    ran = run(*allowed, "--continue", input="echo again")
    assert (ran.returncode, ran.stdout) == (0, "again\n")
    ran = run(*allowed, "--continue", "--json", "exit 9")
    assert (ran.returncode, json.loads(ran.stdout.splitlines()[-1])["type"]) == (9, "turn.completed")


def test_a_piped_command_whose_output_was_cut_does_not_succeed(tmp_path):
    with node_in_thread(tmp_path, artifacts={"execution_bytes": 2**20}):
        ran = run("chat", "-a", "shell", "--approvals", "allow", "seq 1000000")
    assert ran.returncode == 1 and ran.stdout.startswith("1\n2\n") and "only part" in ran.stderr


def test_on_a_terminal_a_command_is_shown_with_the_way_to_download_it(server):
    with Terminal("chat", "-a", "shell", "--approvals", "allow", "seq 3; exit 7") as terminal:
        terminal.expect("  │ 1\n  │ 2\n  │ 3\n  ✗ exit code 7\n  stdout (6 bytes): ")
        hint = terminal.expect("\n")
        assert terminal.exit_code() == 7
    assert subprocess.check_output([*shlex.split(hint), "-o", "-"]) == b"1\n2\n3\n"


def test_a_closed_pipe_ends_it_quietly(server):
    command = [*COMMAND, "chat", "-a", "scripted", script(["count", 10_000, 0.01])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(4) == b"0,1,"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_a_conversation_on_a_terminal(client):
    with Terminal("chat", "-a", "scripted") as terminal:
        terminal.expect("> ")
        command = f"{'x' * 20_000}\u200b; the end"
        terminal.type(f'[["say", "ac"]]{LEFT * 4}b\n')
        terminal.expect("\nabc\n\n> ")

        [session] = client.sessions()
        terminal.type("half typ")
        terminal.expect("half typ")
        steps = (
            ["approve", "run", {"command": command}],
            ["ask", "Which?", ["red", "blue"]],
            ["approve", "again"],
        )
        client.submit(session.id, script(*steps, "hang"))
        assert f"$ {'x' * 20_000}\\u200b; the end\n" in terminal.expect("Allow? [y/n] ")
        terminal.type("\n")
        terminal.expect("Allow? [y/n] ")
        terminal.type("n\n")
        assert "[False]\n? Which?\n  1. red\n  2. blue\n" in terminal.expect("Choose 1-3: ")
        terminal.type("2\n")
        assert "[blue]" in terminal.expect("Allow? [y/n] ")
        client.answer(client.pending_action(session.id), True)
        terminal.expect("admin answered elsewhere: Allow\n[True]")

        terminal.type(CTRL_C)
        terminal.expect("The Turn was cancelled.\n\n> half typ")
        terminal.type(f"\x15{CTRL_D}")
        terminal.expect(f"chat --session {session.id[:8]}")
        assert terminal.exit_code() == 0


def test_attaching_shows_the_history_and_the_diff_that_waits(tmp_path):
    async def editor(turn):
        await turn.say("Editing.")
        await turn.say(str(await turn.approve("edit", diffs=[Diff.between("a.txt", "old\n", "new\n")])))

    with node_in_thread(tmp_path, agents={"editor": editor}), Client() as client:
        session = client.create_session("editor", "Change it")
        with client.follow(session.id) as events:
            next(event for event in events if event.type == "action.updated")
        with Terminal("chat", "-s", session.id[:4]) as terminal:
            shown = terminal.expect("Allow? [y/n] ")
            assert "> Change it\nEditing.\n" in shown and shown.count("  │ -old\n  │ +new\n") == 1
            terminal.type("y\n")
            terminal.expect("True\n\n> ")
            client.close_session(session.id)
            terminal.expect("This Session was closed.")
            assert terminal.exit_code() == 0


def test_an_approval_shows_an_edit_once_and_hides_nothing_else(tmp_path):
    async def editor(turn):
        diff = Diff.between("a.txt", "old\n", "first\nsecond\n")
        input = {
            "content": "first\nsecond\n",
            "diff": f"Index: a.txt\n====\n{diff.patch}",
            "also": "first\nthird",
        }
        call = await turn.tool_call("Edit", status="pending")
        await turn.approve("edit", input, id=call, diffs=[diff])

    with node_in_thread(tmp_path, agents={"editor": editor}):
        shown = run("chat", "-a", "editor", "Change it").stderr
    assert (shown.count("second"), shown.count("third"), "● Edit" in shown) == (1, 1, False)


def test_a_question_shows_what_its_choices_mean(tmp_path):
    with node_in_thread(tmp_path, agents={"painter": painter}):
        shown = run("chat", "-a", "painter", "Paint it.").stderr
    assert "  1. Teal\n     Cool and calm\n  2. Ochre\n  3. Skip\n" in shown


def test_text_that_flows_during_an_approval_waits_for_the_answer(tmp_path):
    async def chatty(turn):
        async def chatter():
            while True:
                await turn.say("bla ")
                await trio.sleep(0.01)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(chatter)
            approved = await turn.approve("run", {"command": "ls"})
            nursery.cancel_scope.cancel()
        await turn.say(f"{approved}.")

    with (
        node_in_thread(tmp_path, agents={"chatty": chatty}),
        Client() as client,
        Terminal("chat", "-a", "chatty", "go") as terminal,
    ):
        terminal.expect("$ ls\nAllow? [y/n] ")
        session = next(client.sessions())
        with client.follow(session.id, session.last_event_id) as events:
            assert len(list(islice(events, 10))) == 10
        terminal.type("y\n")
        assert terminal.expect("True.").startswith("y\n" + "bla " * 10)
        assert terminal.exit_code() == 0


def test_ctrl_c_cancels_a_single_message(client):
    with Terminal("chat", "-a", "scripted", script(["say", "wor"], ["say", "king"], "hang")) as terminal:
        terminal.expect("working")
        terminal.type(CTRL_C)
        assert terminal.exit_code() == 130
    assert next(client.sessions()).latest_turn.status == "cancelled"


@pytest.mark.slow
def test_it_reconnects_after_the_server_is_killed(tmp_path, monkeypatch):
    with ServerProcess(tmp_path) as server:
        monkeypatch.setenv("GREENROOM_API_KEY", server.key)
        with Terminal("chat", "-a", "scripted") as terminal:
            terminal.expect("> ")
            terminal.type(script(["count", 100], "hang") + "\n")
            terminal.expect(numbers(100))
            server.kill()
            terminal.expect("Reconnecting")
            server.start()
            terminal.expect("[turn_interrupted]\n\n> ")
            terminal.type(script(["say", "back"]) + "\n")
            terminal.expect("\nback\n")
            assert terminal.screen.count("0,1,2,") == 1
