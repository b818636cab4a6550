"""A bounded queue of requests to one actor. It outlives the actor's crashes."""

from collections import deque
from typing import Generic, TypeVar

import trio

from greenroom_storage.errors import Busy

from .signals import Signal

M = TypeVar("M")


class Letter(Generic[M]):
    def __init__(self, message: M) -> None:
        self.message = message
        self._error: Exception | None = None
        self._answered = trio.Event()

    def answer(self, error: Exception | None = None) -> None:
        """Only the first answer counts."""
        if not self._answered.is_set():
            self._error = error
            self._answered.set()

    async def wait_answer(self) -> None:
        """Cancelling this does not withdraw the letter."""
        await self._answered.wait()
        if self._error is not None:
            raise self._error


class Mailbox(Generic[M]):
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._letters: deque[Letter[M]] = deque()
        self._changed = Signal()
        self.closed = False

    def __len__(self) -> int:
        return len(self._letters)

    def post(self, message: M) -> Letter[M]:
        """Refuses rather than waits when full, so that overload shows at the caller."""
        if len(self._letters) >= self._capacity:
            raise Busy("session_busy", "Too many commands are waiting for this Session. Try again shortly.")
        letter = Letter(message)
        self._letters.append(letter)
        self._changed.notify()
        return letter

    async def receive(self) -> Letter[M] | None:
        """The next letter, or None once the mailbox is closed and empty."""
        while not self._letters and not self.closed:
            await self._changed.wait()
        return self._letters.popleft() if self._letters else None

    def close(self) -> None:
        self.closed = True
        self._changed.notify()

    def refuse_all(self, error: Exception) -> None:
        while self._letters:
            self._letters.popleft().answer(error)
