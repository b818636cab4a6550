"""Items, recent Items, the transcript and export."""

import base64
import json

import pytest

from greenroom_actors.sessions.materializer import Materializer
from greenroom_actors.usecases import pages
from tests.support.agents import script
from tests.support.api import SESSIONS, SHELL, eventually, ok, refusal, text_of
from tests.support.ledger import ledger, writes

from .support import (
    PIECE,
    Puppet,
    conversation,
    execute,
    flood,
    hold,
    idle,
    ids,
    rebuild,
    rename,
    sequences,
    settled,
    transition,
)

pytestmark = pytest.mark.slow_on_postgres

FORWARD = ("items", "export", "sessions/export/query")
BACKWARD = ("transcript/items", "transcript", "transcript/items/query", "transcript/query")
BAD_CURSOR = (400, "invalid_message_cursor")


async def ask(api, route, session, **params):
    if route.endswith("/query"):
        return await api.shell(route, sessionId=session, **params)
    return await api.get(f"{SESSIONS}/{session}/{route}", params=params)


def members(page):
    return [item.get("id") or item["itemId"] for item in page.get("data", page.get("items"))]


def cursor_of(page):
    (cursor,) = (page[n] for n in ("next_cursor", "nextCursor", "older_cursor", "olderCursor") if n in page)
    assert page.get("has_more", page.get("hasMore")) == (cursor is not None)
    return cursor


async def walk(api, route, session, **params):
    """The ids on each page."""
    pages = [ok(await ask(api, route, session, **params))]
    while cursor := cursor_of(pages[-1]):
        pages.append(ok(await ask(api, route, session, **params | {"cursor": cursor})))
    return [members(page) for page in pages]


def altered(cursor, **fields):
    format, scope, position = json.loads(base64.urlsafe_b64decode(cursor + "=="))
    position = dict(zip(("version", "bound", "sequence", "item"), position, strict=True)) | fields
    body = json.dumps([position.pop("format", format), scope, list(position.values())])
    return base64.urlsafe_b64encode(body.encode()).decode().rstrip("=")


def said(item):
    return "".join(part["text"] for part in item["content"])


async def test_an_empty_session_has_one_empty_page(api):
    session = await api.create()
    for route in FORWARD + BACKWARD:
        assert await walk(api, route, session) == [[]]
    assert ok(await api.shell("transcript/query", sessionId=session, view="anything")) == {
        "items": [],
        "events": [],
        "coveredSequence": 1,
        "olderCursor": None,
        "hasMore": False,
        "lastSequence": 1,
    }


async def test_both_directions_give_each_item_once_in_ascending_pages(api):
    session = await conversation(api, 3)
    turns = ids(await api.pages(f"{session}/turns"))[::-1]
    expected = [f"item_{turn}_{role}" for turn in turns for role in ("input", "assistant")]
    for route in FORWARD:
        assert await walk(api, route, session, limit=4) == [expected[:4], expected[4:]]
        assert await walk(api, route, session, limit=3) == [expected[:3], expected[3:]]
    for route in BACKWARD:
        assert await walk(api, route, session, limit=4) == [expected[2:], expected[:2]]
        assert await walk(api, route, session, limit=6) == [expected]


async def test_limits_are_1_to_100_with_each_routes_default(api):
    session = await api.create("scripted")
    await api.turn(session, script(*[["tool", {"id": f"c{number}"}] for number in range(100)]))
    for route in FORWARD + BACKWARD:
        assert len(members(ok(await ask(api, route, session)))) == (20 if route == "items" else 100)
        for limit in (0, -1, 101, 1000):
            assert refusal(await ask(api, route, session, limit=limit)) == (400, "invalid_limit")
        assert refusal(await ask(api, route, session, limit="many")) == (400, "invalid_request")


async def test_items_with_the_same_first_sequence_are_ordered_by_id_and_none_is_lost(server):
    api = server.api
    session = await conversation(api, 3)
    first, *tied, last = await api.items(session)
    tie = tied[0]["first_sequence"]
    sql = "UPDATE items SET first_sequence = $1 WHERE id = ANY($2)"
    await execute(server, sql, tie, ids(tied))

    expected = [[first["id"]], *([id] for id in sorted(ids(tied))), [last["id"]]]
    assert await walk(api, "export", session, limit=1) == expected
    assert await walk(api, "transcript", session, limit=1) == expected[::-1]
    assert await walk(api, "items", session, limit=1, after=tie - 1) == expected[1:]
    assert await walk(api, "items", session, limit=1, after=tie) == expected[-1:]


