import json
import os

import psutil
import pytest

from greenroom.catalog import Offering
from greenroom.settings import load_settings
from greenroom_actors.agents.acp.known import KNOWN_AGENTS, recognize
from greenroom_storage.errors import SetupError
from tests.processes.support import gone, needs_sandbox
from tests.support.agents import script
from tests.support.api import SESSIONS, eventually, ok, text_of
from tests.support.servers import ServerProcess

from .support import MOUNTS, acp, failure, notices, of_type, status


@pytest.mark.parametrize(
    ("agent", "code"),
    [
        ({"acp": ["no-such-agent"]}, "agent_not_found"),
        ({"acp": ["false"]}, "agent_exited"),
        (acp("alien"), "agent_incompatible"),
        (acp("signed-out"), "agent_auth_required"),
        (acp("mute"), "agent_unresponsive"),
    ],
)
async def test_an_agent_that_cannot_start_fails_its_turn_by_name(serve, agent, code):
    timeout = 0.1 if code == "agent_unresponsive" else 60
    async with serve(agents={"bad": agent}, acp={"start_timeout": timeout}) as server:
        before = set(psutil.Process().children())
        session = await server.api.create("bad")
        for _ in range(2):
            events = await server.api.turn(session, "hi")
            assert failure(events)["code"] == code
            assert of_type(events, "environment.failed") == [{"code": code}]
        assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("step", "code", "survives"),
    [
        (["refuse", "no quota"], "agent_error", True),
        (["exit", 7], "agent_exited", False),
        (["print", "x", 33 * 2**20], "agent_message_too_large", False),
    ],
)
async def test_a_fault_fails_that_turn_only(api, step, code, survives):
    session, neighbour = await api.create("acp"), await api.create("acp")
    before, beside = await status(api, session), await status(api, neighbour)
    events = await api.turn(session, script(["say", "so far"], step))
    assert (failure(events)["code"], text_of(events)) == (code, "so far")
    assert "hunter2" not in failure(events)["message"]
    after = await status(api, session)
    assert (after["pid"] == before["pid"], after["session"]) == (survives, before["session"])
    assert await status(api, neighbour) == beside


async def test_an_agent_that_died_while_idle_is_started_again(api):
    before = await status(api, session := await api.create("acp"))
    keeper = psutil.Process(before["pid"]).ppid()
    psutil.Process(before["pid"]).kill()
    await gone(keeper)
    assert (await status(api, session))["opened_by"] == "resume"


@pytest.mark.parametrize("way", ["resume", "load"])
async def test_a_restart_resumes_the_agents_own_session(serve, way):
    async with serve(agents={"acp": acp(way)}) as server:
        before = await status(server.api, session := await server.api.create("acp"))
    assert not psutil.pid_exists(before["pid"])
    async with serve(agents={"acp": acp(way)}) as server:
        after = await status(server.api, session)
        assert notices(await server.api.events(session)) == []
    assert (after["opened_by"], after["session"], after["context"]) == (way, before["session"], [])


@pytest.mark.parametrize("traits", [(), ("resume", "load"), ("resume", "fragile")])
async def test_otherwise_history_is_passed_once_and_the_stream_says_so(serve, tmp_path, traits):
    async with serve() as server:
        session = await server.api.create("acp", workspace="app")
        await server.api.turn(session, script(["shell", "yes old | head -n 20000"]))
        await server.api.turn(session, script(["shell", "expr 40 + 2"]))
    next((tmp_path / "app").glob("*.session")).unlink()
    async with serve(agents={"acp": acp(*traits)}) as server:
        api = server.api
        if "fragile" in traits:
            assert failure(await api.turn(session, script()))["code"] == "agent_exited"
        [recap] = (await status(api, session))["context"]
        assert recap.index("old\n") < recap.index("expr 40 + 2") < recap.index("<assistant>\n42")
        assert len(recap) < 65_000
        assert (await status(api, session))["context"] == []
        assert notices(await api.events(session)) == ["history_as_context"]


async def test_an_idle_process_stops_but_a_busy_one_does_not(serve):
    async with serve(acp={"idle_timeout": 0.01}) as server:
        api = server.api
        busy = await api.create("acp", script(["request", {"toolCallId": "c"}], "hear"))
        action = await api.pending_action(busy)
        await gone((await status(api, await api.create("acp")))["pid"])
        ok(await api.answer(action, "allow"))
        async with api.follow(busy) as stream:
            assert (await stream.until())["type"] == "turn.completed"


@pytest.mark.parametrize(("method", "route"), [("POST", "/close"), ("DELETE", "")])
async def test_closing_or_deleting_a_session_stops_its_process(api, method, route):
    pid = (await status(api, session := await api.create("acp")))["pid"]
    ok(await api.command(method, f"{SESSIONS}/{session}{route}"))
    await gone(pid)


async def test_at_the_cap_the_longest_idle_stops(serve):
    async with serve(acp={"max_processes": 2}) as server:
        api = server.api
        first, second, third = [await api.create("acp") for _ in range(3)]
        pids = [(await status(api, session))["pid"] for session in (first, second, first, third)]
        assert [psutil.pid_exists(pid) for pid in pids] == [True, False, True, True]
        assert notices(await api.events(third)) == []


