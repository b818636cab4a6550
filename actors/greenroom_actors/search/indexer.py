"""Moves settled messages into the index, behind everything else that the node does.

The backlog is a table and adding a passage twice changes nothing, so any node finishes what another began.
The work runs on Trio's thread in short steps: in a thread it would hold the GIL for longer.
"""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import msgspec
import trio

from greenroom_storage.committer import Committer
from greenroom_storage.database import Database
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict, GreenroomError
from greenroom_storage.queries import heads, indexing, resources
from greenroom_storage.queries.indexing import Draft, Job
from greenroom_storage.records.items import Item, Part
from greenroom_storage.records.search import Passage
from greenroom_storage.records.sessions import Session, Turn
from greenroom_storage.values import MAX_INTEGER

from ..diagnostics import logger
from ..projection.bodies import INLINE_LIMIT, decode_parts
from . import passages
from .terms import scope_term, word_terms
from .words import composed, tokens

# Two lanes, so that a huge message holds up no ordinary one.
SMALL, LARGE = (0, INLINE_LIMIT), (INLINE_LIMIT + 1, MAX_INTEGER)
MESSAGES_PER_READ = 64
GATHER = 0.2  # after a Turn's end, so that many share a write
IDLE_POLL = 15.0  # for what a lost node left
BUSY_FOR = 0.1  # after the committer's last commit
REST_WHEN_BUSY = 24  # times as long as the work took
MAX_REST = 0.25

Rest = Callable[[], Awaitable[None]]


class Indexer:
    def __init__(self, database: Database, committer: Committer) -> None:
        self._database = database
        self._committer = committer
        self._woken = trio.Event()
        self._only_large_left = trio.Event()

    def notice(self, session: Session, turn: Turn | None) -> None:
        if turn is None or turn.finished:
            self._woken.set()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_up_with_small)
            nursery.start_soon(self._keep_up_with_large)

    async def hurry(self, session_id: str) -> None:
        """Index a Session's newest messages now, for someone who waits."""
        await self._work(SMALL, trio.lowlevel.checkpoint, session_id)

    async def drain(self) -> None:
        """Index all that is waiting, without rest."""
        for lane in SMALL, LARGE:
            while await self._work(lane, trio.lowlevel.checkpoint):
                pass

    async def _keep_up_with_small(self) -> NoReturn:
        # The backlog follows a Turn's end by one commit, or by many for a fork, so it looks again and again.
        patience = GATHER
        while True:
            self._woken = trio.Event()
            await trio.sleep(GATHER)
            if await self._work_off(SMALL):
                patience = GATHER
            self._only_large_left.set()
            with trio.move_on_after(patience):
                await self._woken.wait()
            patience = GATHER if self._woken.is_set() else min(4 * patience, IDLE_POLL)

    async def _keep_up_with_large(self) -> NoReturn:
        while True:
            await self._only_large_left.wait()
            self._only_large_left = trio.Event()
            await self._work_off(LARGE)

    async def _work_off(self, lane: tuple[int, int]) -> bool:
        """Whether there was anything to do."""
        pace, worked = _Pace(self._committer), False
        try:
            while await self._work(lane, pace.rest):
                worked = True
        except GreenroomError as error:
            logger.info("indexing put off", code=error.code, reason=error.message)
        return worked

    async def _work(self, lane: tuple[int, int], rest: Rest, session_id: str | None = None) -> bool:
        jobs = await self._database.read(indexing.jobs, lane, MESSAGES_PER_READ, session_id)
        batch = _Batch(self._database, rest)
        for job in sorted(jobs, key=lambda job: job.item.first_sequence if job.item else 0):
            try:
                await batch.add(job)
            except msgspec.DecodeError:  # a rebuild repairs it, and asks again
                logger.warning("damaged message not indexed", session=job.entry.session_id)
                await batch.add(msgspec.structs.replace(job, item=None))
        await batch.write()
        return bool(jobs)


class _Pace:
    """While Sessions commit, indexing takes a twenty-fifth of the time. Otherwise it takes half."""

    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._commits = committer.commits
        self._busy_until = (now := trio.current_time()) + BUSY_FOR
        self._since = now

    async def rest(self) -> None:
        now = trio.current_time()
        if self._commits != self._committer.commits:
            self._commits, self._busy_until = self._committer.commits, now + BUSY_FOR
        if (worked := now - self._since) < 0.001:  # a sleep is never shorter
            return
        await trio.sleep(min(worked * (REST_WHEN_BUSY if now < self._busy_until else 1), MAX_REST))
        self._since = trio.current_time()


class _Batch:
    """Gathers about a passage's worth of text for each write."""

    def __init__(self, database: Database, rest: Rest) -> None:
        self._database = database
        self._rest = rest
        self._drafts: list[Draft] = []
        self._finished: list[str] = []

    async def add(self, job: Job) -> None:
        if item := job.item:
            cutter, number, place = passages.Cutter(), 0, 0
            while place < MAX_INTEGER:
                if item.parts is None:
                    text, place = await self._database.snapshot(_read_on, job, item, place)
                else:
                    text, place = _said(decode_parts(item.parts)), MAX_INTEGER
                cutter.add(text)
                while passage := cutter.cut():
                    await self._draft(job, item, number, passage)
                    number += 1
                    if job.entry.id not in await self.write():  # another node was faster, or collection
                        return
            if cutter.rest():
                await self._draft(job, item, number, cutter.rest())
        self._finished.append(job.entry.id)
        if sum(len(draft.passage.text) for draft in self._drafts) >= passages.SIZE // 2:
            await self.write()

    async def write(self) -> set[str]:
        drafts, finished, self._drafts, self._finished = self._drafts, self._finished, [], []
        present = await self._database.write(indexing.add, drafts, finished) if drafts or finished else set()
        await self._rest()
        return present

    async def _draft(self, job: Job, item: Item, number: int, text: str) -> None:
        text = composed(text)
        terms = {scope_term(job.tenant, scope) for scope in (job.audience, item.session_id)}
        for some in tokens(text):
            terms.update(word_terms(job.tenant, some))
            await self._rest()
        passage = Passage(
            id=passages.most_passages(item.size) - 1 - number,
            floor=0,
            session_id=item.session_id,
            item_id=item.id,
            number=number,
            turn_id=item.turn_id,
            role=item.role,
            sequence=item.first_sequence,
            created_at=item.created_at,
            text=text,
            terms=" ".join(terms),
        )
        self._drafts.append(Draft(job.entry.id, passage))


def _said(parts: list[Part]) -> str:
    return "\n\n".join(part.text for part in parts if part.type != "reasoning")


async def _read_on(tx: Transaction, job: Job, item: Item, place: int) -> tuple[str, int]:
    """More of a message that is not in its row, and the place reached: `MAX_INTEGER` at its end."""
    if (await heads.get(tx, item.session_id)).projection_version != job.projection_version:
        raise Conflict("message_projection_changed", "The message is being rebuilt.")
    if item.resource_id:
        found = await resources.by_ids(tx, item.session_id, [item.resource_id])
        return "".join(_said(decode_parts(resource.body)) for resource in found.values()), MAX_INTEGER
    if (chunk := await indexing.next_chunk(tx, item, place)) is None:
        return "", MAX_INTEGER
    gap = "\n\n" * (place > 0 and chunk.first_sequence == chunk.part_sequence)
    return "" if chunk.part_type == "reasoning" else gap + chunk.text, chunk.first_sequence
