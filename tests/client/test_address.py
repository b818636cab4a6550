"""Finding the local server, and keeping its key from any other."""

import pytest
import trio

from greenroom import AsyncClient, GreenroomError, local
from greenroom.settings import load_settings


@pytest.fixture
async def stranger():
    """Listens on loopback and keeps what it is sent."""

    class Stranger:
        received = b""

        async def listen(self, port=0):
            listeners = await trio.open_tcp_listeners(port, host="127.0.0.1")
            await nursery.start(trio.serve_listeners, self._read, listeners)
            return f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"

        async def _read(self, stream):
            self.received += await stream.receive_some()
            await stream.send_all(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>")

    async with trio.open_nursery() as nursery:
        yield Stranger()
        nursery.cancel_scope.cancel()


async def refusal(*arguments, **options):
    with pytest.raises(GreenroomError) as raised:
        async with AsyncClient(*arguments, **options) as client:
            await client.identity()
    return raised.value.code


async def test_it_finds_the_server_of_the_settings_file_and_passes_by_a_proxy(
    server, stranger, tmp_path, monkeypatch
):
    (tmp_path / "greenroom.toml").write_text('data_dir = "data"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ALL_PROXY", await stranger.listen())
    monkeypatch.setenv("NO_PROXY", "")
    for url in None, server.url:
        async with AsyncClient(url) as client:
            assert (await client.identity()).admin
    assert stranger.received == b""


@pytest.mark.parametrize("variables", [{}, {"CONFIG": "sub/other.toml"}, {"DATA_DIR": "~/x"}])
@pytest.mark.parametrize("file", [None, "port = 1", '\ufeffdata_dir = "d"\r\n', 'data_dir = "~/d"'])
def test_it_looks_where_serve_would(tmp_path, monkeypatch, variables, file):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/other.toml").write_text(file or "")
    if file:
        (tmp_path / "greenroom.toml").write_text(file)
    for name, value in variables.items():
        monkeypatch.setenv(f"GREENROOM_{name}", value)
    assert local.find_data_dir() == load_settings().data_dir


async def test_another_url_never_gets_the_local_key(server, stranger, tmp_path, monkeypatch):
    monkeypatch.setenv("GREENROOM_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("GREENROOM_URL", await stranger.listen())
    assert await refusal() == "api_key_required"
    assert stranger.received == b""
    monkeypatch.setenv("GREENROOM_API_KEY", "its-own")
    assert await refusal() == "unexpected_response"
    assert b"Bearer its-own" in stranger.received


async def test_whatever_takes_a_stopped_servers_port_does_not_get_the_key(serve, stranger, tmp_path):
    async with AsyncClient(data_dir=tmp_path / "data", patience=0.2) as client:
        async with serve() as server:
            await client.identity()
        await stranger.listen(int(server.url.rpartition(":")[2]))
        with pytest.raises(GreenroomError) as raised:
            await client.identity()
    assert (raised.value.code, stranger.received) == ("server_not_running", b"")


async def test_no_server_is_reported_without_waiting(tmp_path):
    outages = []
    assert await refusal(data_dir=tmp_path, on_outage=outages.append) == "server_not_running"
    assert outages == []


@pytest.mark.parametrize(
    "url, key", [("localhost:7466", "k"), ("http://x:99999", "k"), ("http://x", "k\u200b")]
)
async def test_a_mistyped_url_or_key_is_named(url, key):
    assert await refusal(url, key) == "invalid_config"
