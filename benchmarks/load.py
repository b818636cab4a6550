"""The load generator's HTTP/1.1 client. It does little, so that it leaves the cores to the server."""

import asyncio
import json
import re
import statistics

from .deltas import now_us

_DELTA = re.compile(rb"~(\d+):(\d+)~")
_LONGEST_DELTA = 40


class Connection(asyncio.Protocol):
    def __init__(self, port, headers):
        self._port, self._headers = port, headers
        self._buffer = bytearray()

    @classmethod
    async def open(cls, port, headers=None):
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(lambda: cls(port, headers or {}), "127.0.0.1", port))[1]

    def connection_made(self, transport):
        self._transport = transport

    def close(self):
        self._transport.abort()

    def send(self, method, path, body=None, headers=None, on_body=None):
        """`started` resolves with the status, and `done` at the body's end."""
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
        status = await self.started
        await self.done
        assert status < 300, (status, path, b"".join(pieces)[:300])
        return b"".join(pieces)

    async def json(self, *arguments, **options):
        return json.loads(await self.request(*arguments, **options) or "null")

    def data_received(self, data):
        if not self._buffer and len(data) < self._left - 2:
            self._left -= len(data)
            self._on_body(data)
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
        while buffer:
            if not self._left:  # it counts the line end after a chunk too
                if (end := buffer.find(b"\r\n")) < 0 or (buffer[0] == 48 and len(buffer) < 5):
                    return
                self._left = int(buffer[:end], 16) + 2
                del buffer[: end + 2]
                if self._left == 2:
                    buffer.clear()
                    self.done.set_result(None)
                    return
            taken = min(self._left, len(buffer))
            self._on_body(bytes(buffer[: min(taken, max(self._left - 2, 0))]))
            del buffer[:taken]
            self._left -= taken


class Viewer:
    """Checks that every delta arrives once and in order, and notes each one's lag if `timed`."""

    def __init__(self, count, timed=False):
        self.count, self.timed = count, timed
        self.seen, self.lags, self.first_at = 0, [], None
        self.complete = asyncio.get_running_loop().create_future()
        self._rest = b""

    def feed(self, data):
        data, now = self._rest + data, now_us()
        found = _DELTA.findall(data)
        self._rest = data[-_LONGEST_DELTA:]
        if found:
            self._rest = self._rest.rpartition(b"%b:%b~" % found[-1])[2]
            self.first_at = self.first_at or now
        if not found or self.complete.done():
            return
        if [int(number) for number, _ in found] != list(range(self.seen, self.seen + len(found))):
            self.complete.set_exception(AssertionError(f"a gap or a repeat after delta {self.seen}"))
            return
        self.seen += len(found)
        if self.timed:
            self.lags += [(now - int(due)) / 1000 for _, due in found]
        if self.seen == self.count:
            self.complete.set_result(now)


def percentile(values, share):
    return statistics.quantiles(values, n=100, method="inclusive")[share - 1]
