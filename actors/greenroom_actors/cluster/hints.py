"""Wake-ups between nodes: batched, outside every append, and made of ids alone."""

from collections.abc import Callable
from itertools import islice
from typing import Literal, NoReturn, cast

import trio

from greenroom_storage.errors import Unavailable
from greenroom_storage.link import Link

from ..diagnostics import logger
from ..supervision.signals import Signal

Kind = Literal[
    "events",  # a Session has new ones
    "summary",  # a Session would be listed differently
    "letter",  # a node has a new one
    "verdict",  # a letter has been answered
    "access",  # a credential or a grant has changed
    "nodes",  # one has come or gone
    "missed",  # hints may have been lost: look at everything
]

PER_PAYLOAD = 128  # of at most 50 bytes each, where PostgreSQL takes 8,000
PROBE_INTERVAL = 1.0


class Hints:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._unsent: set[tuple[Kind, str]] = set()
        self._changed = Signal()
        self._taken = Signal()
        self.handlers: dict[Kind, Callable[[str], None]] = {}
        self.listening = False
        self.wanted = False  # a node that is alone has nobody to tell

    def send(self, kind: Kind, subject: str = "") -> None:
        if self.wanted and self.listening:
            self._unsent.add((kind, subject))
            self._changed.notify()

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._link.listen(self._receive)
                self.listening = True
                # Nothing was sent or heard while we were away.
                self.handlers["missed"]("")
                self._unsent.add(("missed", ""))
                while True:
                    await self._flush()
                    with trio.move_on_after(PROBE_INTERVAL if self.wanted else float("inf")):
                        while not self._unsent:
                            await self._changed.wait()
            except Unavailable as error:
                if self.listening:
                    logger.warning("lost the hints of other nodes; polling", reason=error.message)
                self.listening = False
                self._taken.notify()
            await trio.sleep(PROBE_INTERVAL / 4)

    async def stop(self) -> None:
        while self.listening and self._unsent:
            await self._taken.wait()

    async def _flush(self) -> None:
        """With nothing to send, this still finds out whether the connection lives."""
        words = iter([f"{kind}:{subject}" for kind, subject in self._unsent])
        self._unsent.clear()
        self._taken.notify()
        payloads = []
        while some := " ".join(islice(words, PER_PAYLOAD)):
            payloads.append(f"{self._link.node_id} {some}")
        with trio.CancelScope(shield=True, relative_deadline=10 * PROBE_INTERVAL):
            await self._link.notify(payloads)

    def _receive(self, payload: str) -> None:
        sender, *words = payload.split(" ")
        try:
            for word in words if sender != self._link.node_id else ():
                kind, _, subject = word.partition(":")
                if handler := self.handlers.get(cast(Kind, kind)):
                    handler(subject)
        except Exception:  # outside any task, so it would end Trio itself
            logger.exception("cannot act on a hint")
