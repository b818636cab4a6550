"""Nodes and their database fail, pause and come back."""

import asyncio
import signal
from contextlib import ExitStack

import psutil
import pytest
import trio

from greenroom_storage.drivers import postgres
from greenroom_storage.errors import Unavailable
from tests.support.agents import script, scripted
from tests.support.api import SESSIONS, eventually, ok, refusal, text_of
from tests.support.servers import ServerProcess

from .conftest import acquainted
from .wire import open_wire

YOLO = '[agents.yolo]\npython = "tests.support.agents:scripted"\napproval = "yolo"\n'
LASTING = '[agents.lasting]\npython = "tests.support.agents:scripted"\nresumable = true\n'


@pytest.fixture
def process(tmp_path, database_url):
    """Starts a node in a process of its own, on the same Workspace and blobs as `node`."""
    with ExitStack() as stack:

        def start(lease):
            config = f'blobs = "blobs"\n[cluster]\nlease = {lease}\n{YOLO}{LASTING}'
            return stack.enter_context(ServerProcess(tmp_path, database_url, config))

        yield start


async def begin_hanging(api, watcher):
    session = await api.create("scripted", script(["say", "kept"], "hang"))
    async with watcher.follow(session) as stream:
        await stream.until("item.output_text.delta")
    return session


@pytest.mark.parametrize(("number", "lease"), [(signal.SIGKILL, 2), (signal.SIGTERM, 3600)])
async def test_a_turn_is_taken_over_with_no_client_action(process, node, number, lease):
    owner = process(lease)
    async with node("b") as b, owner.api() as api:
        session = await begin_hanging(api, b.api)
        async with b.api.follow(session) as stream:
            await trio.to_thread.run_sync(owner.stop, number)
            assert (await stream.until())["data"]["code"] == "turn_interrupted"
        assert text_of(stream.events) == "kept"
        assert text_of(await b.api.turn(session, script(["say", "next"]))) == "next"


@pytest.mark.parametrize(("number", "lease"), [(signal.SIGKILL, 2), (signal.SIGTERM, 3600)])
async def test_a_resumable_turn_goes_on_at_another_node_with_its_approval(
    process, node, tmp_path, number, lease
):
    owner = process(lease)
    agents = {"lasting": {"python": scripted, "resumable": True}}
    async with node("b", agents=agents) as b, owner.api() as api:
        steps = script(["run", "echo one >> lines"], ["run", "echo two >> lines"], ["say", "done"])
        session = await api.create("lasting", steps, "app")
        async with b.api.follow(session) as stream:
            ok(await b.api.answer(await b.api.pending_action(session), "allow"))
            await stream.until("item.tool_result.updated")
            action = await b.api.pending_action(session)
            await trio.to_thread.run_sync(owner.stop, number)
            await stream.until("agent.notice")
            ok(await b.api.answer(action, "allow"))
            assert (await stream.until())["type"] == "turn.completed"
    assert (tmp_path / "app/lines").read_text() == "one\ntwo\n"


async def test_a_restarted_node_does_not_wait_out_its_own_lease(process):
    owner = process(3600)
    async with owner.api() as api:
        session = await begin_hanging(api, api)
        owner.kill()
        owner.start()
        async with api.follow(session) as stream:
            assert (await stream.until())["data"]["code"] == "turn_interrupted"


async def test_an_owner_that_was_paused_past_its_lease_writes_nothing_and_stops_its_command(
    process, node, tmp_path
):
    owner, lines = process(2), tmp_path / "app/lines"
    async with node("b") as b, owner.api() as api:
        session = await api.create("yolo", script(["run", "echo $$ >> lines; exec sleep 600"]), "app")
        command = psutil.Process(int(await eventually(lambda: lines.exists() and lines.read_text())))
        chatty = await api.create("scripted", script(["count", 10**6, 0.001]))
        await eventually(lambda: b.cluster.membership.peers)
        owner.process.send_signal(signal.SIGSTOP)
        async with b.api.follow(chatty) as stream:
            await stream.until()
        owner.process.send_signal(signal.SIGCONT)
        await eventually(lambda: not command.is_running())
        async with api.follow(session) as ended:  # b has no `yolo`, so this Turn waited for its node
            assert (await ended.until())["data"]["code"] == "turn_interrupted"
        assert await api.events(chatty) == stream.events
        assert text_of(await api.turn(chatty, script(["say", "next"]))) == "next"
    assert len(lines.read_text().splitlines()) == 1


