"""A network that fails on request, and a node for tests that block."""

from contextlib import asynccontextmanager, contextmanager, suppress

import trio
from anyio.from_thread import start_blocking_portal

from greenroom import AsyncClient
from greenroom_actors import upkeep
from tests.support.api import eventually
from tests.support.servers import running_node


class Proxy:
    """Each entry of `budgets` cuts one connection after that many bytes from the server."""

    def __init__(self, url):
        self.url, self.port = url, None
        self.budgets, self.requests = [], []
        self.tamper = lambda data: data

    async def relay(self, client):
        async def up():
            async for data in client:
                self.requests.append(bytes(data))
                await server.send_all(data)
            nursery.cancel_scope.cancel()

        with suppress(ExceptionGroup, OSError):
            async with (
                await trio.open_tcp_stream("127.0.0.1", self.port) as server,
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon(up)
                async for data in server:
                    if self.budgets:
                        data, self.budgets[0] = data[: self.budgets[0]], self.budgets[0] - len(data)
                    cut = self.budgets and self.budgets[0] < 0 and self.budgets.pop(0)
                    await client.send_all(self.tamper(data))
                    if cut:
                        break
                nursery.cancel_scope.cancel()

    def sent(self, text):
        return b"".join(self.requests).count(text.encode())


@asynccontextmanager
async def proxied(folder, **options):
    """A node, and a client that reaches it through a Proxy."""
    async with trio.open_nursery() as nursery:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        proxy = Proxy(f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}")
        await nursery.start(trio.serve_listeners, proxy.relay, listeners)
        async with (
            running_node(folder, public_url=proxy.url) as server,
            AsyncClient(proxy.url, server.api.key, **options) as client,
        ):
            proxy.port = int(server.url.rpartition(":")[2])
            yield server, proxy, client
        nursery.cancel_scope.cancel()


@contextmanager
def node_in_thread(folder, **settings):
    """`server.call(function, *args)` runs a coroutine function beside the node."""
    with (
        start_blocking_portal("trio") as portal,
        portal.wrap_async_context_manager(running_node(folder, **settings)) as server,
    ):
        server.call = portal.call
        yield server


async def collect(stream):
    return [member async for member in stream]


async def until_turn_ends(stream):
    events = []
    async with stream:
        async for event in stream:
            events.append(event)
            if event.terminal:
                break
    return events


async def raise_floor(server, session_id):
    """To the end of the log, once the Session is idle."""

    async def raised():
        await upkeep.raise_replay_floors(server.database)
        found = await server.api.read(session_id)
        return "active_turn" not in found and found["replay_floor_sequence"] == found["last_event_id"]

    await eventually(raised)


def numbers(count):
    return "".join(f"{number}," for number in range(count))
