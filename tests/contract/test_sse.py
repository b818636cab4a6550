"""The event log over HTTP: pages and streams."""

import json
import random
import re
import tracemalloc

import httpx
import pytest

from greenroom_storage.queries import events as event_queries
from tests.support.agents import script
from tests.support.api import SESSIONS, eventually, ok, refusal, text_of

from .support import (
    NO_RECHECKS,
    PIECE,
    advance,
    all_tasks,
    conversation,
    execute,
    flood,
    hold,
    one_database,
    quiet,
    read_raw,
    rename,
    send_raw,
    sequences,
    settled,
    shell_stream,
    transition,
)

pytestmark = pytest.mark.slow_on_postgres

FRAME = re.compile(rb"id:(\d+)\nevent:[^\n]+\ndata:([^\n]+)\n\n")


def request_line(session, version="1.1"):
    return f"GET {SESSIONS}/{session}/events?stream=true HTTP/{version}"


def camel(name):
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


async def test_both_surfaces_spell_the_same_events(api):
    session = await conversation(api, 1)
    async with api.follow(session) as public, shell_stream(api, session) as shell:
        await public.until()
        await shell.until()
    assert [(frame["id"], frame["event"]) for frame in public.frames if "id" in frame] == [
        ("1", "session.created"),
        ("2", "turn.accepted"),
        ("3", "turn.started"),
        ("4", "item.output_text.delta"),
        ("5", "turn.completed"),
    ]
    for event, twin in zip(public.events, shell.events, strict=True):
        assert {camel(name): value for name, value in event.items()} == twin | {
            "createdAt": twin["createdAt"] // 1000
        }
        assert re.fullmatch("evt_[0-9a-f]{32}", event["event_id"])
    assert len({event["event_id"] for event in public.events}) == 5

    delta, turn = public.events[3], public.events[3]["turn_id"]
    assert "turn_id" not in public.events[0]
    assert public.events[1]["data"]["input"] == [{"type": "text", "text": "q0"}]
    assert (delta["item_id"], delta["content_part_id"]) == (
        f"item_{turn}_assistant",
        f"part_{turn}_output_text_4",
    )
    assert delta["data"] == {
        "itemId": delta["item_id"],
        "contentPartId": f"part_{turn}_output_text",
        "text": "You said: q0",
    }
    headers = public.response.headers
    assert (headers["Content-Type"], headers["X-Accel-Buffering"]) == ("text/event-stream", "no")


async def test_pages_ascend_and_last_event_id_overrides_after(api):
    session = await api.create("scripted")
    await api.turn(session, script(["count", 146]))
    path = f"{SESSIONS}/{session}/events"
    first = await api.read(path)
    assert (sequences(first["data"]), first["has_more"], first["next_cursor"]) == (
        list(range(1, 101)),
        True,
        "100",
    )
    last = ok(await api.get(path, params={"after": 1, "limit": 50}, headers={"Last-Event-ID": "100"}))
    assert (sequences(last["data"]), last["has_more"], last["next_cursor"]) == (
        list(range(101, 151)),
        False,
        None,
    )
    assert (await api.read(path, after=150))["data"] == []
    for limit in (0, 1001):
        assert refusal(await api.get(path, params={"limit": limit})) == (400, "invalid_limit")


async def test_a_bad_cursor_is_a_named_error_in_json_even_for_a_stream(api):
    session = await api.create()
    path, accept = f"{SESSIONS}/{session}/events", {"Accept": "text/event-stream"}
    for headers in {}, accept:
        for after in (-1, 2, 2**64):
            response = await api.get(path, params={"after": after}, headers=headers)
            assert refusal(response) == (400, "invalid_event_cursor")
        for id in ("garbage", "-1", "1.0", "2", "9" * 30):
            response = await api.get(path, headers=headers | {"Last-Event-ID": id})
            assert refusal(response) == (400, "invalid_event_cursor")
        assert refusal(await api.get(path, params={"after": "x"}, headers=headers)) == (
            400,
            "invalid_request",
        )
    assert refusal(await api.shell("events/stream", sessionId=session, afterSequence=2))[0] == 400


async def test_resuming_from_every_id_gives_exactly_the_rest(server):
    session = await server.api.create("scripted")
    await server.api.turn(session, script(["count", 60], ["tool", {"id": "c"}], ["count", 60]))
    whole = await server.api.events(session)
    for after in range(len(whole)):
        async with await send_raw(server, request_line(session), {"Last-Event-ID": after}) as raw:
            received = await read_raw(raw, b'"terminal":true}\n\n')
        assert [json.loads(data) for _, data in FRAME.findall(received)] == whole[after:]


async def test_a_stream_that_is_cut_at_random_bytes_resumes_without_loss(server):
    api, cuts, received = server.api, random.Random(1), []
    session = await api.create("scripted", script(["count", 2000, 0.0001]))
    while not received or not received[-1]["terminal"]:
        headers, data, cut = {"Last-Event-ID": len(received)}, b"", cuts.randrange(40_000)
        async with await send_raw(server, request_line(session, "1.0"), headers) as raw:
            while len(data) < cut and not data.endswith(b'"terminal":true}\n\n'):
                data += await raw.receive_some(cut - len(data))
        received += [json.loads(data) for _, data in FRAME.findall(data)]
    assert sequences(received) == list(range(1, 2005))
    assert received == await api.events(session)


