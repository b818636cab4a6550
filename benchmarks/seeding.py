"""Long histories, written straight into a stopped server's database as the server itself would."""

import uuid

import trio

from greenroom_actors.journal import owner
from greenroom_actors.projection.fold import fold
from greenroom_actors.projection.ids import input_item_id
from greenroom_actors.search.backlog import settled_messages
from greenroom_actors.search.indexer import Indexer
from greenroom_storage.committer import Committer
from greenroom_storage.database import open_database, save
from greenroom_storage.queries import events
from greenroom_storage.records.events import Deltas, Event
from greenroom_storage.records.heads import Head
from greenroom_storage.records.sessions import Session, Turn, audience_of
from greenroom_storage.values import new_id, now_ms

from .deltas import FILLERS

COMMON_WORD, RARE_WORD = "answer", "zeppelin"  # in every answer of a Session, and in 20 of them
SLICE = 5000


def session_records(session_id, turns, created_at, indexed=False):
    last, turn_id = 0, None
    for number in range(turns):
        answer = FILLERS["answer"] + RARE_WORD * (indexed and number % max(turns // 20, 1) == 0)
        created_at += 1
        turn_id = new_id("turn")
        data = {
            "turnId": turn_id,
            "itemId": input_item_id(turn_id),
            "input": [{"type": "text", "text": "A question?"}],
        }
        entries = [
            Event(last + 1, created_at, "turn.accepted", turn_id, data),
            Event(last + 2, created_at, "turn.started", turn_id, {"turnId": turn_id}),
            Deltas(last + 3, created_at, "output_text", turn_id, last + 3, [answer]),
            Event(last + 4, created_at, "turn.completed", turn_id, {}),
        ]
        yield events.to_row(session_id, entries)
        yield from fold(session_id, [], [], entries).records
        if indexed:
            yield from settled_messages(Head(session_id, 1), entries)
        yield Turn(session_id, turn_id, "admin", "completed", last + 1, created_at, created_at)
        last += 4
    audience = audience_of("app", "admin")
    yield Head(session_id, 1, last, last)
    yield Session(
        session_id, "default", "admin", audience, "bench", "yolo", created_at, created_at,
        workspace_id="app", latest_turn_id=turn_id,
    )  # fmt: skip


def _with_database(url, work):
    async def run():
        async with open_database(url) as database:
            await work(database)
            if url.startswith("postgres"):  # autovacuum would have, over such a history
                await database.read(lambda tx: tx.fetch("ANALYZE"))

    trio.run(run)


def seed_rows(url, sessions, messages):
    """Of the Sessions, the one returned has the `messages`, all in the search index. The rest have two."""
    long_one, now = str(uuid.uuid4()), now_ms()

    def everything():
        yield from session_records(long_one, messages // 2, now - sessions - messages, indexed=True)
        for age in range(1, sessions):
            yield from session_records(str(uuid.uuid4()), 1, now - age)

    async def write(database):
        records = everything()
        while some := [record for _, record in zip(range(SLICE), records, strict=False)]:
            await database.write(save, some)
        async with trio.open_nursery() as nursery:
            nursery.start_soon((committer := Committer(database)).run)
            await Indexer(database, committer).drain()
            nursery.cancel_scope.cancel()

    _with_database(url, write)
    return long_one


def deepen_journal(url, writer, revisions):
    async def append_some(tx, count):
        for _ in range(count):
            await owner.append(tx, writer, "step", new_id("command"), [("note", {})])

    async def write(database):
        for done in range(0, revisions, SLICE):
            await database.write(lambda tx: tx.fetch("UPDATE journal_heads SET lease_until = {now} + 300000"))
            await database.write(append_some, min(SLICE, revisions - done))

    _with_database(url, write)
