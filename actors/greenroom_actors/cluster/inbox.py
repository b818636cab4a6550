"""Commands for other nodes, and their verdicts, through a table."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn

import msgspec
import trio

from greenroom_storage import errors
from greenroom_storage.database import Database
from greenroom_storage.errors import GreenroomError, Unavailable
from greenroom_storage.queries import cluster
from greenroom_storage.queries.heads import session_moved
from greenroom_storage.records.cluster import Letter
from greenroom_storage.records.sessions import Session
from greenroom_storage.values import new_id

from ..diagnostics import logger
from ..sessions.commands import Command
from ..sessions.log import session_restarting
from ..sessions.registry import SHUTTING_DOWN
from .hints import Hints
from .membership import Membership

PATIENCE = 5.0
MAX_IN_HAND = 256


class Errand(msgspec.Struct, frozen=True):
    session_id: str
    command: Command
    draft: Session | None


class _Refusal(msgspec.Struct, frozen=True):
    kind: str
    code: str
    message: str
    details: dict[str, Any]


class Inbox:
    def __init__(
        self,
        database: Database,
        membership: Membership,
        hints: Hints,
        carry_out: Callable[[Errand], Awaitable[None]],
    ) -> None:
        self._database = database
        self._membership = membership
        self._hints = hints
        self._carry_out = carry_out
        self._awaited: dict[str, trio.Event] = {}
        self._in_hand: set[str] = set()
        self._arrived = trio.Event()

    async def send(self, recipient: str, errand: Errand) -> None:
        """Return or raise as the recipient does. After an `Unavailable` the outcome is unknown."""
        letter_id, database, membership = new_id("letter"), self._database, self._membership
        deadline = trio.current_time() + PATIENCE
        try:
            self._awaited[letter_id] = trio.Event()
            body = msgspec.msgpack.encode(errand)
            # It outlives our patience, so that it is ours to delete.
            await database.write(cluster.post, letter_id, recipient, int(2000 * PATIENCE), body)
            self._hints.send("letter", recipient)
            verdict, give_up = None, False
            while verdict is None and not give_up:
                with trio.move_on_after(membership.tick / 2):
                    await self._awaited[letter_id].wait()
                self._awaited[letter_id] = trio.Event()
                give_up = recipient not in membership.peers or trio.current_time() > deadline
                verdict = await database.write(cluster.collect, letter_id, give_up=give_up)
        finally:
            del self._awaited[letter_id]
        if verdict is None:
            if recipient not in membership.peers:
                raise session_moved()
            raise Unavailable(
                "node_unavailable", "The node that owns this Session did not answer. Send the request again."
            )
        if refusal := msgspec.msgpack.decode(verdict, type=_Refusal | None):
            raise getattr(errors, refusal.kind, Unavailable)(refusal.code, refusal.message, **refusal.details)

    def notice_verdict(self, letter_id: str) -> None:
        if letter_id in self._awaited:
            self._awaited[letter_id].set()

    def notice_letter(self, recipient: str) -> None:
        if recipient == self._membership.node_id:
            self._arrived.set()

    async def run(self) -> NoReturn:
        membership = self._membership
        async with trio.open_nursery() as nursery:
            while True:
                with trio.move_on_after(membership.tick):
                    await self._arrived.wait()
                hinted, self._arrived = self._arrived.is_set(), trio.Event()
                if hinted or membership.peers:
                    with suppress(GreenroomError):
                        for letter in await self._database.read(
                            cluster.unanswered,
                            membership.node_id,
                            [*self._in_hand],
                            MAX_IN_HAND - len(self._in_hand),
                        ):
                            self._in_hand.add(letter.id)
                            nursery.start_soon(self._answer, letter)
        raise AssertionError("unreachable")

    async def sweep(self) -> None:
        """A sender that died or lost its connection leaves its letter, which may hold a prompt."""
        await self._database.write(cluster.drop_expired)

    async def _answer(self, letter: Letter) -> None:
        refusal = None
        try:
            await self._carry_out(msgspec.msgpack.decode(letter.body, type=Errand))
        except Exception as raised:
            if not isinstance(raised, GreenroomError):
                logger.exception("cannot carry out another node's command")
            error = raised if isinstance(raised, GreenroomError) else session_restarting()
            if error.code == SHUTTING_DOWN:
                return  # the sender sees us leave, and tries the next owner
            refusal = _Refusal(type(error).__name__, error.code, error.message, error.details)
        with suppress(GreenroomError):  # it is then read again, and found to be a replay
            await self._database.write(cluster.answer, letter.id, msgspec.msgpack.encode(refusal))
        self._hints.send("verdict", letter.id)
        if len(self._in_hand) == MAX_IN_HAND:
            self._arrived.set()
        self._in_hand.remove(letter.id)
