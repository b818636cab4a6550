import hashlib
import shutil
import sys

import psutil
import pytest
import trio

from tests.support.agents import script
from tests.support.api import eventually, ok, text_of
from tests.support.servers import ServerProcess

from .test_artifacts import AGENTS, content_of, path_of, result_in
from .test_publication import results_of

pytestmark = pytest.mark.slow_on_postgres


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def first_output(stream):
    while "output" not in (data := (await stream.until("item.tool_call.updated"))["data"]):
        pass
    return data["output"]


async def test_the_shell_agent_runs_what_was_approved(api, tmp_path):
    command = r"printf 'a\0\xff'; pwd >&2; exit 3"
    session = await api.create("shell", command, workspace="app")
    action = await api.pending_action(session)
    assert (await api.read(f"{session}/actions/{action['id']}/input"))["input"] == {"command": command}
    async with api.follow(session) as stream:
        await api.answer(action, "allow")
        assert (await stream.until())["type"] == "turn.completed"

    result = result_in(stream.events)
    assert (result["execution_status"], result["exit_code"], result["capture_status"]) == (
        "error",
        3,
        "complete",
    )
    assert [await content_of(api, a) for a in result["artifacts"]] == [
        b"a\0\xff",
        f"{tmp_path}/app\n".encode(),
    ]
    call = (await api.items(session))[-1]
    assert (call["status"], call["attributes"]["exitCode"]) == ("failed", 3)
    assert "a\ufffd\ufffd" in call["attributes"]["output"]


async def test_a_denied_command_does_not_run(api, tmp_path):
    session = await api.create("scripted", script(["run", "touch ran"]), workspace="app")
    async with api.follow(session) as stream:
        await api.answer(await api.pending_action(session), "deny")
        await stream.until()
    assert not (tmp_path / "app/ran").exists()
    assert (await api.items(session))[1]["status"] == "cancelled"


async def test_a_command_gets_no_stdin_and_no_secrets(serve, monkeypatch):
    monkeypatch.setenv("SERVER_SECRET", "hidden")
    monkeypatch.setenv("SHARED_VALUE", "shown")
    results = []

    async def agent(turn):
        results.append(await turn.run("cat; env; echo err >&2"))

    section = {"python": agent, "approval": "yolo", "pass_env": ["SHARED_VALUE"], "loop": "asyncio"}
    async with serve(agents={"mine": section}) as server:
        await server.api.turn(await server.api.create("mine"), "go")
    (result,) = results
    assert (result.approved, result.exit_code, result.stderr) == (True, 0, "err\n")
    assert "SHARED_VALUE=shown" in result.stdout and "hidden" not in result.output


async def test_a_background_child_neither_holds_the_command_nor_outlives_it(serve):
    async with serve(agents=AGENTS) as server:
        events = await server.api.turn(await server.api.create("runner"), "setsid sleep 600 & echo $!")
    assert not alive(int(result_in(events)["preview"]["text"]))


STUBBORN = "trap '' TERM; sleep 600 & echo $!; wait"


async def test_a_timeout_ends_a_tree_that_ignores_sigterm(serve):
    async with serve(agents=AGENTS, sessions={"command_timeout": 2}) as server:
        session = await server.api.create("runner")
        result = result_in(await server.api.turn(session, STUBBORN))
        assert "Stopped after 2 seconds" in (await server.api.items(session))[-1]["attributes"]["output"]
    assert (result["execution_status"], result["exit_code"]) == ("error", 137)
    assert not alive(int(result["preview"]["text"]))


async def test_cancel_ends_the_tree_and_keeps_the_output(serve):
    async with serve(agents=AGENTS) as server:
        api = server.api
        session = await api.create("runner", STUBBORN)
        async with api.follow(session) as stream:
            pid = int(await first_output(stream))
            ok(await api.cancel(session, stream.events[-1]["turn_id"]))
            assert (await stream.until())["type"] == "turn.cancelled"
        result = result_in(stream.events)
        assert (result["execution_status"], result["capture_status"]) == ("cancelled", "complete")
        assert int(await content_of(api, result["artifacts"][0])) == pid and not alive(pid)
        assert await api.events(session) == stream.events


@pytest.mark.parametrize(
    ("limits", "reason", "kept"),
    [
        ({"execution_bytes": "5 MB"}, "quota_exhausted", 5_000_000),
        ({"keep_free_bytes": 2**60}, "storage_failed", 0),
    ],
)
async def test_output_past_a_limit_is_marked_partial_and_the_command_finishes(serve, limits, reason, kept):
    async with serve(agents=AGENTS, artifacts=limits) as server:
        result = result_in(
            await server.api.turn(await server.api.create("runner"), "head -c 9000000 /dev/zero")
        )
        assert (result["capture_status"], result["reason_code"], result["exit_code"]) == (
            "partial",
            reason,
            0,
        )
        assert result["artifacts"][0]["partial"]
        assert await content_of(server.api, result["artifacts"][0]) == bytes(kept)


