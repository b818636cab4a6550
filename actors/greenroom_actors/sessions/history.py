"""A Session's earlier messages and memories, for its agent. Read a page at a time, when asked for."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Generic, Literal, TypeVar

import msgspec

from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import TooLarge
from greenroom_storage.queries import memories
from greenroom_storage.values import MAX_INTEGER

from ..projection.pager import MAX_LIMIT, PageRequest, read_page

T = TypeVar("T")


class Message(msgspec.Struct, frozen=True):
    """What the user or the agent said in one Turn, less reasoning."""

    role: Literal["user", "assistant"]
    text: str
    turn_id: str


class Memory(msgspec.Struct, frozen=True):
    """One value that the agent gave a checkpoint to remember."""

    value: Any
    turn_id: str


Page = tuple[list[T], str | None]
ReadPage = Callable[[bool, str | None], Awaitable[Page[T]]]


class History(Generic[T]):
    """`async for` gives the oldest first."""

    def __init__(self, read: ReadPage[T]) -> None:
        self._read = read

    def __aiter__(self) -> AsyncIterator[T]:
        return _Pages(self._read, forward=True)

    def newest_first(self) -> AsyncIterator[T]:
        return _Pages(self._read, forward=False)

    async def last(self, count: int) -> list[T]:
        """The newest `count`, oldest first."""
        members: list[T] = []
        pages = self.newest_first()
        while len(members) < count and (member := await anext(pages, None)):
            members.append(member)
        return members[::-1]


class _Pages(Generic[T]):
    """Not a generator, so that an agent can leave the loop early with nothing to close."""

    def __init__(self, read: ReadPage[T], *, forward: bool) -> None:
        self._read = read
        self._forward = forward
        self._unread: list[T] = []  # the next one last
        self._cursor: str | None = ""

    def __aiter__(self) -> "_Pages[T]":
        return self

    async def __anext__(self) -> T:
        while not self._unread:
            if self._cursor is None:
                raise StopAsyncIteration
            members, self._cursor = await self._read(self._forward, self._cursor)
            self._unread = members[::-1] if self._forward else members
        return self._unread.pop()


async def read_messages(
    tx: Transaction, session_id: str, before: int, forward: bool, cursor: str | None
) -> Page[Message]:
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


async def read_memories(tx: Transaction, session_id: str, forward: bool, cursor: str | None) -> Page[Memory]:
    found = await memories.page(
        tx, session_id, int(cursor or (0 if forward else MAX_INTEGER)), forward=forward
    )
    members = [Memory(msgspec.json.decode(memory.body), memory.turn_id) for memory in found]
    return members if forward else members[::-1], str(found[-1].number) if found else None
