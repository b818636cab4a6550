"""A Session's earlier messages, for its agent. Read a page at a time, and only when asked for."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Literal

import msgspec

from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import TooLarge

from ..projection.pager import MAX_LIMIT, PageRequest, read_page


class Message(msgspec.Struct, frozen=True):
    """What the user or the agent said in one Turn, less reasoning."""

    role: Literal["user", "assistant"]
    text: str
    turn_id: str


Messages = tuple[list[Message], str | None]
ReadMessages = Callable[[bool, str | None], Awaitable[Messages]]


class History:
    """The messages before this Turn. `async for` gives the oldest first."""

    def __init__(self, read: ReadMessages) -> None:
        self._read = read

    def __aiter__(self) -> AsyncIterator[Message]:
        return _Pages(self._read, forward=True)

    def newest_first(self) -> AsyncIterator[Message]:
        return _Pages(self._read, forward=False)

    async def last(self, count: int) -> list[Message]:
        """The newest `count` messages, oldest first."""
        messages: list[Message] = []
        pages = self.newest_first()
        while len(messages) < count and (message := await anext(pages, None)):
            messages.append(message)
        return messages[::-1]


class _Pages:
    """Not a generator, so that an agent can leave the loop early with nothing to close."""

    def __init__(self, read: ReadMessages, *, forward: bool) -> None:
        self._read = read
        self._forward = forward
        self._unread: list[Message] = []  # the next one last
        self._cursor: str | None = ""

    def __aiter__(self) -> "_Pages":
        return self

    async def __anext__(self) -> Message:
        while not self._unread:
            if self._cursor is None:
                raise StopAsyncIteration
            messages, self._cursor = await self._read(self._forward, self._cursor)
            self._unread = messages[::-1] if self._forward else messages
        return self._unread.pop()


async def read_messages(
    tx: Transaction, session_id: str, before: int, forward: bool, cursor: str | None
) -> Messages:
    try:
        page = await read_page(tx, PageRequest(session_id, forward, MAX_LIMIT, cursor, settled=True))
    except TooLarge as error:
        notice = Message("assistant", "[This message is too large to repeat.]", error.details["turn_id"])
        return [notice] * (error.details["first_sequence"] < before), error.details["next_cursor"]
    messages = []
    for whole in page.items:
        item = whole.item
        separator = "\n" if item.role == "user" else "\n\n"
        text = separator.join(part.text for part in whole.parts if part.type != "reasoning")
        if text and item.first_sequence < before:
            messages.append(Message(item.role, text, item.turn_id))
    return messages, page.next_cursor
