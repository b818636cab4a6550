"""Each limit refuses at once and by name, and gives its room back."""

import json
import resource
from contextlib import AsyncExitStack, suppress

import pytest
import trio

from greenroom_actors.limits import Limits
from greenroom_actors.usecases.listing import SessionList
from greenroom_http import server as http_server
from greenroom_http.connection import MAX_HEADERS
from greenroom_storage.errors import Busy
from tests.contract.support import Puppet, advance, hold, idle, one_database, read_raw, send_raw
from tests.support.agents import script
from tests.support.api import SESSIONS, SHELL, blocks, eventually, ok, refusal, text_of
from tests.support.socket import open_socket, refused

from .support import HANDSHAKE, JSON, QUERY, Process, frame, metrics, raw_refusal, raw_socket, retryable

MIB = 2**20


@one_database
async def test_a_body_and_a_socket_message_have_one_limit(serve):
    async with serve(limits={"body_bytes": "8 KiB"}) as server:
        ok(await server.api.post(QUERY, content=b"{}".ljust(8192), headers=JSON))
        response = await server.api.post(QUERY, content=b"{}".ljust(8193), headers=JSON)
        assert refusal(response) == (413, "payload_too_large") and "limits.body_bytes" in response.text
        async with open_socket(server.url, server.api.key) as socket:
            await socket.connection.send_message(" " * 8193)
            assert await socket.until_closed() == 1009


@one_database
async def test_json_is_limited_by_its_structure_and_not_by_its_text(api):
    async def post(padding):
        return await api.post(QUERY, content=f'{{"padding":{padding}}}', headers=JSON)

    depth, values = Limits.json_depth, Limits.json_values
    ok(await post("[" * (depth - 1) + "]" * (depth - 1)))
    ok(await post(json.dumps([0] * (values - 1))))
    ok(await post(json.dumps(['\\"[{,' * values, [[]] * 1000])))
    for deep in ("[" * depth + "]" * depth, '{"a":' * 10_000):
        assert refusal(await post(deep)) == (400, "json_too_deep")
    for large in (json.dumps([0] * values), "[" * MIB, '"",' * MIB):
        assert refusal(await post(large)) == (413, "json_too_large")
    assert refusal(await post('"' + '\\"' * MIB + "[" * 99)) == (400, "invalid_request")
    async with open_socket(api.url, api.key) as socket:
        await socket.connection.send_message("[" * 1000)
        assert refused(await socket.take("error")) == (400, "json_too_deep")