async def test_a_full_quota_refuses_the_next_command_by_name(serve, tmp_path):
    async with serve(agents=AGENTS, artifacts={"session_bytes": 3}) as server:
        session = await server.api.create("runner", workspace="app")
        await server.api.turn(session, "echo abc")
        ending = (await server.api.turn(session, "touch ran"))[-1]["data"]
    assert (
        ending["code"] == "managed_tool_publication_quota_exhausted" and "session_bytes" in ending["message"]
    )
    assert not (tmp_path / "app/ran").exists()


async def test_parallel_commands_each_keep_their_own_output(serve):
    async def agent(turn):
        async with trio.open_nursery() as nursery:
            for number in range(5):
                nursery.start_soon(turn.run, f"echo {number}")

    async with serve(agents={"many": {"python": agent, "approval": "yolo"}}) as server:
        await server.api.turn(session := await server.api.create("many"), "go")
        calls = [item["attributes"] for item in (await server.api.items(session))[1:]]
    assert {(c["title"], c["result"]["preview"]["text"]) for c in calls} == {
        (f"echo {n}", f"{n}\n") for n in range(5)
    }


CONFIG = '[agents.yolo]\npython = "tests.support.agents:scripted"\napproval = "yolo"'


async def test_a_killed_server_never_reruns_a_command_and_keeps_what_it_had(tmp_path, database_url):
    with ServerProcess(tmp_path, database_url, CONFIG) as server:
        async with server.api() as api:
            command = "echo ran >> count; setsid sleep 600 & echo $!; while sleep 0.1; do echo tick >&2; done"
            session = await api.create("yolo", script(["run", command]), workspace="app")
            async with api.follow(session) as stream:
                pid = int((await first_output(stream)).split()[0])
                await stream.until("item.tool_call.updated")  # the first was followed by a flush
                server.kill()
        await eventually(lambda: not alive(pid))
        server.start()
        async with server.api() as api:
            (result,) = await results_of(api, session)
            assert (result["capture_status"], result["reason_code"]) == ("partial", "producer_lost")
            assert int(await content_of(api, result["artifacts"][0])) == pid
            assert text_of(await api.turn(session, script(["run", "true"]))) == "[0]"
    assert (tmp_path / "app/count").read_text() == "ran\n"


@pytest.mark.parametrize("megabytes", [150, pytest.param(500, marks=pytest.mark.soak)])
@pytest.mark.slow
async def test_large_output_comes_back_whole_in_flat_memory_while_a_neighbour_streams(tmp_path, megabytes):
    (tmp_path / "noise.py").write_text(
        "import hashlib, os, sys\n"
        "digest, block = hashlib.sha256(), os.urandom(1_000_000)\n"
        f"for number in range({megabytes}):\n"
        "    digest.update(data := block[number:] + block[:number])\n"
        "    sys.stdout.buffer.write(data)\n"
        "sys.stderr.write(digest.hexdigest())\n"
    )
    with ServerProcess(tmp_path, config=CONFIG) as server:
        process, peak, turns = psutil.Process(server.process.pid), 0, 0
        before = process.memory_info().rss

        async def neighbour():
            nonlocal peak, turns
            session = await api.create()
            while True:
                assert text_of(await api.turn(session, "hi")) == "You said: hi"
                peak, turns = max(peak, process.memory_info().rss), turns + 1

        async with server.api() as api, trio.open_nursery() as nursery:
            nursery.start_soon(neighbour)
            events = await api.turn(
                await api.create("yolo"), script(["run", f"{sys.executable} {tmp_path}/noise.py"])
            )
            assert turns > 1
            stdout, stderr = result_in(events)["artifacts"]
            digest = hashlib.sha256()
            async with api.stream("GET", path_of(stdout)) as response:
                async for chunk in response.aiter_raw():
                    digest.update(chunk)
            assert digest.hexdigest() == (await content_of(api, stderr)).decode() == stdout["sha256"]
            nursery.cancel_scope.cancel()
    assert stdout["byte_length"] == megabytes * 1_000_000
    assert peak - before < 100_000_000
    assert sum(len(str(event)) for event in events) < 5_000_000
    shutil.rmtree(tmp_path / "data")


async def test_a_command_cancelled_just_before_its_start_is_not_called_lost(serve, tmp_path, monkeypatch):
    scope = trio.CancelScope()

    async def agent(turn):
        with scope:
            await turn.run("touch ran")

    async with serve(agents={"mine": {"python": agent, "approval": "yolo"}}) as server:
        publications = server.core.context.publications
        verify_dispatch = publications.verify_dispatch
        monkeypatch.setattr(publications, "verify_dispatch", lambda *a: scope.cancel() or verify_dispatch(*a))
        await server.api.turn(session := await server.api.create("mine", workspace="app"), "go")
        (result,) = await results_of(server.api, session)
    assert (result["execution_status"], result["capture_status"]) == ("cancelled", "complete")
    assert not (tmp_path / "app/ran").exists()


async def test_a_command_given_up_before_its_approval_does_not_read_as_completed(serve):
    scope = trio.CancelScope()

    async def agent(turn):
        with scope:
            await turn.run("true")

    async with serve(agents={"mine": agent}) as server:
        session = await server.api.create("mine", "go")
        await server.api.pending_action(session)
        scope.cancel()
        async with server.api.follow(session) as stream:
            assert (await stream.until())["type"] == "turn.completed"
        assert (await server.api.items(session))[-1]["status"] == "cancelled"
