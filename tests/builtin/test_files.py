"""The file tools, and what keeps them within the Workspace."""

import os
import random
import re
import stat

import pytest
import trio

from greenroom import GreenroomError, Turn
from greenroom_actors.agents import files
from greenroom_actors.agents.files import Confinement
from tests.processes.support import needs_sandbox
from tests.support.api import ok, refusal
from tests.support.model import HANG, call, say

from .support import ending, results, shell


def write(path, content="new\n"):
    return "write_file", {"path": path, "content": content}


def edit(path, old, new, **more):
    return "edit_file", {"path": path, "old_text": old, "new_text": new, **more}


def read(path, **more):
    return "read_file", {"path": path, **more}


def search(pattern=None, **more):
    return "search_files", {"pattern": pattern, **more}


def reply(*calls):
    return [call(name, arguments, index) for index, (name, arguments) in enumerate(calls)]


async def use(server, model, *calls, workspace="app"):
    model.replies.append(reply(*calls))
    events = await server.api.turn(await server.api.create("local", workspace=workspace), "go")
    assert events[-1]["type"] == "turn.completed"
    return results(model.requests[-1])


@pytest.mark.parametrize("workspace", ["app", None])
async def test_files_are_written_edited_read_and_found(serve_model, model, workspace):
    async with serve_model() as server:
        told = await use(
            server,
            model,
            write("src/a.py", "one\r\ntwo\r\nthree\r\n"),
            write("b.txt", "two two\n"),
            edit("src/a.py", "one\ntwo", "1\ntwo"),
            edit("b.txt", "two", "2"),
            edit("b.txt", "two", "é", replace_all=True),
            read("src/a.py", limit=2),
            read("b.txt"),
            search("^t"),
            search(glob="**/*.py"),
            search("(a"),
            read("missing"),
            workspace=workspace,
        )
    assert told[3:9] == [
        "Error: old_text occurs 2 times in b.txt, not once.",
        "Wrote b.txt.",
        "1\r\ntwo\r\n[Lines 1 to 2 of 3. Go on with offset 3.]",
        "é é",
        "src/a.py:2:two\nsrc/a.py:3:three",
        "src/a.py",
    ]
    assert "missing )" in told[9] and told[10] == "Error: missing does not exist."


async def test_an_edit_keeps_a_files_mode_and_its_links(serve_model, model, tmp_path):
    async with serve_model() as server:
        (script := tmp_path / "app/script").write_text("a\n" * 100_000 + "old\n")
        script.chmod(0o750)
        (tmp_path / "app/link").symlink_to("script")
        await use(server, model, edit("link", "old", "new"))
    assert script.read_text().endswith("a\nnew\n") and stat.S_IMODE(script.stat().st_mode) == 0o750
    assert sorted(os.listdir(tmp_path / "app")) == ["link", "script"]


async def test_no_path_leads_out_of_the_workspace_or_into_the_servers_files(serve_model, model, tmp_path):
    app, outside = tmp_path / "app", tmp_path / "outside"
    for folder in app, outside:
        folder.mkdir()
    (outside / "file").write_text("secret")
    (config := app / "mine.toml").write_text("# secret")
    os.link(config, app / "hard")
    os.mkfifo(app / "pipe")
    links = {
        "folder": outside,
        "file": outside / "file",
        "dangling": outside / "new",
        "inner": "data",
        "loop": "loop",
    }
    for name, target in links.items():
        (app / name).symlink_to(target)
    paths = [
        "../outside/file",
        str(outside / "file"),
        "folder/file",
        "folder/new",
        "file",
        "dangling",
        "loop",
    ]
    paths += ["data/note", "data/new", "inner/note", "mine.toml", "hard", "pipe", "."]
    async with serve_model({"data_dir": app / "data", "config": config}) as server:
        (app / "data/note").write_text("secret")
        told = await use(server, model, *(tool(path) for path in paths for tool in (read, write)))
        assert all(result.startswith("Error: ") and "secret" not in result for result in told), told
        told = await use(server, model, search("secret"), search(), search("s", path="inner"))
    assert told[0] == "Nothing was found." and "data" not in told[1] and told[2].startswith("Error: ")
    assert os.listdir(outside) == ["file"] and not (app / "data/new").exists()
    assert [(outside / "file").read_text(), config.read_text()] == ["secret", "# secret"]


@pytest.mark.parametrize("tool", [read("file"), ("run_shell_command", {"command": "true"})])
@needs_sandbox
async def test_a_workspace_that_the_server_imports_from_fails_the_turn_with_advice(
    serve_model, model, tmp_path, monkeypatch, tool
):
    model.replies.append(reply(tool))
    async with serve_model(sandbox=True) as server:
        monkeypatch.syspath_prepend(tmp_path / "app")
        events = await server.api.turn(await server.api.create("local", workspace="app"), "go")
    assert events[-1]["data"].get("code") == "workspace_unavailable"
    assert "another folder" in events[-1]["data"]["message"]


@pytest.mark.parametrize("swapped", ["folder", "folder/file"])
@pytest.mark.parametrize(
    "action",
    [
        lambda files: files.read("folder/file"),
        lambda files: files.write("folder/file", "new", None),
        lambda files: files.search("secret", "folder/file", None, 9) or files.read("folder/file"),
    ],
)
async def test_a_link_swapped_in_after_the_check_is_not_followed(tmp_path, monkeypatch, swapped, action):
    for side, text in ("app", "plain"), ("outside", "secret"):
        (tmp_path / side / "folder").mkdir(parents=True)
        (tmp_path / side / "folder/file").write_text(text)
    names = Confinement._names

    def check_then_swap(files, path):
        checked = names(files, path)
        if not (inside := tmp_path / "app" / swapped).is_symlink():
            inside.rename(tmp_path / "app/moved")
            inside.symlink_to(tmp_path / "outside" / swapped)
        return checked

    monkeypatch.setattr(Confinement, "_names", check_then_swap)
    with pytest.raises(GreenroomError):
        await trio.to_thread.run_sync(action, Confinement(tmp_path / "app", tmp_path / "app", []))
    assert (tmp_path / "outside/folder/file").read_text() == "secret"


