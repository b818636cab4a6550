"""A user's agent that is marked resumable, across restarts and crashes of its actor."""

import asyncio

import pytest
import trio

from greenroom_actors.agents import commands
from greenroom_actors.sessions.turn import MAX_RESUMES
from greenroom_storage.errors import Unavailable
from greenroom_storage.queries import journal, turns
from tests.builtin.support import answers, ending, notices
from tests.support.agents import script, scripted
from tests.support.api import eventually, ok, refusal
from tests.support.servers import running_node

from .test_recovery import assert_whole


def resumable(agent=scripted, **settings):
    return {"it": {"python": agent, "resumable": True, "approval": "yolo", **settings}}


async def test_an_agent_goes_on_from_its_checkpoint(serve, tmp_path):
    entries, parked = [], trio.Event()

    async def counter(turn):
        entries.append((turn.resumed, turn.state, turn.text))
        for number in range(turn.state or 0, 3):
            await turn.checkpoint(number, remember=[] if turn.resumed and number == 1 else [{"n": number}])
            await turn.say(f"{number}:")
            result = await turn.run("echo x >> runs; wc -l < runs")
            await turn.say(result.output)
            if number == 1 and not turn.resumed:
                parked.set()
                await trio.sleep_forever()
        await turn.say(str([memory.value["n"] async for memory in turn.memory]))

    async with serve(agents=resumable(counter)) as server:
        session = await server.api.create("it", "go", workspace="app")
        await parked.wait()
    async with serve(agents=resumable(counter)) as server:
        assert (await ending(server.api, session))["type"] == "turn.completed"
        assert await answers(server.api, session) == ["0:1\n1:2\n2:3\n[0, 1, 2]"]
        items, events = await server.api.items(session), await server.api.events(session)
    assert entries == [(False, None, "go"), (True, 1, "go")]
    assert [item["status"] for item in items if item["type"] == "tool_call"] == ["completed"] * 3
    assert len(notices(events, "turn_resumed")) == 1
    assert_whole(events)


async def test_a_command_under_way_at_a_checkpoint_is_not_run_again(serve, tmp_path):
    parked = trio.Event()

    async def busy(turn):
        async def slow():
            result = await turn.run("echo x >> runs; echo so far; sleep 600")
            await turn.say(f"{result.interrupted} {result.output}")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(slow)
            await eventually((tmp_path / "app/runs").exists)
            await turn.run("true")
            await turn.checkpoint("meanwhile")
            parked.set()

    async with serve(agents=resumable(busy)) as server:
        session = await server.api.create("it", "go", workspace="app")
        await parked.wait()
    async with serve(agents=resumable(busy)) as server:
        await ending(server.api, session)
        assert await answers(server.api, session) == ["True so far\n"]
    assert (tmp_path / "app/runs").read_text() == "x\n"


async def test_restarts_keep_an_approval_open_seal_the_writer_and_use_up_nothing(serve):
    agents = resumable(approval="default")
    async with serve(agents=agents) as server:
        session = await server.api.create("it", script(["ask", "Which?", ["a", "b"]], ["run", "exit 3"]))
        ok(await server.api.answer(await server.api.pending_action(session), "choice_2"))
        action = await server.api.pending_action(session)
    for _ in range(2):
        async with serve(agents=agents) as server:
            assert await server.api.pending_action(session) == action
            await server.core.registry.stop()
            assert (await server.database.read(journal.lock_head, session)).head.sealed
            turn = await server.database.read(turns.get, session, action["turn_id"])
            assert turn.resumes_left > MAX_RESUMES
    async with serve(agents=agents) as server:
        ok(await server.api.answer(action, "allow"))
        await ending(server.api, session)
        assert await answers(server.api, session) == ["[b][3]"]


async def test_a_resumed_approval_keeps_its_deadline_and_can_be_cancelled(tmp_path):
    agents, asks = resumable(approval="default"), script(["approve", "x"])
    async with running_node(tmp_path, agents=agents) as server:
        late, cancelled = [await server.api.create("it", asks) for _ in range(2)]
        _, action = [await server.api.pending_action(session) for session in (late, cancelled)]
        await server.core.registry.stop()
        overdue = "UPDATE actions SET expires_at = 1 WHERE session_id = $1"
        await server.database.write(lambda tx: tx.fetch(overdue, late))
    async with running_node(tmp_path, agents=agents) as server:
        api = server.api
        await ending(api, late)
        assert await answers(api, late) == ["[False]"]
        ok(await api.cancel(cancelled, action["turn_id"]))
        assert (await ending(api, cancelled))["type"] == "turn.cancelled"
        assert refusal(await api.answer(action, "allow")) == (409, "action_cancelled")