async def test_after_is_a_sequence_or_a_cursor_and_cursor_wins(api):
    session = await conversation(api, 2)
    everything = await api.items(session)
    cursor = (await api.read(f"{session}/items", limit=1))["next_cursor"]
    for params, skipped in [
        ({"after": everything[1]["first_sequence"]}, 2),
        ({"after": 2**63 - 1}, 4),
        ({"after": cursor}, 1),
        ({"after": 10**6, "cursor": cursor}, 1),
        ({"after": "garbage", "cursor": cursor}, 1),
        ({"after": everything[0]["first_sequence"], "cursor": " "}, 1),
        ({"after": "", "cursor": ""}, 0),
    ]:
        assert (await api.read(f"{session}/items", **params))["data"] == everything[skipped:]
    for after in (-1, 2**63, "9" * 5000):
        assert refusal(await ask(api, "items", session, after=after)) == (400, "invalid_event_cursor")


async def test_a_cursor_holds_for_one_session_and_direction_only(api):
    session, other = await conversation(api, 2), await conversation(api, 2)
    for routes, opposite in (FORWARD, BACKWARD), (BACKWARD, FORWARD):
        cursor = cursor_of(ok(await ask(api, routes[0], session, limit=1)))
        for route in routes:
            assert len(members(ok(await ask(api, route, session, cursor=cursor)))) == 3
            assert refusal(await ask(api, route, other, cursor=cursor)) == BAD_CURSOR
        for route in opposite:
            assert refusal(await ask(api, route, session, cursor=cursor)) == BAD_CURSOR


async def test_a_cursor_that_we_did_not_give_out_is_invalid(api):
    session = await conversation(api, 2)
    cursor = (await api.read(f"{session}/transcript", limit=1))["older_cursor"]
    assert altered(cursor) != cursor and ok(await ask(api, "transcript", session, cursor=altered(cursor)))
    for bad in [
        "7",
        "not base64!",
        "é",
        cursor[:-6],
        (await api.read(f"{session}/turns", limit=1))["next_cursor"],
        altered(cursor, format=2),
        altered(cursor, sequence=-1),
        altered(cursor, sequence=10),
        altered(cursor, bound=10),
        altered(cursor, bound=2**64),
        altered(cursor, item="x" * 4096),
        altered(cursor, item="\ud83d"),
    ]:
        assert refusal(await ask(api, "transcript/query", session, cursor=bad)) == BAD_CURSOR
    # The version is tested before the bound, since a rebuild starts coverage again.
    response = await ask(api, "transcript", session, cursor=altered(cursor, version=2, bound=10))
    assert refusal(response) == (409, "message_projection_changed")


async def test_a_rebuild_ends_cursors_of_both_directions(api):
    session = await conversation(api, 2)
    cursors = {route: cursor_of(ok(await ask(api, route, session, limit=1))) for route in FORWARD + BACKWARD}
    await rebuild(api, session)
    for route, cursor in cursors.items():
        assert refusal(await ask(api, route, session, cursor=cursor)) == (409, "message_projection_changed")


async def test_membership_is_fixed_while_content_and_the_watermark_are_live(serve):
    puppet = Puppet()
    async with serve(agents={"puppet": puppet.agent}) as server:
        api = server.api
        session = await api.create("puppet")
        async with puppet.turn(api, session) as turn:
            await turn.say("grow")
            await turn.tool_call("first", id="c1")
            await eventually(lambda: covered(api, session, 5))
            forward = await api.read(f"{session}/export", limit=1)
            backward = await api.read(f"{session}/transcript", limit=1)
            await turn.say("ing")
            await turn.tool_call("too late", id="c2")
        last = (await settled(api, session))["last_event_id"]

        rest = await api.read(f"{session}/export", cursor=forward["next_cursor"])
        assert [(said(i), i["status"]) for i in rest["data"]] == [("growing", "completed"), ("", "completed")]
        assert forward["snapshot_through_sequence"] == rest["snapshot_through_sequence"] == 5
        older = await api.read(f"{session}/transcript", cursor=backward["older_cursor"])
        assert [said(item) for item in older["items"]] == ["go", "growing"]
        assert (backward["covered_sequence"], older["covered_sequence"], older["last_sequence"]) == (
            5,
            last,
            last,
        )
        recent = await api.read(f"{session}/transcript/items", cursor=backward["older_cursor"])
        assert recent["snapshot_through_sequence"] == 5


