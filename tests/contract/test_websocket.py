import json

import msgspec
import pytest
import trio
from trio_websocket import ConnectionRejected

from greenroom_actors.limits import Limits
from greenroom_http import websocket
from greenroom_http.wire.socket import ServerMessage
from tests.support.agents import script
from tests.support.api import SESSIONS, SHELL, blocks, eventually, ok, text_of
from tests.support.socket import open_socket, refused

from .support import (
    NO_RECHECKS,
    PIECE,
    Puppet,
    advance,
    all_tasks,
    conversation,
    flood,
    one_database,
    raise_floors,
    read_raw,
    rename,
    send_raw,
    sequences,
    transition,
)

pytestmark = pytest.mark.slow_on_postgres

HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


async def rejection(url, headers):
    with pytest.raises(ConnectionRejected) as caught:
        async with open_socket(url, headers=headers):
            pass
    return caught.value.status_code, json.loads(caught.value.body)["error"]["code"]


async def test_a_whole_chat_runs_over_one_connection(api):
    async with open_socket(api.url, api.key) as socket:
        store = (await api.get(SESSIONS)).headers["Greenroom-Store"]
        ready = {"type": "ready", "tenant": "default", "actor": "admin", "admin": True}
        assert socket.messages == [ready | {"heartbeatMs": 15_000, "storeId": store}]
        session = (await socket.call("sessions/create", idempotencyKey="k", agentId="scripted"))["sessionId"]
        await socket.subscribe(session)
        prompt = blocks(script(["say", "a"], ["approve", "rm"]))
        admission = await socket.call("turns/submit", idempotencyKey="k", sessionId=session, input=prompt)
        await socket.until(session, "action.updated")
        (action,) = (await socket.call("actions/query", sessionId=session))["data"]
        response = {name: action[name] for name in ("kind", "inputRevision", "policyRevision")}
        await socket.call(
            "actions/respond",
            idempotencyKey="k",
            sessionId=session,
            actionId=action["actionId"],
            response=response | {"optionId": "allow"},
        )
        events = await socket.until(session)

        assert (text_of(events), events[-1]["turnId"]) == ("a[True]", admission["turnId"])
        assert events == ok(await api.shell("events/query", sessionId=session))["data"]
        export = await socket.call("sessions/export/query", sessionId=session)
        assert export == ok(await api.shell("sessions/export/query", sessionId=session))
        msgspec.convert(socket.messages, list[ServerMessage])


@one_database
async def test_a_header_signs_in_too_and_a_proxys_own_is_ignored(api):
    async with open_socket(api.url, headers={"Authorization": f"Bearer {api.key}"}) as socket:
        assert (await socket.take("ready"))["actor"] == "admin"
        assert refused(await socket.ask("auth", token=api.key)) == (400, "invalid_request")
    async with open_socket(api.url, api.key, headers={"Authorization": "Basic cHJveHk6dXNlcg=="}) as socket:
        assert (await socket.call("sessions/query"))["data"] == []
    assert await rejection(api.url, {"Authorization": "Bearer wrong"}) == (401, "invalid_credential")


async def test_nothing_is_served_before_signing_in(mock_clock, api):
    create = {"type": "request", "id": 1, "method": "sessions/create", "params": {"agentId": "echo"}}
    padded = json.dumps({"type": "auth", "token": api.key}).ljust(websocket.MAX_AUTH + 1)
    for first in (json.dumps({"type": "auth", "token": "wrong"}), json.dumps(create), "{", b"", padded):
        async with open_socket(api.url) as socket:
            await socket.connection.send_message(first)
            assert (await socket.until_closed(), socket.messages) == (4401, [])
    async with open_socket(api.url) as socket:
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(websocket.AUTH_TIMEOUT)
        assert await socket.until_closed() == 4401
    assert await api.pages(SESSIONS) == []


async def test_only_our_own_pages_and_allowed_origins_may_connect(serve):
    async with serve(allowed_origins=["https://team.test"]) as server:
        for origin in ("https://other.test", "null", "http://team.test"):
            assert await rejection(server.url, {"Origin": origin}) == (403, "origin_not_allowed")
        for origin in (server.url, "https://team.test"):
            async with open_socket(server.url, server.api.key, {"Origin": origin}) as socket:
                assert socket.messages[0]["type"] == "ready"
        async with await send_raw(server, f"GET {SHELL}/ws HTTP/1.1", HANDSHAKE | {"Host": "a.test"}) as raw:
            assert b"host_not_allowed" in await read_raw(raw)
        assert await rejection(f"{server.url}/elsewhere", {}) == (404, "not_found")