async def test_an_approval_does_not_carry_over_to_another_input(tmp_path):
    async def fickle(turn):
        await turn.approve("tool", {"resumed": turn.resumed}, id="same")

    agents = resumable(fickle, approval="default")
    async with running_node(tmp_path, agents=agents) as server:
        first = await server.api.pending_action(session := await server.api.create("it", "go"))
    async with running_node(tmp_path, agents=agents) as server:

        async def asked_anew():
            return (await server.api.pending_action(session))["id"] != first["id"]

        await eventually(asked_anew)
        assert refusal(await server.api.answer(first, "allow")) == (409, "action_cancelled")


async def test_a_turn_that_keeps_crashing_its_actor_is_given_up(tmp_path, mock_clock):
    mock_clock.rate, entries = 10, []

    async def fail(tx):
        raise RuntimeError("crashed on purpose")

    async def fatal(turn):
        entries.append(turn.resumed)
        if len(entries) == 2:
            await turn.checkpoint()
        turn._running.state.log.run_step(fail)
        await trio.sleep_forever()

    async with running_node(tmp_path, agents=resumable(fatal)) as server:
        object.__setattr__(server.core.context.options.restarts, "intensity", 100)
        session = await server.api.create("it", "go")
        assert (await ending(server.api, session))["data"]["code"] == "turn_interrupted"
    assert entries == [False] + [True] * MAX_RESUMES


@pytest.mark.parametrize("change", ["agent gone", "not resumable now", "not resumable then", "damage"])
async def test_a_turn_that_cannot_be_resumed_safely_is_interrupted(tmp_path, change):
    plain = resumable(resumable=False)
    async with running_node(
        tmp_path, agents=plain if change == "not resumable then" else resumable()
    ) as server:
        session = await server.api.create("it", script(["checkpoint", 1], ["say", "kept"], "hang"))
        async with server.api.follow(session) as stream:
            await stream.until("item.output_text.delta")
        if change == "damage":
            await server.database.write(lambda tx: tx.fetch("UPDATE resources SET body = $1", b"{}"))
    agents = {"agent gone": {}, "not resumable now": plain}.get(change, resumable())
    async with running_node(tmp_path, agents=agents) as server:
        assert (await ending(server.api, session))["data"]["code"] == "turn_interrupted"
        assert await answers(server.api, session) == ["kept"]


async def test_an_outage_of_storage_is_ridden_out(tmp_path, monkeypatch):
    recall, failures = commands.recall, [Unavailable("storage_unavailable", "Not just now.")]

    async def flaky(*arguments):
        if failures:
            raise failures.pop()
        return await recall(*arguments)

    monkeypatch.setattr(commands, "recall", flaky)
    async with running_node(tmp_path, agents=resumable()) as server:
        await ending(server.api, session := await server.api.create("it", script(["run", "exit 3"])))
        assert (await answers(server.api, session), failures) == (["[3]"], [])


async def test_an_asyncio_agent_resumes_too(tmp_path):
    async def agent(turn):
        if turn.state is None:
            await turn.checkpoint({"first": (await turn.run("echo $RANDOM")).output})
        await turn.say(turn.state["first"])
        await asyncio.wait_for(turn.ask("Go on?", ["Yes"]), 600)

    agents = resumable(agent, loop="asyncio")
    async with running_node(tmp_path, agents=agents) as server:
        action = await server.api.pending_action(session := await server.api.create("it", "go"))
        said = await answers(server.api, session)
    async with running_node(tmp_path, agents=agents) as server:
        ok(await server.api.answer(action, "choice_1"))
        assert (await ending(server.api, session))["type"] == "turn.completed"
        assert await answers(server.api, session) == said


@pytest.mark.parametrize(
    ("state", "code"),
    [("x" * 2**17, "checkpoint_too_large"), (..., "invalid_checkpoint")],
    ids=["large", "odd"],
)
async def test_a_checkpoint_that_cannot_be_stored_is_refused(tmp_path, state, code):
    async with running_node(tmp_path, agents=resumable(lambda turn: turn.checkpoint(state))) as server:
        assert (await ending(server.api, await server.api.create("it", "go")))["data"]["code"] == code
