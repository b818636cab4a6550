"""SIGTERM ends the process in time, whatever its clients and agents do."""

import json
import signal
from contextlib import AsyncExitStack

import pytest
import trio

from tests.contract.support import send_raw
from tests.support.agents import script
from tests.support.api import SESSIONS, blocks, eventually
from tests.support.servers import running_node

from .support import JSON, QUERY, Process, frame, raw_socket


@pytest.mark.slow_on_postgres
async def test_no_client_holds_it_up_and_running_turns_are_settled(tmp_path, database_url):
    """Had it taken until its timeout, the exit code would be 1."""
    with Process(tmp_path, database_url) as server:
        async with server.api() as api, AsyncExitStack() as stack:
            flooded, running = await api.create("flood"), await api.create("scripted", script("hang"))
            await api.turn(flooded, "200")
            events = f"GET {SESSIONS}/{flooded}/events"
            clients = [
                await trio.open_tcp_stream("127.0.0.1", api.base_url.port),
                await send_raw(server.raw, f"{events}?stream=true HTTP/1.1"),
                await send_raw(server.raw, f"{events}?limit=1000 HTTP/1.1"),
                await send_raw(server.raw, f"POST {QUERY} HTTP/1.1", JSON | {"Content-Length": 9}, b"{"),
                await raw_socket(server.raw, signed_in=False),
                subscriber := await raw_socket(server.raw),
            ]
            await subscriber.send_all(
                frame(b'{"type":"subscribe","id":1,"sessionId":"%b"}' % flooded.encode())
            )
            await subscriber.send_all(frame(b"{", length=99))
            for client in clients:
                await stack.enter_async_context(client)
            async with api.follow(running) as stream:
                await stream.until("turn.started")
                assert await trio.to_thread.run_sync(server.stop) == 0
                await stream.until_closed()
    assert server.log.read_text() == ""
    async with running_node(tmp_path, database_url) as again:
        assert again.core.registry.actor_count == 0
        assert (await again.api.read(running))["latest_turn"]["error_code"] == "turn_interrupted"


async def test_an_agent_that_blocks_the_loop_is_named_when_the_time_is_up(tmp_path):
    with Process(tmp_path, config="limits.shutdown_timeout = 0.2") as server:
        async with server.api() as api:
            session = await api.create("blocker", workspace="app")
            line = f"POST {SESSIONS}/{session}/events HTTP/1.1"
            body = json.dumps({"type": "agent.session.input.message", "input": blocks("go")}).encode()
            headers = JSON | {"Content-Length": len(body), "Idempotency-Key": "k"}
            async with await send_raw(server.raw, line, headers, body):  # its answer may never come
                await eventually((tmp_path / "app/blocking").exists)
        assert server.stop(signal.SIGTERM) == 1
    assert "in blocker" in server.log.read_text()
    async with running_node(tmp_path) as again, again.api.follow(session) as stream:
        assert (await stream.until())["data"]["code"] == "turn_interrupted"
