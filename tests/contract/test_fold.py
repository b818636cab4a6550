"""However the log is cut into commits and slices, it folds into the same Items."""

from unittest import mock

import pytest
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from greenroom_actors.projection import fold, ids
from greenroom_actors.sessions import materializer
from tests.support.api import text_of

from .support import Puppet, execute, rebuild, session_where, settled

TEXT = st.text('a"\n😀', min_size=1, max_size=40)
STEP = st.one_of(
    st.tuples(st.sampled_from(["say", "say", "think"]), TEXT),
    st.tuples(
        st.just("tool"), st.sampled_from("ab"), st.sampled_from(["in_progress", "completed", "failed"])
    ),
    st.tuples(st.sampled_from(["retract", "project", "project"])),
)
TURNS = st.lists(st.lists(STEP, max_size=10), min_size=1, max_size=3)


async def play(api, puppet, turns):
    session = await api.create("puppet")
    for steps in turns:
        async with puppet.turn(api, session) as turn:
            for name, *arguments in steps:
                if name == "project":
                    await turn._running.state.log.wait_durable()
                    await api.items(session)
                elif name == "tool":
                    await turn.tool_call("tool", id=arguments[0], status=arguments[1])
                else:
                    await getattr(turn, name)(*arguments)
    await settled(api, session)
    return session


def surviving(events):
    for reconciled in [event["data"] for event in events if event["type"] == "stream.reconciled"]:
        withdrawn = range(reconciled["fromSequence"], reconciled["throughSequence"] + 1)
        events = [event for event in events if event["sequence"] not in withdrawn]
    return events


@pytest.mark.slow_on_postgres
async def test_any_slicing_and_a_rebuild_give_the_items_of_the_live_fold(serve, monkeypatch):
    monkeypatch.setattr(fold, "INLINE_LIMIT", 400)  # so that some bodies are resources
    puppet = Puppet()

    async def check(server, turns, slice_events):
        api = server.api
        session = await play(api, puppet, turns)
        live, events = await api.read(f"{session}/transcript"), surviving(await api.events(session))
        parts = [part for item in live["items"] for part in item["content"]]
        for type in ("output_text", "reasoning"):
            text = "".join(part["text"] for part in parts if part["type"] == type)
            assert text == text_of(events, f"item.{type}.delta")
        named = {event["content_part_id"] for event in events if "content_part_id" in event}
        assert {part["part_id"] for part in parts if part["type"] != "input_text"} == named

        with mock.patch.object(materializer, "SLICE_EVENTS", slice_events):
            await rebuild(api, session)
            await settled(api, session)
        assert await api.read(f"{session}/transcript") == live
        assert await execute(server, "SELECT * FROM chunks") == []

    async with serve(agents={"puppet": puppet.agent}) as server:

        @settings(
            max_examples=15, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
        )
        @given(TURNS, st.sampled_from([1, 2, 3, 7, 1000]))
        def holds(turns, slice_events):
            trio.from_thread.run(check, server, turns, slice_events)

        await trio.to_thread.run_sync(holds)


def test_a_tool_items_id_is_the_published_example():
    assert ids.tool_item_id("turn_a", "call-1") == "item_tool_a50b2b0e-e571-37b3-9212-dbabd0fb881f"


async def test_an_item_follows_its_events_and_is_settled_by_its_turn(serve):
    puppet = Puppet()
    async with serve(agents={"puppet": puppet.agent}) as server:
        api = server.api
        session = await api.create("puppet")
        async with puppet.turn(api, session) as turn:
            await turn.say("a")
            await turn.tool_call("read", {"path": "x"}, id="done")
            await turn.tool_call(id="done", status="failed", output="no such file")
            await turn.tool_call("read", id="left open")
            await session_where(api, session, lambda found: found["last_event_id"] == 7)
            during = await api.items(session)
            await api.cancel(session, turn.id)
        user, *after = await api.items(session)

    def shown(items):
        return [(i["status"], i["revision"], i["first_sequence"], i["last_sequence"]) for i in items]

    assert shown(during[1:]) == [("in_progress", 1, 4, 4), ("failed", 2, 5, 6), ("in_progress", 1, 7, 7)]
    assert shown(after) == [("cancelled", 2, 4, 9), ("failed", 2, 5, 6), ("cancelled", 2, 7, 9)]
    assert user["content"][0]["part_id"] == f"part_{turn.id}_input_0"
    assert after[0]["content"][0]["part_id"] == f"part_{turn.id}_output_text_4"
    assert (after[1]["type"], after[1]["content"]) == ("tool_call", [])
    assert after[1]["attributes"] == {
        "kind": "tool_call_update",
        "toolCallId": "done",
        "name": "read",
        "status": "failed",
        "input": {"path": "x"},
        "output": "no such file",
    }