@one_database
async def test_headers_are_limited(server):
    ok(await server.api.get("/healthz", headers={"Cookie": "c" * (MAX_HEADERS // 2)}))
    async with await send_raw(server, "GET /healthz HTTP/1.1", {"Cookie": "c" * 3 * MAX_HEADERS}) as raw:
        assert raw_refusal(await read_raw(raw)) == (431, "headers_too_large")


@one_database
async def test_a_full_server_says_so_still_shows_its_health_and_drops_who_sends_nothing(mock_clock, serve):
    async with serve(limits={"connections": 2}) as server, AsyncExitStack() as stack:
        api = server.api
        session = await api.create()
        stream = await stack.enter_async_context(api.follow(session))
        silent = await stack.enter_async_context(await trio.open_tcp_stream("127.0.0.1", api.base_url.port))
        await eventually(lambda: server.node.app.capacity.connections == 2)

        assert retryable(await api.get(SESSIONS)) == (503, "too_many_connections")
        async with await send_raw(server, f"GET {SHELL}/ws HTTP/1.1", HANDSHAKE) as raw:
            assert b"too_many_connections" in await read_raw(raw)
        ok(await api.get("/readyz"))
        assert (await metrics(api))["errors_total too_many_connections"] == 2

        await advance(server, mock_clock, http_server.EVICT_AFTER)
        ok(await api.submit(session, "room again"))
        assert await read_raw(silent) == b""
        assert (await stream.until())["type"] == "turn.completed"


@one_database
async def test_requests_past_the_limit_are_refused_on_both_surfaces(serve, monkeypatch, nursery):
    async with serve(limits={"requests": 1}) as server, open_socket(server.url, server.api.key) as socket:
        released = hold(monkeypatch, SessionList, "page")
        await socket.send("request", id="held", method="sessions/query", params={})
        await eventually(lambda: server.node.app.capacity.requests.total)
        assert retryable(await server.api.get("/v1/agents")) == (503, "server_busy")
        assert refused(await socket.ask("request", method="sessions/query", params={})) == (
            503,
            "server_busy",
        )
        assert (await metrics(server.api))["requests_in_progress"] == 1
        released.set()
        await socket.take("response", id="held")
        ok(await server.api.get("/v1/agents"))


@one_database
async def test_a_tenants_streams_count_across_surfaces_and_spare_other_tenants(serve):
    async with serve(limits={"streams_per_tenant": 3, "subscriptions_per_socket": 2}) as server:
        api, other = server.api, await server.actor("member", tenant="other")
        first, second, third = [await api.create() for _ in range(3)]
        async with open_socket(api.url, api.key) as socket, open_socket(api.url, api.key) as another:
            for session in first, second, second:
                await socket.subscribe(session)
            assert refused(await socket.ask("subscribe", sessionId=third)) == (429, "too_many_subscriptions")
            async with api.follow(third), other.follow(await other.create()):
                response = await api.get(f"{SESSIONS}/{first}/events?stream=true")
                assert retryable(response) == (429, "too_many_streams")
                assert refused(await another.ask("subscribe", sessionId=third)) == (429, "too_many_streams")
                await socket.ask("unsubscribe", sessionId=first)
                await another.subscribe(third)
        await eventually(lambda: server.node.app.capacity.streams.total == 0)


async def test_a_tenants_running_turns_are_limited_and_queued_input_is_never_refused(serve):
    puppet = Puppet()
    async with serve(agents={"puppet": puppet.agent}, limits={"turns_per_tenant": 1}) as server:
        api, other = server.api, await server.actor("member", tenant="other")
        busy, waiting = await api.create("puppet"), await api.create()
        async with api.follow(busy) as stream:
            turn = ok(await api.submit(busy, "first"))["turn_id"]
            assert retryable(await api.submit(waiting, "hi", key="k")) == (429, "too_many_turns")
            response = await api.command("POST", SESSIONS, {"agent_id": "echo", "input": blocks("hi")})
            assert retryable(response) == (429, "too_many_turns")
            await eventually(lambda: server.core.registry.actor_count == 2)
            assert len(await api.pages(SESSIONS)) == 2
            assert text_of(await other.turn(await other.create(), "hi")) == "You said: hi"

            body = {"type": "agent.session.input.message", "input": blocks("second"), "queue": True}
            queued = ok(await api.command("POST", f"{SESSIONS}/{busy}/events", body))["turn_id"]
            (await eventually(lambda: puppet._turns.get(turn)))[1].set()
            await eventually(lambda: queued in puppet._turns)
            assert retryable(await api.submit(waiting, "hi", key="k")) == (429, "too_many_turns")
            ok(await api.cancel(busy, queued))
            await stream.until("turn.cancelled")
        assert not ok(await api.submit(waiting, "hi", key="k"))["replayed"]
        await idle(api, waiting)
        assert server.core.context.running_turns.total == 0


@one_database
async def test_child_sessions_count_and_a_parent_never_waits_for_room(serve):
    async def nest(turn):
        if turn.text == "parent":
            async with trio.open_nursery() as nursery:
                nursery.start_soon(turn.spawn, "first child")
                await child_runs.wait()
                try:
                    await turn.spawn("second child")
                except Busy as refused:
                    await turn.say(refused.code)
                nursery.cancel_scope.cancel()
        else:
            child_runs.set()
            await trio.sleep_forever()

    child_runs = trio.Event()
    async with serve(agents={"nest": nest}, limits={"turns_per_tenant": 2}) as server:
        assert text_of(await server.api.turn(await server.api.create("nest"), "parent")) == "too_many_turns"
        await eventually(lambda: server.core.context.running_turns.total == 0)


@one_database
async def test_a_lone_body_is_not_refused_for_coming_in_pieces(serve):
    async def pieces():
        yield b"{}"
        for _ in range(20):
            yield b" " * 100_000

    async with serve(limits={"buffered_bytes": "1 MiB"}) as server:
        ok(await server.api.post(QUERY, content=pieces(), headers=JSON))


@one_database
async def test_one_actors_large_bodies_leave_room_for_others_and_for_small_ones(serve):
    async with serve(limits={"buffered_bytes": "4 MiB"}) as server, AsyncExitStack() as stack:
        api, capacity, large = server.api, server.node.app.capacity, b"{}".ljust(MIB)
        big = await api.create("scripted")
        await api.turn(big, script(["say", "x" * 100_000]))

        async def stall(client):
            headers = JSON | {"Content-Length": MIB, "Authorization": f"Bearer {client.key}"}
            before = capacity.buffered.total
            await stack.enter_async_context(await send_raw(server, f"POST {QUERY} HTTP/1.1", headers))
            await eventually(lambda: capacity.buffered.total > before)

        *members, last = [await server.actor(f"member{number}") for number in range(4)]
        await eventually(lambda: capacity.buffered.total == 0)
        await stall(api)
        assert retryable(await api.post(QUERY, content=large, headers=JSON)) == (429, "too_many_bytes")
        assert retryable(await api.get(f"{SESSIONS}/{big}/events")) == (429, "too_many_bytes")
        async with open_socket(api.url, api.key) as socket:
            await socket.connection.send_message(large)
            assert await socket.until_closed() == 1013
        ok(await last.post(QUERY, content=large, headers=JSON))
        await eventually(lambda: capacity.buffered.total == MIB)
        for member in members:
            await stall(member)
        assert retryable(await last.post(QUERY, content=large, headers=JSON)) == (503, "server_busy")
        ok(await api.post(QUERY, json={}))

        await stack.aclose()
        await eventually(lambda: capacity.buffered.total == 0)
        async with open_socket(api.url, api.key) as socket:
            for _ in range(6):
                await socket.call("sessions/query", padding="x" * 600_000)
                await socket.call("events/query", sessionId=big)
                await eventually(lambda: capacity.buffered.total == 0)


@pytest.mark.parametrize("clients", [12, pytest.param(100, marks=pytest.mark.soak)])
@pytest.mark.slow
async def test_under_a_memory_cap_the_worst_input_is_refused_and_the_server_goes_on(tmp_path, clients):
    """Every client offers nearly the largest input, all at once, and most never finish."""
    size = Limits.body_bytes - 1000
    spaces, lists = b" " * size, b"[" + b"[]," * (size // 3)

    async def upload(body, length, **headers):
        return await send_raw(
            server.raw, f"POST {QUERY} HTTP/1.1", JSON | {"Content-Length": length} | headers
        ), body

    async def message(signed_in):
        return await raw_socket(server.raw, signed_in=signed_in), frame(spaces, length=size + 1)

    async def offer(opening):
        raw, data = await opening()
        stack.push_async_callback(raw.aclose)
        with trio.move_on_after(1 + clients / 20), suppress(trio.BrokenResourceError):
            await raw.send_all(data)

    kinds = [
        lambda: upload(spaces, size + 1),
        lambda: upload(spaces, size + 1, Authorization="Bearer wrong"),
        lambda: message(signed_in=True),
        lambda: message(signed_in=False),
    ]
    with Process(tmp_path) as server:
        before = server.memory()
        server.system.rlimit(resource.RLIMIT_DATA, (server.memory("VmData") + 300 * MIB,) * 2)
        async with server.api() as api:
            assert refusal(await api.post(QUERY, content=lists, headers=JSON)) == (413, "json_too_large")
            async with AsyncExitStack() as stack:
                async with trio.open_nursery() as nursery:
                    for kind in kinds * clients:
                        nursery.start_soon(offer, kind)
                assert text_of(await api.turn(await api.create(), "hi")) == "You said: hi"
                assert (await metrics(api))["errors_total too_many_bytes"] > 0
        assert server.memory("VmHWM") - before < 200 * MIB
        assert server.stop() == 0
    assert server.log.read_text() == ""


async def test_connections_leave_the_server_files_to_work_with(tmp_path):
    with Process(tmp_path, wrapper=["prlimit", "--nofile=128"]) as server:
        async with server.api() as api, AsyncExitStack() as stack:
            session, answers = await api.create(), []
            for _ in range(150):
                raw = await send_raw(server.raw, f"GET {SESSIONS}/{session}/events?stream=true HTTP/1.1")
                answers.append((await read_raw(raw, b"\r\n\r\n"))[9:12])
                await (stack.enter_async_context(raw) if answers[-1] == b"200" else raw.aclose())
            assert set(answers) - {b""} == {b"200", b"503"} and server.system.num_fds() < 128
            ok(await api.get("/readyz"))
    assert server.log.read_text() == ""