@pytest.mark.parametrize("pattern", ["^ab", "b$", "^$", "b+c", "c*"])
async def test_a_search_finds_the_same_lines_however_it_is_sliced(tmp_path, monkeypatch, pattern):
    monkeypatch.setattr(files, "SLICE", 24)
    monkeypatch.setattr(files, "MAX_PATTERN", 8)
    chance = random.Random(1)
    lines = ["".join(chance.choices("abc", [9, 3, 1], k=chance.choice([0, 3, 10, 70]))) for _ in range(300)]
    (tmp_path / "file").write_text("\n".join(lines) + "\n")
    found = await trio.to_thread.run_sync(Confinement(tmp_path, tmp_path, []).search, pattern, ".", None, 999)
    expected = [(number, line) for number, line in enumerate(lines, 1) if re.search(pattern, line)]
    assert [(match.line, match.text) for match in found] == expected


async def test_a_search_takes_the_globs_that_models_write_and_hides_no_named_file(
    serve_model, model, tmp_path
):
    async with serve_model() as server:
        for name in "a.ts", "b.tsx", "c.py":
            (tmp_path / "app" / name).write_text("needle")
        (tmp_path / "app/big.log").write_text("needle".ljust(files.MAX_FILE + 1))
        globs = ["*.{ts,tsx}", f"{tmp_path}/app/**/*.py", "{a,b}" * 7]
        told = await use(
            server, model, *(search(glob=glob) for glob in globs), search("needle", path="big.log")
        )
    assert told[:2] == ["a.ts\nb.tsx", "c.py"]
    assert "at most 64 choices" in told[2] and "big.log is over 8 MiB" in told[3]


async def test_a_pattern_that_would_backtrack_for_ever_is_answered(serve_model, model, tmp_path):
    async with serve_model() as server:
        (tmp_path / "app" / ("a" * 200)).write_text("a" * 100_000 + "!")
        told = await use(
            server, model, search("^(a+)+$"), search(glob="*a" * 50 + "b"), search("(a{999}){999}")
        )
    assert told[:2] == ["Nothing was found."] * 2 and told[2].startswith("Error: ")


@pytest.mark.parametrize(
    ("mode", "asked"),
    [
        ("default", ["write_file", "write_file", "run_shell_command"]),
        ("auto-edit", ["write_file", "run_shell_command"]),
        ("yolo", []),
    ],
)
async def test_the_approval_mode_decides_what_is_asked(serve_model, model, tmp_path, mode, asked):
    model.replies.append([*reply(search(), write("file"), write(".git/config")), shell("touch ran", 3)])
    async with serve_model(approval=mode) as server:
        session = await server.api.create("local", "go", workspace="app")
        for name in asked:
            action = await server.api.pending_action(session)
            assert action["tool_name"] == name
            ok(await server.api.answer(action, "deny"))
        await ending(server.api, session)
    assert sorted(os.listdir(tmp_path / "app"), reverse=True) == sorted(
        ["file", ".git", "ran"][: 3 - len(asked)], reverse=True
    )
    assert sum("did not approve" in result for result in results(model.requests[-1])) == len(asked)


async def test_a_file_that_changed_during_the_approval_is_left_alone(serve_model, model, tmp_path):
    model.replies.append(reply(write("file")))
    async with serve_model(approval="default") as server:
        action = await server.api.pending_action(session := await server.api.create("local", "go", "app"))
        (tmp_path / "app/file").write_text("the user's")
        ok(await server.api.answer(action, "allow"))
        await ending(server.api, session)
    assert "changed meanwhile" in results(model.requests[-1])[0]
    assert (tmp_path / "app/file").read_text() == "the user's"


async def test_an_approval_is_withdrawn_when_its_edit_fails_after_a_restart(serve_model, model, tmp_path):
    model.replies += [reply(edit("file", "a", "b")), [say("Hm."), HANG]]
    async with serve_model(approval="default") as server:
        (tmp_path / "app/file").write_text("a")
        action = await server.api.pending_action(session := await server.api.create("local", "go", "app"))
    (tmp_path / "app/file").write_text("the user's")
    async with serve_model(approval="default") as server, server.api.follow(session) as stream:
        await stream.until("item.output_text.delta")
        assert refusal(await server.api.answer(action, "allow")) == (409, "action_cancelled")


@pytest.mark.parametrize("written", [False, True])
async def test_an_edit_that_a_restart_cut_into_is_made_once(
    serve_model, model, tmp_path, monkeypatch, written
):
    write_file, parked = Turn.write_file, trio.Event()

    async def park(*arguments, **named):
        if written:
            await write_file(*arguments, **named)
        parked.set()
        await trio.sleep_forever()

    model.replies.append(reply(edit("file", "a", "ab")))
    with monkeypatch.context() as patch:
        patch.setattr(Turn, "write_file", park)
        async with serve_model(approval="default") as server:
            (tmp_path / "app/file").write_text("a")
            session = await server.api.create("local", "go", "app")
            ok(await server.api.answer(await server.api.pending_action(session), "allow"))
            await parked.wait()
    async with serve_model(approval="default") as server:
        await ending(server.api, session)
    assert ((tmp_path / "app/file").read_text(), results(model.requests[-1])) == ("ab", ["Wrote file."])
