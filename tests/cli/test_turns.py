"""The queue, forks and usage on the command line."""

import subprocess

from tests.support.agents import script

from .support import COMMAND, Terminal, run

HELD = script(["approve", "go on"], ["add_usage", 1200, 40])


def release(client, session_id):
    with client.follow(session_id) as events:
        next(event for event in events if event.type == "action.updated")
    client.answer(client.pending_action(session_id), True)


def test_a_queue_is_filled_listed_withdrawn_from_and_resumed(client, greenroom):
    session = client.create_session("scripted", script("hang"))
    one, two = [
        greenroom("queue", "add", session.id[:6], script(["say", text])).out.split()[1] for text in "ab"
    ]
    assert "running, 2 queued" in greenroom("sessions").out
    assert greenroom("queue", "withdraw", session.id, one.rstrip(".")).code == 0
    greenroom("sessions", "cancel", session.id)
    with client.follow(session.id) as events:
        next(event for event in events if event.data.get("change") == "paused")
        listed = greenroom("queue", "list", session.id)
        assert two.rstrip(".") in listed.out and '"a"' not in listed.out and "queue resume" in listed.err
        assert greenroom("queue", "resume", session.id).code == 0
        assert next(event for event in events if "text" in event.data).data["text"] == "b"


def test_a_fork_is_made_from_a_listed_turn_and_says_what_becomes_of_files(client, greenroom):
    reply = client.ask(script(["add_usage", 1200, 40]), agent="scripted", workspace="app")
    reply.text()
    client.ask(script(["add_usage", 1, 1]), session_id=reply.session_id).text()
    _, _, first, total = greenroom("sessions", "turns", reply.session_id).out.splitlines()
    assert "1,200" in first and total.split()[:4] == ["total", "1,201", "0", "41"]

    forked = greenroom("sessions", "fork", reply.session_id, "--turn", first.split()[0], "-a", "echo")
    fork = client.session(forked.out.strip())
    assert (fork.agent_id, fork.forked_from.turn_id) == ("echo", reply.turn_id)
    assert "Files are not rewound" in forked.err

    ran = run("chat", "-s", reply.session_id, "--fork", "-a", "echo", "hi")
    assert (ran.returncode, ran.stdout) == (0, "You said: hi\n") and "Files are not rewound" in ran.stderr
    assert len(list(client.turns(reply.session_id))) == 2


def test_one_message_waits_for_the_running_turn_unless_the_queue_pauses(client):
    session = client.create_session("scripted", HELD)
    chats = []
    for step in "raise", ["say", "stranded"]:
        command = [*COMMAND, "chat", "-s", session.id, "--queue", script(["say", "mine"], step)]
        chats.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        assert chats[-1].stderr.readline() == "Queued.\n"
    release(client, session.id)
    (out, _), (nothing, why) = [chat.communicate() for chat in chats]
    assert (out, nothing, [chat.returncode for chat in chats]) == ("mine\n", "", [1, 1])
    assert "[queue_paused]" in why and "queue resume" in why


def test_a_line_entered_during_a_turn_is_queued(client):
    with Terminal("chat", "-a", "scripted", "--approvals", "wait") as terminal:
        terminal.expect("> ")
        terminal.type(f"{HELD}\n")
        terminal.expect("Waiting for someone else")
        terminal.type(script(["say", "la"], ["say", "ter"]) + "\n")
        terminal.expect("Queued.")
        [session] = client.sessions()
        release(client, session.id)
        terminal.expect("1,200 tokens in, 40 out")
        terminal.expect("\nlater\n\n> ")
        terminal.type("\x04")
        assert terminal.exit_code() == 0
