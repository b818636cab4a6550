"""The replay floor, rebuilds and retractions, as a client that reconnects sees them."""

import json

import pytest

from greenroom_actors.sessions.materializer import Materializer
from greenroom_storage.queries import events
from tests.support.agents import script
from tests.support.api import SESSIONS, eventually, ok, refusal, text_of

from .support import (
    NO_RECHECKS,
    Puppet,
    advance,
    conversation,
    hold,
    raise_floors,
    rebuild,
    sequences,
    session_where,
    settled,
    shell_stream,
)

pytestmark = pytest.mark.slow_on_postgres


async def floor(api, session):
    return (await api.read(session))["replay_floor_sequence"]


async def test_the_floor_rises_only_where_it_is_enabled(mock_clock, serve):
    async with serve() as server:
        session = await conversation(server.api, 1)
        await advance(server, mock_clock, 61)
        assert await floor(server.api, session) == 0
    async with serve(events={"replay_floor_enabled": True, **NO_RECHECKS}) as server:
        await advance(server, mock_clock, 61)
        assert await eventually(lambda: floor(server.api, session)) == 5


async def test_a_cursor_below_the_floor_is_expired_and_one_at_it_is_not(server):
    api = server.api
    session = await conversation(api, 1)
    async with api.follow(session, 4) as stream:
        await stream.until()
    await raise_floors(server)
    await api.turn(session, "past the floor")
    await settled(api, session)

    response = await api.get(f"{SESSIONS}/{session}/events", params={"after": 4})
    assert refusal(response) == (409, "cursor_expired")
    positions = {"replay_floor_sequence": 5, "snapshot_through_sequence": 9}
    assert positions.items() <= response.json()["error"].items()
    async with api.follow(session, 4) as stream:
        await stream.until_closed()
    name = "agent.session.resync_required"
    assert (stream.events, stream.frames[-1].keys(), stream.frames[-1]["event"]) == (
        [],
        {"event", "data"},
        name,
    )
    expected = {"type": name, "session_id": session, **positions, "action": "reload_snapshot"}
    assert json.loads(stream.frames[-1]["data"]) == expected
    async with shell_stream(api, session, 4) as stream:
        assert (await stream.until(name))["replayFloorSequence"] == 5

    async with api.follow(session, 5) as stream:
        await stream.until()
    assert sequences(stream.events) == [6, 7, 8, 9]


async def test_the_floor_passes_neither_coverage_nor_the_active_turn(serve, monkeypatch):
    puppet = Puppet()
    async with serve(agents={"puppet": puppet.agent}) as server:
        api = server.api
        session = await api.create("puppet")
        async with puppet.turn(api, session) as turn:
            await turn.say("text")
            await session_where(api, session, lambda found: found["last_event_id"] == 4)
            await api.items(session)
            await raise_floors(server)
            assert await floor(api, session) == 1
            assert (await api.read(f"{session}/events", after=1))["data"][0]["type"] == "turn.accepted"
            released = hold(monkeypatch, Materializer, "_fold_slice")
        await raise_floors(server)
        assert await floor(api, session) == 4
        released.set()
        await settled(api, session)
        await raise_floors(server)
        assert await floor(api, session) == 5


async def test_a_floor_that_overtakes_a_transcript_is_cured_by_reloading(server):
    api = server.api
    session = await conversation(api, 1)
    stale = await api.read(f"{session}/transcript")
    await api.turn(session, "meanwhile")
    await settled(api, session)
    await raise_floors(server)
    async with api.follow(session, stale["covered_sequence"]) as stream:
        await stream.until("agent.session.resync_required")

    fresh = await api.read(f"{session}/transcript")
    async with api.follow(session, fresh["covered_sequence"]) as stream:
        ok(await api.submit(session, "next"))
        await stream.until()
    assert (len(fresh["items"]), text_of(stream.events)) == (4, "You said: next")


