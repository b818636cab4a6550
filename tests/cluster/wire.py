"""A TCP relay between a node and its database, which a test can cut."""

import threading
from contextlib import contextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

import trio


class Wire:
    def __init__(self, database_url):
        self._target = urlsplit(database_url)
        self._connections = set()
        self.down = False
        self.silent = False  # connections stay open, and nothing gets through
        self.cut_at = None  # bytes that a node sends
        self.delivers = False  # whether those bytes still arrive
        self.cuts = 0

    def cut(self):
        """Drop every open connection. Call it from any other thread."""
        self._token.run_sync_soon(lambda: [scope.cancel() for scope in self._connections])

    async def _serve(self, ready):
        self._token = trio.lowlevel.current_trio_token()
        (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
        netloc = f"{self._target.username}@127.0.0.1:{listener.socket.getsockname()[1]}"
        self.url = self._target._replace(netloc=netloc).geturl()
        with trio.CancelScope() as self._scope:
            ready.set()
            await trio.serve_listeners(self._relay, [listener])

    async def _relay(self, node):
        if self.down:
            return
        with suppress(OSError):
            async with await trio.open_tcp_stream("127.0.0.1", self._target.port) as database:
                async with trio.open_nursery() as nursery:
                    self._connections.add(scope := nursery.cancel_scope)
                    nursery.start_soon(partial(self._pump, node, database, scope, watch=True))
                    nursery.start_soon(partial(self._pump, database, node, scope, watch=False))
                self._connections.discard(scope)

    async def _pump(self, source, sink, scope, watch):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in source:
                if self.silent:
                    await trio.sleep_forever()
                if watch and self.cut_at and self.cut_at in data:
                    self.cut_at, self.cuts = None, self.cuts + 1
                    await source.aclose()  # first, so that no answer gets back
                    if self.delivers:
                        await sink.send_all(data)
                        await trio.sleep_forever()
                    break
                await sink.send_all(data)
        scope.cancel()


@contextmanager
def open_wire(database_url):
    """It has a thread of its own, so it relays while the test blocks."""
    wire, ready = Wire(database_url), threading.Event()
    thread = threading.Thread(target=trio.run, args=(wire._serve, ready))
    thread.start()
    ready.wait()
    try:
        yield wire
    finally:
        wire._token.run_sync_soon(wire._scope.cancel)
        thread.join()