async def test_a_node_that_is_paused_inside_a_transaction_loses_its_locks(node):
    async with node("a", cluster={"lease": 1}) as a, node("b") as b:
        session = await b.api.create()
        locked = []

        async def lock_and_stall(tx):
            locked.append(await tx.fetch("SELECT 1 FROM heads FOR UPDATE"))
            connection = tx._connection._con
            while not connection.is_closed():
                await asyncio.sleep(0.05)

        async def stall():
            with pytest.raises(Unavailable):
                await a.database.write(lock_and_stall)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(stall)
            await eventually(lambda: locked)
            assert text_of(await b.api.turn(session, "hi")) == "You said: hi"


@pytest.mark.parametrize("delivers", [False, True])
async def test_a_commit_of_unknown_outcome_is_resolved_and_the_turn_goes_on(node, database_url, delivers):
    async def counting(turn):
        wire.delivers = delivers
        for number in range(3):
            wire.cut_at = b"COMMIT\0"
            await turn.say(f"{number},")
            await eventually(lambda: not wire.cut_at)

    with open_wire(database_url) as wire:
        async with node("a", f"{wire.url}&sslmode=disable", agents={"counting": counting}) as a:
            events = await a.api.turn(await a.api.create("counting"), "go")
    assert (wire.cuts, text_of(events), events[-1]["type"]) == (3, "0,1,2,", "turn.completed")


@pytest.mark.parametrize("how", ["down", "silent"])
@pytest.mark.slow
async def test_a_node_that_cannot_renew_stops_its_agents(node, database_url, monkeypatch, how):
    for timeout in "ASIDE_TIMEOUT", "CONNECT_TIMEOUT", "CLOSE_TIMEOUT":
        monkeypatch.setattr(postgres, timeout, 1.5)
    stopped = trio.Event()

    async def lasting(turn):
        try:
            await turn.say("kept")
            await trio.sleep_forever()
        finally:
            stopped.set()

    with open_wire(database_url) as wire:
        settings = {"agents": {"scripted": lasting}, "cluster": {"lease": 1}}
        async with node("a", wire.url, **settings) as a, node("b") as b:
            await acquainted(a, b)
            session = await begin_hanging(a.api, b.api)
            setattr(wire, how, True)
            if wire.down:
                wire.cut()
            await stopped.wait()
            assert (await a.api.get("/readyz")).status_code == 503
            async with b.api.follow(session) as stream:
                assert (await stream.until())["data"]["code"] == "turn_interrupted"
            setattr(wire, how, False)
            await eventually(lambda: a.core.registry.leased)
            assert text_of(await a.api.turn(session, script(["say", "next"]))) == "next"


async def test_a_database_restart_gives_503s_and_then_all_goes_on(node, own_cluster):
    go_on = trio.Event()

    async def patient(turn):
        await turn.say("before,")
        await go_on.wait()
        await turn.say("during")

    settings = {"agents": {"scripted": patient}, "cluster": {"lease": 60}}
    async with node("a", own_cluster.url(), **settings) as a, node("b", own_cluster.url(), **settings) as b:
        await acquainted(a, b)
        session = await begin_hanging(a.api, b.api)
        await trio.to_thread.run_sync(own_cluster.crash)
        go_on.set()
        for running in a, b:
            response = await running.api.command("POST", SESSIONS, {"agent_id": "echo"})
            assert refusal(response) == (503, "storage_unavailable") and "Retry-After" in response.headers
            assert (await running.api.get("/readyz")).status_code == 503
            ok(await running.api.get("/healthz"))
        await trio.to_thread.run_sync(own_cluster.start)
        async with b.api.follow(session) as stream:
            assert (await stream.until())["type"] == "turn.completed"
        assert text_of(stream.events) == "before,during"
        assert text_of(await b.api.turn(await a.api.create(), "hi")) == "You said: hi"
        ok(await b.api.get("/readyz"))