async def test_with_none_idle_turns_wait_visibly_and_in_order(serve):
    async with serve(acp={"max_processes": 1}) as server:
        api = server.api
        busy = await api.create("acp", script(["request", {"toolCallId": "c"}], "hear"))
        action, waiting = await api.pending_action(busy), []
        for name in "abc":
            waiting.append(
                await api.create("acp", script(["shell", f"echo {name} >>order; cat order"]), "app")
            )
            async with api.follow(waiting[-1]) as stream:
                assert (await stream.until("agent.notice"))["data"]["code"] == "agent_waiting"
        ok(await api.cancel(waiting[0], (await api.read(waiting[0]))["active_turn"]["id"]))
        ok(await api.answer(action, "allow"))
        async with api.follow(waiting[-1]) as stream:
            await stream.until()
        assert text_of(stream.events) == "b\nc\n"


async def test_a_killed_server_leaves_no_agent_and_the_next_one_resumes(tmp_path):
    config = f"[agents.acp]\nacp = {json.dumps(acp('resume')['acp'])}"
    with ServerProcess(tmp_path, config=config) as server:
        async with server.api() as api:
            before = await status(api, session := await api.create("acp"))
            daemon = text_of(
                await api.turn(session, script(["shell", "setsid sleep 600 >&- 2>&- & echo $!"]))
            )
            ok(await api.submit(session, script(["request", {"toolCallId": "c"}], "freeze")))
            await api.pending_action(session)
        server.kill()
        await gone(before["pid"], int(daemon))
        async with server.start().api() as api:
            await eventually(lambda: _is_idle(api, session))
            assert (await status(api, session))["session"] == before["session"]


async def _is_idle(api, session):
    return not (await api.read(session)).get("active_turn")


@needs_sandbox
async def test_a_second_actor_moves_the_agent_into_a_sandbox(serve, tmp_path):
    peek = script(["shell", f"ls {tmp_path}/data"])
    async with serve(agents={"acp": acp("resume", mounts=MOUNTS)}) as server:
        api = server.api
        before = await status(api, session := await api.create("acp", workspace="app"))
        assert "greenroom.db" in text_of(await api.turn(session, peek))
        await server.actor("second")
        assert text_of(await api.turn(session, peek)) == "sessions\n"  # on the way to its own home
        assert not psutil.pid_exists(before["pid"])


@needs_sandbox
async def test_an_agent_outside_the_sandbox_is_told_its_mounts(serve, tmp_path):
    program = tmp_path / "tools" / "node_modules" / "agent" / "main"
    program.parent.mkdir(parents=True)
    program.write_text(f"#!/bin/sh\nexec {' '.join(acp()['acp'])}\n")
    program.chmod(0o755)
    (link := tmp_path / "links" / "agent").parent.mkdir()
    link.symlink_to(program)
    agent = {"acp": ["agent"], "sandbox": True, "env": {"PATH": str(link.parent)}, "mounts": MOUNTS}
    async with serve(agents={"acp": agent}) as server:
        refusal = failure(await server.api.turn(await server.api.create("acp"), script()))
    assert refusal["code"] == "agent_not_mounted"
    mounts = json.loads(refusal["message"].partition("mounts = ")[2])
    assert mounts == [str(link.parent), str(tmp_path / "tools" / "node_modules")]
    async with serve(agents={"acp": agent | {"mounts": MOUNTS + mounts}}) as server:
        assert (await status(server.api, await server.api.create("acp")))["opened_by"] == "new"


@pytest.mark.parametrize(
    ("argv", "name"),
    [
        ("/opt/bin/qwen --acp", "qwen"),
        ("npx -y @qwen-code/qwen-code@latest --acp", "qwen"),
        ("node /lib/node_modules/@qwen-code/qwen-code/cli.js --acp", "qwen"),
        ("opencode acp", "opencode"),
        ("other acp --model qwen", None),
        ("other --model qwen", None),
    ],
)
def test_known_agents_are_recognized(argv, name):
    assert recognize(argv.split()) is KNOWN_AGENTS.get(name)


def test_without_a_file_known_agents_on_path_are_the_administrators(tmp_path, monkeypatch):
    (tmp_path / "opencode").touch(0o755)
    monkeypatch.setitem(os.environ, "PATH", str(tmp_path))
    settings = load_settings(search=False)
    agents = Offering(settings, None, discover=True).catalog().agents
    assert (agents["opencode"].kind, agents["opencode"].admin_only, "qwen" in agents) == ("acp", True, False)
    assert "opencode" not in Offering(settings, None, discover=False).catalog().agents


def test_a_missing_mount_is_refused_at_start(tmp_path):
    settings = load_settings(search=False, agents={"acp": acp(mounts=[tmp_path / "typo"])})
    with pytest.raises(SetupError, match=r"agents\.acp\.mounts: .*typo does not exist"):
        Offering(settings, None, discover=False).catalog()
