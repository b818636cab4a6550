"""The sockets that a node listens on, plain or with TLS."""

import errno
import ipaddress
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

import trio

from greenroom_storage.errors import SetupError

from .origins import authority
from .tls import Certificate, TlsListener

BACKLOG = 4096  # room for every client to reconnect at once


@dataclass(frozen=True)
class Listeners:
    all: list[trio.abc.Listener[Any]]
    url: str  # of the configured host and port
    local_url: str  # for clients on this machine
    exposed: bool  # to other machines


@asynccontextmanager
async def listening(host: str, port: int, tls: Certificate | None = None) -> AsyncIterator[Listeners]:
    """With `tls` there is a plain loopback port too, since a certificate seldom names 127.0.0.1."""
    with ExitStack() as stack:
        sockets = await _open(stack, host, port)
        exposed = not all(ipaddress.ip_address(s.socket.getsockname()[0]).is_loopback for s in sockets)
        if tls is None:
            url = _url("http", sockets[0])
            yield Listeners([*sockets], url, url, exposed)
        else:
            (local,) = await _open(stack, "127.0.0.1", 0)
            secured = [TlsListener(socket, tls) for socket in sockets]
            yield Listeners([*secured, local], _url("https", sockets[0]), _url("http", local), exposed)


async def _open(stack: ExitStack, host: str, port: int) -> list[trio.SocketListener]:
    try:
        listeners = await trio.open_tcp_listeners(port, host=host, backlog=BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(
                "port_in_use", f"Port {port} on {host} is in use. Stop what listens there, or pass --port."
            ) from None
        raise SetupError("cannot_listen", f"Cannot listen on {host} port {port}: {error}.") from None
    for listener in listeners:
        stack.callback(listener.socket.close)
    return listeners


def _url(scheme: str, listener: trio.SocketListener) -> str:
    address, port = listener.socket.getsockname()[:2]
    return f"{scheme}://{authority({'0.0.0.0': '127.0.0.1', '::': '::1'}.get(address, address), port)}"
