import os
import ssl
from functools import partial

import httpx
import pytest
import trio

from greenroom import AsyncClient
from greenroom_http.tls import CHECK_INTERVAL
from greenroom_storage.errors import SetupError
from tests.cli.support import run
from tests.contract.support import PIECE, advance, flood, one_database, read_raw
from tests.support.api import SESSIONS, eventually, ok, refusal, text_of

from .support import Process, self_signed

pytestmark = one_database


def https(server):
    return server.node.app.url.replace("127.0.0.1", "localhost")


async def test_the_client_calls_streams_and_uses_the_socket(serve, tmp_path, monkeypatch):
    tls = self_signed(tmp_path)
    async with serve(agents={"flood": flood}, tls=tls) as server:
        async with AsyncClient(https(server), server.api.key) as client:
            with pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"):
                await client.identity()
        monkeypatch.setenv("SSL_CERT_FILE", str(tls["certificate"]))
        async with AsyncClient(https(server), server.api.key) as client:
            session = await client.create_session("flood")
            reply = await client.ask("100", session_id=session.id)
            assert await reply.text() == PIECE * 100
            async for event in client.subscribe({session.id: 0}):
                if event.type == "turn.completed":
                    break
            assert event.sequence == 104


async def test_pages_of_its_own_origin_are_served_and_http_2_is_not_offered(serve, tmp_path):
    tls = self_signed(tmp_path)
    trusting = ssl.create_default_context(cafile=tls["certificate"])
    trusting.set_alpn_protocols(["h2", "http/1.1"])
    async with serve(tls=tls) as server, httpx.AsyncClient(verify=trusting, trust_env=False) as browser:
        url = https(server)
        async with await trio.open_ssl_over_tcp_stream(
            "localhost", httpx.URL(url).port, ssl_context=trusting, https_compatible=True
        ) as stream:
            await stream.do_handshake()
            assert stream.selected_alpn_protocol() == "http/1.1"
        ok(await browser.get(f"{url}/healthz", headers={"Origin": url}))
        response = await browser.get(f"{url}/healthz", headers={"Origin": url.replace("https", "http")})
        assert refusal(response) == (403, "origin_not_allowed")
        assert ok(await server.api.post("/v1/auth/links"))["url"].startswith("https://")


async def test_no_broken_or_stalled_connection_harms_the_server_or_holds_up_its_end(serve, tmp_path):
    tls, left_open = self_signed(tmp_path), []
    trusting = ssl.create_default_context(cafile=tls["certificate"])
    async with serve(agents={"flood": flood}, tls=tls) as server:
        port, session = httpx.URL(https(server)).port, await server.api.create("flood")
        for data in b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01\x00\x04\xff\xff\xff\xff", bytes(range(256)):
            async with await trio.open_tcp_stream("127.0.0.1", port) as raw:
                await raw.send_all(data)
                assert b"HTTP" not in await read_raw(raw)
        left_open.append(half := await trio.open_tcp_stream("127.0.0.1", port))
        await half.send_all(b"\x16\x03\x01")
        request = (
            f"GET {SESSIONS}/{session}/events?stream=true HTTP/1.1\r\n"
            f"Host: localhost:{port}\r\nAuthorization: Bearer {server.api.key}\r\n\r\n"
        )
        for garbled in False, True:
            left_open.append(plain := await trio.open_tcp_stream("127.0.0.1", port))
            secured = trio.SSLStream(plain, trusting, server_hostname="localhost")
            await secured.send_all(request.encode())
            await read_raw(secured, b"session.created")
            if garbled:
                await plain.send_all(b"\x17\x03\x03\x00\x20" + bytes(32))
        await eventually(lambda: server.core.streams.viewer_count == 1)
        assert text_of(await server.api.turn(session, "300")) == PIECE * 300
    for stream in left_open:
        async with stream:
            await read_raw(stream)


async def test_commands_work_beside_the_server_without_trust_and_from_afar_with_it(tmp_path, database_url):
    tls = self_signed(tmp_path)
    server = Process(tmp_path, config='tls = { certificate = "cert.pem", private_key = "key.pem" }')
    server.url = server.url.replace("http", "https")
    with server:
        local = os.environ | {"GREENROOM_API_KEY": server.key}
        remote = local | {
            "GREENROOM_URL": server.url.replace("127.0.0.1", "localhost"),
            "SSL_CERT_FILE": str(tls["certificate"]),
        }
        for env in local, remote:
            ran = await trio.to_thread.run_sync(
                partial(run, "chat", "--agent", "echo", "hi", cwd=tmp_path, env=env)
            )
            assert (ran.returncode, ran.stdout.strip()) == (0, "You said: hi"), ran.stderr


async def test_a_renewed_certificate_is_taken_up_once_it_is_whole(mock_clock, serve, tmp_path, caplog):
    (tmp_path / "new").mkdir()
    tls, renewed = self_signed(tmp_path), self_signed(tmp_path / "new")
    old, new = (ssl.create_default_context(cafile=files["certificate"]) for files in (tls, renewed))
    async with serve(tls=tls) as server:

        async def connect(trusting):
            port = httpx.URL(https(server)).port
            stream = await trio.open_ssl_over_tcp_stream(
                "localhost", port, ssl_context=trusting, https_compatible=True
            )
            await stream.do_handshake()
            return stream

        async def renew(name, logged):
            renewed[name].replace(tls[name])
            await advance(server, mock_clock, CHECK_INTERVAL)
            await eventually(lambda: logged in caplog.text)

        caplog.set_level("INFO", "greenroom")
        await renew("certificate", "belong together")
        async with await connect(old) as earlier:
            await renew("private_key", "certificate renewed")
            async with await connect(new) as later:
                for stream in earlier, later:
                    await stream.send_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
                    assert b"HTTP/1.1" in await read_raw(stream, b"}")


async def test_files_that_cannot_be_used_are_named(serve, tmp_path):
    tls = self_signed(tmp_path)
    (tmp_path / "other").mkdir()
    locked = "openssl pkey -in key.pem -aes128 -passout pass:word -out locked.pem"
    await trio.run_process(locked.split(), cwd=tmp_path)
    for key in (
        self_signed(tmp_path / "other")["private_key"],
        tmp_path / "absent",
        tmp_path / "locked.pem",
        None,
    ):
        with pytest.raises(SetupError, match=f"tls.certificate .*{(key or tls['certificate']).name}"):
            async with serve(tls=tls | {"private_key": key}):
                pass