async def covered(api, session, sequence):
    """A forward first page hurries the projection."""
    return (await api.read(f"{session}/items", limit=1))["snapshot_through_sequence"] >= sequence


async def test_an_export_ends_while_writes_go_on(api):
    session = await conversation(api, 3)
    expected, exported, page = await api.items(session), [], {"next_cursor": "", "has_more": True}
    while page["has_more"]:
        page = await api.read(f"{session}/export", limit=1, cursor=page["next_cursor"])
        exported += page["data"]
        await api.turn(session, "more")
        await settled(api, session)
    assert exported == expected


async def test_lag_makes_only_a_forward_first_page_pending(api, monkeypatch):
    monkeypatch.setattr(pages, "CATCH_UP_WAIT", 0)
    session = await conversation(api, 2)
    cursor = (await api.read(f"{session}/export", limit=1))["next_cursor"]
    released = hold(monkeypatch, Materializer, "_fold_slice")
    await api.turn(session, "unprojected")

    transcript = await api.read(f"{session}/transcript")
    assert (len(transcript["items"]), transcript["covered_sequence"], transcript["last_sequence"]) == (
        4,
        9,
        9,
    )
    assert len((await api.read(f"{session}/export", cursor=cursor))["data"]) == 3
    for route in FORWARD:
        response = await ask(api, route, session)
        assert refusal(response) == (503, "message_projection_pending")
        assert (response.json()["error"]["retryable"], response.headers["Retry-After"]) == (True, "1")
    released.set()
    await settled(api, session)
    assert len(await api.items(session)) == 6


async def test_a_forward_first_page_waits_for_the_projection(mock_clock, api):
    session = await api.create("scripted", script(["say", "so far"], "hang"))
    async with api.follow(session) as stream:
        await stream.until("item.output_text.delta")
    assert (await api.read(session))["snapshot_through_sequence"] < 4
    assert said((await api.items(session))[-1]) == "so far"


async def test_a_page_stops_short_at_the_byte_budget(serve):
    async with serve(agents={"flood": flood}) as server:
        api = server.api
        session = await api.create("flood")
        for _ in range(3):
            ok(await api.submit(session, "100"))
            await settled(api, session)
        assert [len(page) for page in await walk(api, "export", session)] == [5, 1]
        assert [len(page) for page in await walk(api, "transcript", session)] == [4, 2]


async def test_an_oversized_item_is_413_with_a_way_past_it(serve):
    async with serve(agents={"flood": flood}) as server:
        api = server.api
        session = await api.create("flood")
        for pieces in ("270", "1"):
            ok(await api.submit(session, pieces))
            await settled(api, session)

        for route, sizes in ("export", (1, 2)), ("transcript/query", (2, 1)):
            before = ok(await ask(api, route, session))
            response = await ask(api, route, session, cursor=cursor_of(before), limit=1)
            assert refusal(response) == (413, "message_page_too_large")
            error = response.json()["error"]
            beyond = ok(await ask(api, route, session, cursor=error["next_cursor"]))
            assert (len(members(before)), len(members(beyond)), cursor_of(beyond)) == (*sizes, None)

        events = await api.pages(f"{session}/events", after=error["first_sequence"] - 1, limit=1000)
        own = [
            e
            for e in events
            if e["sequence"] <= error["last_sequence"] and e.get("item_id") == error["item_id"]
        ]
        assert text_of(own) == PIECE * 270


async def test_input_that_would_not_fit_a_page_is_refused(api):
    session = await api.create()
    body = {
        "sessionId": session,
        "idempotencyKey": "k",
        "input": [{"type": "text", "text": "文" * 10**6}] * 3,
    }
    response = await api.post(
        f"{SHELL}/turns/submit",
        content=json.dumps(body, ensure_ascii=False),
        headers={"Content-Type": "application/json"},
    )
    assert refusal(response) == (413, "input_too_large")


