"""The load generator's HTTP/1.1 client. It does little, so that it leaves the cores to the server."""

import asyncio
import json
import re
import time
from bisect import bisect_left
from itertools import accumulate

from .deltas import now_us

_DELTA = re.compile(rb"~(\d+):(\d+)~")
_LONGEST_MARK = 24
PATIENCE = 300  # seconds, after which a server counts as stuck


class Connection(asyncio.Protocol):
    def __init__(self, port, headers):
        self._port, self._headers = port, headers
        self._buffer = bytearray()
        self.started, self.done, self.closed = None, None, False

    @classmethod
    async def open(cls, port, headers=None):
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(lambda: cls(port, headers or {}), "127.0.0.1", port))[1]

    def connection_made(self, transport):
        self._transport = transport

    def close(self):
        self._transport.abort()

    def connection_lost(self, error):
        self.closed = True
        for future in self.started, self.done:
            if future and not future.done():
                future.set_result(599)

    def send(self, method, path, body=None, headers=None, on_body=None):
        """`started` resolves with the status, and `done` at the body's end. If it is cut off, with 599."""
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        fields = {
            "Host": f"127.0.0.1:{self._port}",
            "Content-Type": "application/json",
            "Content-Length": len(data),
        }
        lines = "".join(
            f"{name}: {value}\r\n" for name, value in (fields | self._headers | (headers or {})).items()
        )
        loop = asyncio.get_running_loop()
        self.started, self.done = loop.create_future(), loop.create_future()
        self._on_body, self._left, self._chunked = on_body, 0, False
        self._transport.write(f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + data)

    async def request(self, method, path, body=None, headers=None):
        pieces = []
        self.send(method, path, body, headers, pieces.append)
        status = await self.done or await self.started
        assert status < 300, (status, path, b"".join(pieces)[:300])
        return b"".join(pieces)

    async def json(self, *arguments, **options):
        return json.loads(await self.request(*arguments, **options) or "null")

    def data_received(self, data):
        if not self._buffer and len(data) < self._left - 2:
            self._left -= len(data)
            self._on_body(data)
            return
        if self._chunked and not self._buffer and not self._left:  # one whole chunk, as most reads are
            size, _, rest = data.partition(b"\r\n")
            if len(rest) > 2 and len(rest) == int(size, 16) + 2:
                self._on_body(rest[:-2])
                return
        buffer = self._buffer
        buffer += data
        if not self.started.done():
            head, blank, _ = buffer.partition(b"\r\n\r\n")
            if not blank:
                return
            del buffer[: len(head) + 4]
            length = re.search(rb"(?i)content-length: *(\d+)", head)
            self._chunked, self._left = b"chunked" in head.lower(), int(length[1]) if length else 0
            self.started.set_result(int(head[9:12]))
        if self._chunked:
            self._read_chunks(buffer)
            return
        self._left -= len(buffer)
        self._on_body(bytes(buffer))
        buffer.clear()
        if self._left <= 0:
            self.done.set_result(None)

    def _read_chunks(self, buffer):
        body = bytearray()
        while buffer:
            if not self._left:  # it counts the line end after a chunk too
                if (end := buffer.find(b"\r\n")) < 0 or (buffer[0] == 48 and len(buffer) < 5):
                    break
                self._left = int(buffer[:end], 16) + 2
                del buffer[: end + 2]
                if self._left == 2:
                    buffer.clear()
                    self.done.set_result(None)
                    break
            taken = min(self._left, len(buffer))
            body += buffer[: min(taken, max(self._left - 2, 0))]
            del buffer[:taken]
            self._left -= taken
        self._on_body(body)


class Viewer:
    """While the clock runs, it only keeps what arrives and looks for the last delta, or for `until`."""

    def __init__(self, count=0, until=None):
        self.count = count
        self.complete = asyncio.Event()
        self._until = until or b":%d~" % (count - 1)
        self._pieces, self._times, self._tail = [], [], b""

    def feed(self, data):
        self._pieces.append(data)
        self._times.append(now_us())
        if self._until in data or self._until in self._tail + data[:_LONGEST_MARK]:
            self.completed_at = self._times[-1]
            self.complete.set()
        self._tail = (self._tail + data[-_LONGEST_MARK:])[-_LONGEST_MARK:]

    async def wait(self):
        await asyncio.wait_for(self.complete.wait(), PATIENCE)

    def lags(self):
        """In ms, of the deltas so far. Each must have come once, and in order."""
        ends, lags = list(accumulate(map(len, self._pieces))), []
        for found in _DELTA.finditer(b"".join(self._pieces)):
            assert int(found[2]) == len(lags), f"a gap or a repeat after {len(lags)} deltas"
            lags.append((self._times[bisect_left(ends, found.end())] - int(found[1])) / 1000)
        return lags


class Stopwatch:
    """Times a block. `busiest` is the largest share of a longer block that the load generator itself used."""

    busiest = 0.0

    def __enter__(self):
        self._began = time.perf_counter(), time.thread_time()
        return self

    def __exit__(self, *_):
        self.seconds = time.perf_counter() - self._began[0]
        self.ms = self.seconds * 1000
        if self.ms > 20:
            Stopwatch.busiest = max(Stopwatch.busiest, (time.thread_time() - self._began[1]) / self.seconds)


async def timed(awaitable):
    """In ms."""
    with Stopwatch() as watch:
        await awaitable
    return watch.ms


def percentile(values, share):
    return sorted(values)[(len(values) * share - 1) // 100]
