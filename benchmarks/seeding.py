"""Long histories, written straight into a stopped server's database as the server itself would."""

import uuid

import trio

from greenroom_actors.journal import owner
from greenroom_actors.projection.fold import fold
from greenroom_actors.projection.ids import input_item_id
from greenroom_storage.database import open_database, save
from greenroom_storage.queries import events
from greenroom_storage.records.events import Deltas, Event
from greenroom_storage.records.heads import Head
from greenroom_storage.records.sessions import Session, Turn, audience_of
from greenroom_storage.values import new_id, now_ms

ANSWER = "An answer of about the usual length. " * 10
SLICE = 5000


def session_records(session_id, turns, created_at):
    last, turn_id = 0, None
    for _ in range(turns):
        turn_id = new_id("turn")
        data = {
            "turnId": turn_id,
            "itemId": input_item_id(turn_id),
            "input": [{"type": "text", "text": "A question?"}],
        }
        entries = [
            Event(last + 1, created_at, "turn.accepted", turn_id, data),
            Event(last + 2, created_at, "turn.started", turn_id, {"turnId": turn_id}),
            Deltas(last + 3, created_at, "output_text", turn_id, last + 3, [ANSWER]),
            Event(last + 4, created_at, "turn.completed", turn_id, {}),
        ]
        yield events.to_row(session_id, entries)
        yield from fold(session_id, [], [], entries).records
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


def seed_rows(url, rows):
    """`rows` Sessions, of which the one returned has `rows` messages."""
    long_one, now = str(uuid.uuid4()), now_ms()

    def everything():
        yield from session_records(long_one, rows // 2, now - rows)
        for age in range(1, rows):
            yield from session_records(str(uuid.uuid4()), 1, now - age)

    async def write(database):
        records = everything()
        while some := [record for _, record in zip(range(SLICE), records, strict=False)]:
            await database.write(save, some)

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