async def test_a_transcript_carries_the_control_events_of_its_own_turns(api):
    session = await api.create("scripted")
    await api.turn(session, script(["say", "a"]))
    turn = ok(await api.submit(session, script("hang")))["turn_id"]
    ok(await api.cancel(session, turn))
    await idle(api, session)
    ok(await rename(api, session, "not a Turn's event"))
    await api.items(session)

    log = await api.events(session)
    newest = await api.read(f"{session}/transcript", limit=1)
    assert [e["type"] for e in newest["events"]] == [
        "turn.started",
        "turn.cancel.requested",
        "turn.cancelled",
    ]
    older = await api.read(f"{session}/transcript", cursor=newest["older_cursor"])
    assert [e["type"] for e in older["events"]] == ["turn.started", "turn.completed"]
    assert all(event == log[event["sequence"] - 1] for event in older["events"] + newest["events"])


@pytest.mark.parametrize("hurried", [True, False])
async def test_a_transcript_and_the_stream_after_it_add_up_to_the_whole(serve, hurried):
    puppet = Puppet()
    async with serve(agents={"puppet": puppet.agent}) as server:
        api = server.api
        session, transcripts = await api.create("puppet"), []
        async with puppet.turn(api, session) as turn:
            for number in range(12):
                await (turn.tool_call("step") if number % 5 == 4 else turn.say(f"{number},"))
                if hurried and number % 2:
                    await eventually(lambda number=number: covered(api, session, number + 4))
                transcripts.append(await api.read(f"{session}/transcript"))

        whole = await api.events(session)
        for transcript in transcripts:
            async with api.follow(session, transcript["covered_sequence"]) as stream:
                await stream.until()
            assert sequences(stream.events) == sequences(whole)[transcript["covered_sequence"] :]
            shown = "".join(said(item) for item in transcript["items"] if item["role"] == "assistant")
            assert shown + text_of(stream.events) == text_of(whole)


async def test_reads_write_nothing_and_wake_no_actor(serve, monkeypatch):
    async with serve() as server:
        session = await conversation(server.api, 2)
    async with serve() as server:
        api = server.api
        with ledger(monkeypatch) as statements:
            for route in FORWARD + BACKWARD:
                assert len(await walk(api, route, session, limit=3)) == 2
            for path in (SESSIONS, session, f"{session}/turns", f"{session}/events", f"{session}/actions"):
                await api.read(path)
            async with api.follow(session) as stream:
                await stream.until()
                assert server.core.registry.actor_count == 0
        assert statements and writes(statements) == []


async def test_each_page_is_authorized_afresh(server):
    session = await conversation(server.api, 1, workspace="app")
    reader = await server.actor("reader", role="reader")
    cursor = (await reader.read(f"{session}/export", limit=1))["next_cursor"]
    await execute(server, "DELETE FROM grants")
    assert refusal(await ask(reader, "export", session, cursor=cursor)) == (404, "session_not_found")


async def test_a_newest_page_that_others_have_read_is_authorized_afresh(server):
    session = await conversation(server.api, 1, workspace="app")
    reader, stranger = await server.actor("reader", role="reader"), await server.actor("stranger")

    async def statuses(api):
        return {(await ask(api, route, session)).status_code for route in BACKWARD}

    assert (await statuses(reader), await statuses(stranger)) == ({200}, {404})
    await execute(server, "DELETE FROM grants")
    assert (await statuses(reader), await statuses(server.api)) == ({404}, {200})
    ok(await transition(server.api, session, "delete"))
    assert await statuses(server.api) == {404}


async def test_the_newest_page_follows_each_change_of_the_projection(serve):
    puppet = Puppet()
    async with serve(agents={"puppet": puppet.agent}) as server:
        api, session = server.api, await server.api.create("puppet")

        async def all_show(text):
            await covered(api, session, 0)
            found = [ok(await ask(api, route, session)) for route in BACKWARD]
            return {said(page.get("data", page.get("items"))[-1]) for page in found} == {text}

        async with puppet.turn(api, session) as turn:
            for piece, text in ("grow", "grow"), ("ing", "growing"):
                await turn.say(piece)
                await eventually(lambda text=text: all_show(text))
        await settled(api, session)
        before = cursor_of(await api.read(f"{session}/transcript", limit=1))
        await rebuild(api, session)
        await settled(api, session)
        # The coverage is the same again, but the cursor on the page from before no longer holds.
        after = cursor_of(await api.read(f"{session}/transcript", limit=1))
        answers = [await ask(api, "transcript", session, cursor=cursor) for cursor in (before, after)]
        assert [answer.status_code for answer in answers] == [409, 200]
