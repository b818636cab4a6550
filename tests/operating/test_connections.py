"""No single connection can end the server, keep itself for ever, or leave work half done."""

import re
import socket
from contextlib import ExitStack

import pytest
import trio

from greenroom_actors.sessions.actor import SessionActor
from greenroom_http import connection
from tests.contract.support import hold, one_database, quiet, read_raw, send_raw
from tests.support.api import SHELL, eventually, ok

from .support import HANDSHAKE, JSON, QUERY, frame, raw_refusal, raw_socket

pytestmark = one_database

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


async def connect(server):
    return await trio.open_tcp_stream("127.0.0.1", server.api.base_url.port)


async def test_a_fault_in_protocol_code_ends_that_connection_only(server, monkeypatch, faults):
    async def crash(*_):
        raise RuntimeError("crashed on purpose")

    session = await server.api.create()
    async with server.api.follow(session) as stream:
        with monkeypatch.context() as patch:
            patch.setattr(connection._Protocol, "_check_protocol", crash)
            async with await send_raw(server, "GET /healthz HTTP/1.1") as raw:
                assert await read_raw(raw) == b""
        assert "connection failed" in faults.pop().getMessage()
        ok(await server.api.submit(session, "hi"))
        await stream.until()


async def test_cleartext_http_2_is_refused(server):
    settings, headers = bytes.fromhex("000000040000000000"), bytes.fromhex("000003010500000001828684")
    async with await connect(server) as raw:
        await raw.send_all(PREFACE + settings + headers * 200)
        assert (await read_raw(raw)).startswith(b"HTTP/1.1 4")
    ok(await server.api.get("/readyz"))


async def test_what_is_no_http_gets_a_named_error(server):
    async with await connect(server) as raw:
        await raw.send_all(b"\x16\x03\x01 hello\r\n\r\n")
        assert raw_refusal(await read_raw(raw)) == (400, "malformed_request")


@pytest.mark.parametrize(
    "odd",
    [
        {"Sec-WebSocket-Key": None},
        {"Sec-WebSocket-Version": "8"},
        {"Connection": "Upgrade, \xff"},
        {"Authorization": "Bearer wrong"},
    ],
    ids=str,
)
async def test_a_refused_handshake_ends_its_connection(server, odd):
    async with await send_raw(server, f"GET {SHELL}/ws HTTP/1.1", HANDSHAKE | odd) as raw:
        assert (await read_raw(raw)).startswith(b"HTTP/1.1 40")


@pytest.mark.parametrize("headers", [{}, {"Authorization": None}, {"Authorization": "Bearer wrong"}], ids=str)
async def test_frames_that_come_before_the_handshake_is_answered_end_it(server, headers):
    line = f"GET {SHELL}/ws HTTP/1.1"
    async with await send_raw(server, line, HANDSHAKE | headers, frame(b"{}")) as raw:
        assert (await read_raw(raw)).startswith(b"HTTP/1.1 40")


async def test_a_body_is_not_read_while_its_sender_is_unknown(server, monkeypatch):
    released, sent = hold(monkeypatch, type(server.core.credentials), "authenticate"), trio.Event()
    body = b"{}".ljust(8 * 2**20)

    async def send():
        await raw.send_all(body)
        sent.set()

    async with await send_raw(server, f"POST {QUERY} HTTP/1.1", JSON | {"Content-Length": len(body)}) as raw:
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**16)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            await trio.testing.wait_all_tasks_blocked(0.1)
            assert not sent.is_set()
            released.set()
        assert (await read_raw(raw, b"}")).startswith(b"HTTP/1.1 200")


async def test_a_client_that_pings_and_never_reads_is_slowed_and_no_more(server):
    async with await raw_socket(server) as raw, trio.open_nursery() as nursery:
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**16)
        nursery.start_soon(raw.send_all, frame(b"p" * 125, opcode=9) * 200_000)
        await trio.testing.wait_all_tasks_blocked(0.1)
        assert nursery.child_tasks
        ok(await server.api.get("/readyz"))
        nursery.cancel_scope.cancel()


async def test_a_command_whose_client_hangs_up_is_carried_out_whole(server, monkeypatch):
    session, reached = await server.api.create(), trio.Event()
    released = hold(monkeypatch, SessionActor, "_carry_out", lambda *_: reached.set() or True)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(server.api.submit, session, "hi", "k")
        await reached.wait()
        nursery.cancel_scope.cancel()
    await quiet(server)
    released.set()
    assert ok(await server.api.submit(session, "hi", "k"))["replayed"]
    assert len(await server.api.pages(f"{session}/turns")) == 1


async def test_a_connection_serves_any_number_of_requests(server, nursery):
    request = f"GET /healthz HTTP/1.1\r\nHost: {server.url.removeprefix('http://')}\r\n".encode()
    async with await connect(server) as raw:
        nursery.start_soon(raw.send_all, (request + b"\r\n") * 1001 + request + b"Connection: close\r\n\r\n")
        assert re.findall(rb"HTTP/1.1 (\d+)", await read_raw(raw)) == [b"200"] * 1002


async def test_many_clients_can_connect_while_the_server_is_busy(server):
    with ExitStack() as stack:
        for _ in range(300):  # without a checkpoint, so only the backlog takes them
            stack.enter_context(socket.create_connection(("127.0.0.1", server.api.base_url.port), 0.9))
        await eventually(lambda: server.node.app.capacity.connections == 300)
    await eventually(lambda: server.node.app.capacity.connections == 0)