@one_database
async def test_a_bad_message_gets_an_error_and_the_connection_goes_on(api):
    session = await api.create()
    async with open_socket(api.url, api.key) as socket:
        for garbage in ("{", "[]", "null", '{"id": {}}', b"", b"\xff"):
            await socket.connection.send_message(garbage)
            assert refused(await socket.take("error", id=None)) == (400, "invalid_request")
        assert refused(await socket.ask("shout")) == (400, "invalid_request")
        for method, params, expected in [
            ("nothing", {}, (404, "not_found")),
            ("events/stream", {"sessionId": session}, (404, "not_found")),
            ("sessions/get", {}, (400, "invalid_request")),
            ("sessions/get", {"sessionId": "\0\ud83d"}, (404, "session_not_found")),
            ("sessions/query", {"limit": 2**70}, (400, "invalid_limit")),
        ]:
            assert refused(await socket.ask("request", method=method, params=params)) == expected
        for after in (-1, 2, 2**70):
            answer = await socket.ask("subscribe", sessionId=session, afterSequence=after)
            assert refused(answer) == (400, "invalid_event_cursor")
        answer = await socket.ask(
            "request", method="sessions/get", params={"sessionId": "", "requestId": "r"}
        )
        assert answer["error"]["request_id"] == "r"
        assert (await socket.call("sessions/get", sessionId=session))["sessionId"] == session


@one_database
async def test_an_endless_message_ends_the_connection(server):
    async with await send_raw(server, f"GET {SHELL}/ws HTTP/1.1", HANDSHAKE) as raw:
        await read_raw(raw, b"ready")
        await raw.send_all(b"\x81\xff" + (2**40).to_bytes(8) + bytes(4))
        await raw.send_all(b" " * (Limits.body_bytes + 1))
        assert (await read_raw(raw)).endswith((1009).to_bytes(2) + b"limits.body_bytes")