async def test_a_floor_that_overtakes_a_replay_ends_it_with_a_resync(server, monkeypatch):
    api = server.api
    session = await conversation(api, 2)
    released = hold(
        monkeypatch, type(server.database), "read", lambda _, query, *args: query is events.read_to_send
    )
    async with api.follow(session) as stream:
        await raise_floors(server)
        released.set()
        await stream.until("agent.session.resync_required")
    assert stream.events == []


async def test_a_rebuild_keeps_the_floor_the_items_and_open_streams(server, monkeypatch):
    api = server.api
    session = await api.create("scripted")
    await api.turn(session, script(["think", "t"], ["tool", {"id": "c"}], ["say", "x" * 70_000]))
    before, last = await api.items(session), (await api.read(session))["last_event_id"]
    await raise_floors(server)

    async with api.follow(session, last) as opened_before:
        released = hold(monkeypatch, Materializer, "_fold_slice")
        await rebuild(api, session)
        await raise_floors(server)
        during = await api.read(session)
        assert (during["replay_floor_sequence"], during["snapshot_through_sequence"]) == (last, 0)
        assert refusal(await api.get(f"{SESSIONS}/{session}/transcript")) == (
            503,
            "message_projection_pending",
        )
        async with api.follow(session, last) as opened_during:
            released.set()
            await settled(api, session)
            assert await api.items(session) == before  # so the floor deleted no events
            after = await api.turn(session, script(["say", "on"]))
            for stream in opened_before, opened_during:
                await stream.until()
                assert stream.events == after


async def test_a_transcript_during_a_rebuild_shows_no_more_than_it_covers(api, monkeypatch):
    session = await conversation(api, 2)
    released = hold(monkeypatch, Materializer, "_clear_slice")
    await rebuild(api, session)
    transcript = await api.read(f"{session}/transcript")
    assert (transcript["items"], transcript["events"], transcript["covered_sequence"]) == ([], [], 0)
    released.set()


async def test_a_rebuild_in_the_middle_of_a_message_loses_nothing(serve):
    puppet = Puppet()
    async with serve(agents={"puppet": puppet.agent}) as server:
        api = server.api
        session = await api.create("puppet")
        async with puppet.turn(api, session) as turn:
            for number in range(5):
                await turn.say(f"{number},")
                await api.items(session)
                await rebuild(api, session)
        await settled(api, session)
        assert [part["text"] for part in (await api.items(session))[1]["content"]] == ["0,1,2,3,4,"]
        assert refusal(await api.post("/v1/admin/sessions/unknown/rebuild")) == (404, "session_not_found")


async def test_a_retraction_leaves_the_log_alone_and_ends_cursors(serve):
    puppet = Puppet()
    async with serve(agents={"puppet": puppet.agent}) as server:
        api = server.api
        session = await api.create("puppet")
        async with puppet.turn(api, session) as turn:
            await turn.say("kept")
            await turn.tool_call("step")
            await turn.think("with")
            await turn.say("drawn")
            await session_where(api, session, lambda found: found["last_event_id"] == 7)
            cursor = (await api.read(f"{session}/export", limit=1))["next_cursor"]
            log = await api.events(session)
            await turn.retract()
            await turn.say("better")

        *unchanged, reconciled, _, _ = await api.events(session)
        assert unchanged == log
        assert reconciled["type"] == "stream.reconciled"
        assert reconciled["data"] == {"turnId": turn.id, "fromSequence": 6, "throughSequence": 7}
        live = await api.items(session)
        assert [part["text"] for part in live[1]["content"]] == ["kept", "better"]
        response = await api.get(f"{SESSIONS}/{session}/export", params={"cursor": cursor})
        assert refusal(response) == (409, "message_projection_changed")
        await rebuild(api, session)
        assert await api.items(session) == live


async def test_a_message_that_is_retracted_whole_is_removed(api):
    session = await api.create("scripted")
    await api.turn(session, script(["say", "all of it"], "retract"))
    assert [item["role"] for item in await api.items(session)] == ["user"]