@one_database
async def test_http_1_0_gets_bare_frames_and_an_end(server):
    session = await server.api.create()
    async with await send_raw(server, request_line(session, "1.0")) as raw:
        received = await read_raw(raw, b"session.created")
        ok(await transition(server.api, session, "delete"))
        head, body = (received + await read_raw(raw)).split(b"\r\n\r\n")
    assert b"chunked" not in head
    assert FRAME.sub(rb"\1 ", body) == b":keepalive\n\n1 2 3 "


@one_database
async def test_a_connection_can_be_used_again_after_its_stream(server):
    session = await server.api.create()
    async with await send_raw(server, request_line(session)) as raw:
        await read_raw(raw, b"session.created")
        ok(await transition(server.api, session, "delete"))
        await read_raw(raw, b"\r\n0\r\n\r\n")
        await raw.send_all(
            f"GET /healthz HTTP/1.1\r\nHost: {httpx.URL(server.url).netloc.decode()}\r\n\r\n".encode()
        )
        assert (await read_raw(raw, b"}")).startswith(b"HTTP/1.1 200")


@one_database
async def test_an_idle_stream_gets_heartbeats_and_is_never_cut(mock_clock, serve):
    async with serve(events=NO_RECHECKS) as server:
        session = await conversation(server.api, 1)
        async with server.api.follow(session) as stream:
            await stream.until()
            for seconds in (15, 15, 15, 15, 15, 15, 3600):
                await advance(server, mock_clock, seconds)
                assert await stream.next_frame() == {"": "keepalive"}
            ok(await rename(await server.client(server.api.key), session, "an hour on"))
            assert (await stream.until("session.updated"))["sequence"] == 7


@one_database
async def test_head_answers_without_a_stream(server):
    response = await server.api.head(f"{SESSIONS}/{await server.api.create()}/events?stream=true")
    assert (response.status_code, server.core.streams.viewer_count) == (200, 0)


async def test_a_stalled_reader_costs_bounded_memory_and_loses_nothing(mock_clock, serve):
    async with serve(agents={"flood": flood}) as server:
        api = server.api
        session = await api.create("flood")
        async with await send_raw(server, request_line(session, "1.0")) as stalled:
            await eventually(lambda: server.core.streams.viewer_count)
            tracemalloc.start()
            try:
                async with await send_raw(server, request_line(session)) as prompt:
                    ok(await api.submit(session, "1000"))
                    tail = b""
                    while b"turn.completed" not in tail:
                        tail = tail[-20:] + await prompt.receive_some()
                await settled(api, session)
                held, _ = tracemalloc.get_traced_memory()
            finally:
                tracemalloc.stop()
            assert held < len(PIECE) * 1000 / 4

            received = await read_raw(stalled, b'"terminal":true}\n\n')
        assert text_of([json.loads(data) for _, data in FRAME.findall(received)]) == PIECE * 1000


@pytest.mark.parametrize("cause", ["revocation", "deletion"])
@one_database
async def test_a_stalled_reader_is_dropped_when_its_stream_must_end(serve, cause):
    async with serve(agents={"flood": flood}) as server:
        member = await server.actor("member")
        session = await member.create("flood")
        async with await send_raw(
            server, request_line(session), {"Authorization": f"Bearer {member.key}"}
        ) as raw:
            await member.turn(session, "300")
            if cause == "deletion":
                ok(await transition(member, session, "delete"))
            else:
                ok(await server.api.delete(f"/v1/admin/keys/{member.key_id}"))
            await eventually(lambda: server.core.streams.viewer_count == 0)
            assert b"turn.completed" not in await read_raw(raw)


@one_database
async def test_shutdown_ends_streams_cleanly_and_waits_for_no_stalled_reader(mock_clock, serve):
    async with serve(agents={"flood": flood}) as server:
        busy, calm = await server.api.create("flood"), await server.api.create()
        stalled, attentive = [await send_raw(server, request_line(session)) for session in (busy, calm)]
        await server.api.turn(busy, "300")
    # The clock stood still, so no timeout ended either of them.
    async with stalled, attentive:
        assert (await read_raw(attentive)).endswith(b"\r\n0\r\n\r\n")
        assert b"turn.completed" not in await read_raw(stalled)


@pytest.mark.parametrize("gone", ["all", "some"])
async def test_a_replay_that_collection_overtakes_ends_without_a_gap(mock_clock, server, monkeypatch, gone):
    api = server.api
    session = await conversation(api, 3)
    released = hold(
        monkeypatch, type(server.database), "read", lambda _, query, *args: query is event_queries.read
    )
    async with api.follow(session) as stream:
        await eventually(lambda: server.core.streams.viewer_count)
        ok(await transition(api, session, "delete"))
        await execute(server, "DELETE FROM events" + " WHERE first_sequence = 6" * (gone == "some"))
        released.set()
        await stream.until_closed()
    assert sequences(stream.events) == list(range(1, len(stream.events) + 1))


@one_database
async def test_readers_that_hang_up_leave_nothing_behind(server):
    session = await conversation(server.api, 1)
    await server.api.aclose()
    await quiet(server)
    before = len(all_tasks())
    for until in (None, b"\r\n\r\n", b"turn.completed") * 10:
        async with await send_raw(server, request_line(session)) as raw:
            if until:
                await read_raw(raw, until)
    await eventually(lambda: len(all_tasks()) <= before)
    assert server.core.streams.viewer_count == len(server.core.rechecker._watches) == 0
