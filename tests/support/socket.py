"""The WebShell's WebSocket, with no help from Greenroom's own client."""

import itertools
import json
import math
from collections import defaultdict
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import trio
from trio_websocket import ConnectionClosed, wrap_client_stream

from .api import ENDINGS, SHELL


class Socket:
    """Reads only when asked to. `messages` keeps all that was read, and `events` each Session's."""

    def __init__(self, connection):
        self.connection = connection
        self.messages = []
        self.events = defaultdict(list)
        self._unclaimed = []
        self._ids = itertools.count(1)

    async def send(self, type, **fields):
        await self.connection.send_message(json.dumps({"type": type, **fields}))

    async def _read(self):
        message = json.loads(await self.connection.get_message())
        self.messages.append(message)
        if message["type"] == "events":
            self.events[message["sessionId"]] += message["events"]
        else:
            self._unclaimed.append(message)

    async def take(self, *types, **fields):
        """The first message not taken yet that has one of these types and these fields."""
        index = 0
        while True:
            while index == len(self._unclaimed):
                await self._read()
            message = self._unclaimed[index]
            if message["type"] in types and fields.items() <= message.items():
                return self._unclaimed.pop(index)
            index += 1

    async def ask(self, type, **fields):
        """The `response` or the `error` that answers this message."""
        await self.send(type, id=(id := next(self._ids)), **fields)
        return await self.take("response", "error", id=id)

    async def call(self, method, **params):
        answer = await self.ask("request", method=method, params=params)
        assert answer["type"] == "response", answer
        return answer["result"]

    async def subscribe(self, session, after=0):
        answer = await self.ask("subscribe", sessionId=session, afterSequence=after)
        assert answer["type"] == "response", answer

    async def until(self, session, *types):
        """Read until the Session's latest event has one of these types, by default a Turn's end."""
        events = self.events[session]
        while not events or events[-1]["type"] not in (types or ENDINGS):
            await self._read()
        return events

    async def until_closed(self):
        """Returns the close code."""
        try:
            while True:
                await self._read()
        except ConnectionClosed as closed:
            return closed.reason.code


def refused(answer):
    """(status, code) of an `error` message."""
    assert answer["type"] == "error" and answer["error"]["message"], answer
    return answer["status"], answer["error"]["code"]


@asynccontextmanager
async def open_socket(url, token=None, headers=None):
    """With a `token` it signs in as a browser does, and waits for `ready`. It has no timeouts."""
    address = urlsplit(url)
    stream = await trio.open_tcp_stream(address.hostname, address.port)
    try:
        async with stream, trio.open_nursery() as nursery:
            connection = await wrap_client_stream(
                nursery,
                stream,
                address.netloc,
                f"{address.path}{SHELL}/ws",
                extra_headers=[(name.encode(), value.encode()) for name, value in (headers or {}).items()],
                max_message_size=math.inf,
            )
            socket = Socket(connection)
            if token:
                await socket.send("auth", token=token)
                await socket.take("ready")
            yield socket
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from None