@one_database
async def test_compression_is_not_offered(server):
    headers = HANDSHAKE | {"Sec-WebSocket-Extensions": "permessage-deflate"}
    async with await send_raw(server, f"GET {SHELL}/ws HTTP/1.1", headers) as raw:
        head = await read_raw(raw, b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 101") and b"deflate" not in head


async def test_many_subscriptions_each_keep_their_own_cursor(api):
    sessions = [await api.create("scripted") for _ in range(30)]
    async with open_socket(api.url, api.key) as socket:
        for number, session in enumerate(sessions):
            await socket.subscribe(session, after=number % 2)
        for session in sessions:
            params = {
                "sessionId": session,
                "idempotencyKey": session,
                "input": blocks(script(["count", 99, 0])),
            }
            await socket.send("request", id=session, method="turns/submit", params=params)
        for number, session in enumerate(sessions):
            assert sequences(await socket.until(session)) == list(range(1 + number % 2, 104))
            assert (await socket.take("response", id=session))["result"]["sessionId"] == session


async def test_subscribing_again_replaces_and_unsubscribing_ends(server):
    api = server.api
    session = await conversation(api, 1)
    async with open_socket(api.url, api.key) as socket:
        await socket.subscribe(session)
        await socket.until(session)
        socket.events.clear()
        await socket.subscribe(session, after=3)
        assert sequences(await socket.until(session)) == [4, 5]
        ok(await rename(api, session, "seen once"))
        assert sequences(await socket.until(session, "session.updated")) == [4, 5, 6, 7]

        assert (await socket.ask("unsubscribe", sessionId=session))["type"] == "response"
        await api.turn(session, "unseen")
        await socket.call("sessions/get", sessionId=session)
        assert sequences(socket.events[session]) == [4, 5, 6, 7]
        await eventually(lambda: server.core.streams.viewer_count == 0)


async def test_an_expired_cursor_or_a_deletion_ends_only_that_subscription(server):
    api = server.api
    old, doomed, other = await conversation(api, 1), await api.create(), await api.create()
    await raise_floors(server)
    async with open_socket(api.url, api.key) as socket:
        for session, after in (old, 4), (doomed, 1), (other, 1):
            await socket.subscribe(session, after)
        assert await socket.take("agent.session.resync_required") == {
            "type": "agent.session.resync_required",
            "sessionId": old,
            "replayFloorSequence": 5,
            "snapshotThroughSequence": 5,
            "action": "reload_snapshot",
        }
        ok(await transition(api, doomed, "delete"))
        assert await socket.take("ended") == {"type": "ended", "sessionId": doomed, "reason": "deleted"}
        assert socket.events[doomed][-1]["type"] == "session.deleted"

        await socket.subscribe(old, 5)
        for session in old, other:
            ok(await api.submit(session, "on"))
            assert text_of(await socket.until(session)) == "You said: on"


async def test_the_list_is_followed_as_far_as_the_caller_may_read_it(server):
    admin, reader = server.api, await server.actor("reader", role="reader")
    stranger = await server.actor("reader", tenant="other")
    async with open_socket(server.url, reader.key) as socket:
        await socket.ask("watch_sessions")
        assert await socket.take("sessions") == {
            "type": "sessions",
            "changed": [],
            "removed": [],
            "reload": True,
        }

        await admin.create()
        await stranger.create()
        session = await admin.create(workspace="app")
        assert [shown["sessionId"] for shown in (await socket.take("sessions"))["changed"]] == [session]
        ok(await rename(admin, session, "new"))
        assert (await socket.take("sessions"))["changed"][0]["title"] == "new"
        ok(await admin.submit(session, "hi"))
        while (await socket.take("sessions"))["changed"][0]["activeTurn"]["status"] != "completed":
            pass
        ok(await transition(admin, session, "delete"))
        await socket.take("sessions", removed=[session])

        ok(await admin.delete("/v1/agents/workspaces/app/grants", params={"actor": "reader"}))
        await socket.take("sessions", reload=True)
        changed = [shown for message in socket.messages for shown in message.get("changed", ())]
        assert {shown["sessionId"] for shown in changed} == {session}


async def test_a_lost_grant_ends_its_subscriptions_and_a_lost_key_the_connection(serve):
    puppet = Puppet()
    async with serve(agents={"puppet": puppet.agent}) as server:
        admin, reader = server.api, await server.actor("reader", role="reader")
        shared, own = await admin.create("puppet", workspace="app"), await reader.create()
        async with open_socket(server.url, reader.key) as socket, puppet.turn(admin, shared) as turn:
            await socket.subscribe(shared)
            await socket.subscribe(own)
            ok(await admin.delete("/v1/agents/workspaces/app/grants", params={"actor": "reader"}))
            assert await socket.take("ended") == {"type": "ended", "sessionId": shared, "reason": "revoked"}
            await turn.say("secret")
            assert refused(await socket.ask("subscribe", sessionId=shared)) == (404, "session_not_found")
            ok(await reader.submit(own, "hi"))
            await socket.until(own)

            ok(await admin.delete(f"/v1/admin/keys/{reader.key_id}"))
            assert await socket.until_closed() == 4401
            assert text_of(socket.events[shared]) == ""


@one_database
async def test_an_idle_connection_gets_heartbeats(mock_clock, serve):
    async with serve(events=NO_RECHECKS) as server, open_socket(server.url, server.api.key) as socket:
        for _ in range(6):
            await advance(server, mock_clock, 15)
            assert await socket.take("heartbeat") == {"type": "heartbeat"}


async def test_a_client_that_stops_reading_delays_nobody_and_loses_nothing(mock_clock, serve):
    async with serve(agents={"flood": flood}) as server:
        api = server.api
        session = await api.create("flood")
        async with open_socket(api.url, api.key) as socket:
            await socket.subscribe(session)
            events = await api.turn(session, "600")
            (viewer,) = await eventually(
                lambda: len(viewers := server.core.streams._viewers) == 1 and viewers
            )
            assert viewer._cursor < events[-1]["sequence"]
            assert sequences(await socket.until(session)) == list(range(1, 605))
            assert text_of(socket.events[session]) == PIECE * 600


@one_database
async def test_shutdown_says_going_away_and_waits_for_no_stalled_client(serve, nursery):
    codes = []

    async def attend(url, key, session, task_status):
        async with open_socket(url, key) as socket, open_socket(url, key) as stalled:
            await stalled.subscribe(session)
            task_status.started()
            codes.append(await socket.until_closed())
            await trio.sleep_forever()

    async with serve(agents={"flood": flood}) as server:
        session = await server.api.create("flood")
        await nursery.start(attend, server.url, server.api.key, session)
        await server.api.turn(session, "600")
    assert await eventually(lambda: codes) == [1001]


@one_database
async def test_a_connection_leaves_nothing_behind_however_it_ends(server):
    api = server.api
    session = await api.create()
    core = server.core
    before, listeners = len(all_tasks()), set(core.context.listeners)
    for polite in (True, False):
        async with open_socket(api.url, api.key) as socket:
            await socket.subscribe(session)
            await socket.ask("watch_sessions")
            await socket.take("sessions")
            if polite:
                await socket.connection.aclose()
    await eventually(lambda: len(all_tasks()) <= before)
    assert core.context.listeners == listeners
    assert core.streams.viewer_count == len(core.rechecker._watches) == 0
