"""Following, over SSE and the WebSocket alike."""

import random

import anyio
import pytest
import trio
import trio.testing

from greenroom import ApiError, AsyncClient
from tests.support.agents import script
from tests.support.api import eventually

from .support import collect, proxied, raise_floor, until_turn_ends


@pytest.fixture(params=["follow", "subscribe"])
def watch(request):
    def watch(client, session_id, after=0, **options):
        if request.param == "follow":
            return client.follow(session_id, after, **options)
        return client.subscribe({session_id: after}, **options)

    return watch


async def finished(client, *steps):
    reply = await client.ask(script(*steps), agent="scripted")
    await reply.text()
    return reply.session_id


async def test_cuts_at_any_byte_lose_and_repeat_nothing(tmp_path, watch):
    async with proxied(tmp_path) as (_, proxy, client):
        frame = "\n\nevent:agent.session.resync_required\ndata:{} \u2028 é"
        session = await client.create_session("scripted", script(["say", frame], ["count", 2000, 0]))
        proxy.budgets = random.Random(1).choices(range(4000), k=6)
        events = await until_turn_ends(watch(client, session.id))
        assert proxy.budgets == [] and len(events) > 2000
        assert events == await collect(client.events(session.id))


async def test_a_stream_outlives_a_restart_on_another_port(serve, tmp_path, watch):
    outages = []
    client = AsyncClient(data_dir=tmp_path / "data", on_outage=outages.append)
    async with client, trio.open_nursery() as nursery:

        async def read():
            async for event in stream:
                events.append(event)

        async with serve():
            session = await client.create_session("scripted", script(["say", "before"], "hang"))
            stream, events = watch(client, session.id), []
            nursery.start_soon(read)
            await eventually(lambda: events and events[-1].data.get("text"))
        await eventually(lambda: outages)
        async with serve():
            await eventually(lambda: events[-1].terminal)
            assert events == await collect(client.events(session.id))
            nursery.cancel_scope.cancel()
    assert [bool(outage) for outage in outages] == [True, False]


async def test_a_cancelled_read_loses_nothing(server, client, watch):
    session = await client.create_session("echo")
    async with watch(client, session.id, session.last_event_id) as stream:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stream.next_batch)
            await eventually(lambda: server.core.streams.viewer_count)
            nursery.cancel_scope.cancel()
        await client.submit(session.id, "later")
        assert (await anext(stream)).type == "turn.accepted"
    await eventually(lambda: server.core.streams.viewer_count == 0)


async def test_an_expired_cursor_is_an_error_or_a_resync_but_never_a_silent_gap(server, client, watch):
    session_id = await finished(client, ["say", "old"])
    await raise_floor(server, session_id)
    with pytest.raises(ApiError) as raised:
        await anext(watch(client, session_id))
    assert raised.value.code == "cursor_expired"

    async def reload(resynced, transcript):
        transcripts.append(transcript)
        await client.submit(resynced, script(["say", "new"]))

    transcripts = []
    events = await until_turn_ends(watch(client, session_id, on_resync=reload))
    [transcript] = transcripts
    assert transcript.items[-1].content[0].text == "old"
    assert (events[0].sequence, events[0].type) == (transcript.covered_sequence + 1, "turn.accepted")


async def test_a_cursor_past_the_end_is_named(client, watch):
    with pytest.raises(ApiError) as raised:
        await anext(watch(client, (await client.create_session()).id, 99))
    assert raised.value.code == "invalid_event_cursor"


async def test_a_stream_ends_with_its_session(client, watch):
    session = await client.create_session()
    stream = watch(client, session.id)
    await anext(stream)
    await client.delete_session(session.id)
    assert (await collect(stream))[-1].type == "session.deleted"


@pytest.mark.parametrize("lost, code", [("grant", "session_not_found"), ("key", "invalid_credential")])
async def test_losing_access_ends_a_stream_with_the_reason(server, client, watch, lost, code):
    session = await client.create_session(workspace="app")
    reader = await server.actor("reader", role="reader")
    async with AsyncClient(server.url, reader.key) as theirs:
        stream = watch(theirs, session.id)
        await anext(stream)
        await (client.revoke("app", "reader") if lost == "grant" else client.revoke_key(reader.key_id))
        with pytest.raises(ApiError) as raised:
            await anext(stream)
    assert raised.value.code == code


async def test_a_session_that_is_gone_is_named_once_and_the_others_go_on(client):
    gone = (await client.create_session()).id
    await client.delete_session(gone)
    async with client.subscribe({gone: 0, (kept := await finished(client)): 0}) as stream:
        events = []
        with pytest.raises(ApiError) as raised:
            async for event in stream:
                events.append(event)
        await client.submit(kept, script())
        while sum(event.terminal for event in events) < 2:
            events.append(await anext(stream))
    assert (raised.value.code, raised.value.details["session_id"]) == ("session_not_found", gone)
    assert [event.sequence for event in events] == [*range(1, len(events) + 1)]


async def test_a_reply_that_was_left_early_still_has_its_whole_text(client):
    async with await client.ask(script(["say", "one"], ["approve", "x"]), agent="scripted") as reply:
        assert await anext(reply) == "one"
    await client.answer(await eventually(lambda: client.pending_action(reply.session_id)), True)
    assert await reply.text() == "one\n\n[True]"


async def test_a_second_reader_is_refused_instead_of_doubling_the_text(client):
    reply = await client.ask(script("hang"), agent="scripted")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(reply.text)
        await trio.testing.wait_all_tasks_blocked()
        with pytest.raises(anyio.BusyResourceError):
            await reply.text()
        nursery.cancel_scope.cancel()


async def test_one_socket_follows_many_sessions_each_from_its_cursor(client):
    cursors = {await finished(client, ["count", 300]): after for after in (0, 7, 200)}
    expected = {id: await collect(client.events(id, after)) for id, after in cursors.items()}
    async with client.subscribe(cursors) as stream:
        events = [await anext(stream) for logged in expected.values() for _ in logged]
    assert {id: [event for event in events if event.session_id == id] for id in cursors} == expected


async def test_a_large_event_arrives_whole(client, watch):
    session = await client.create_session("scripted", script(["think", "é" * 150_000]) + " " * 50_000)
    events = await until_turn_ends(watch(client, session.id))
    assert events == await collect(client.events(session.id))
