"""Reads cost a fixed number of statements, and each reads an index range that history does not widen."""

import itertools
import re
import uuid

import pytest
from msgspec.structs import replace

from greenroom_storage.database import save
from greenroom_storage.queries import events, heads, items
from greenroom_storage.records.events import Deltas
from greenroom_storage.records.items import Chunk, Milestone
from greenroom_storage.schema.heads import HEADS
from greenroom_storage.schema.items import ITEMS
from greenroom_storage.schema.sessions import SESSIONS, TURNS
from tests.support import api as paths
from tests.support.api import ok
from tests.support.ledger import ledger

from .support import conversation, execute, quiet

LARGE = {"sessions", "heads", "turns", "events", "items", "chunks", "milestones"}


async def first_row(server, table, session):
    column = "id" if table is SESSIONS else "session_id"
    return table.first(await execute(server, f"{table.select} WHERE {column} = $1", session))


def turn_rows(session, sequence, turn, item):
    """A Turn of one event and one Item."""
    id = f"turn_{session}_{sequence}"
    return [
        events.to_row(session, [Deltas(sequence, 0, "output_text", id, sequence, ["text"])]),
        replace(turn, session_id=session, id=id, accepted_sequence=sequence),
        replace(item, session_id=session, id=id, turn_id=id, first_sequence=sequence, parts=None),
        Chunk(session, id, sequence, sequence, sequence, "output_text", 4, "text"),
        Milestone(session, id, "turn.started", sequence, 0, b"{}"),
    ]


async def add_sessions(server, model, count, **changes):
    """Older copies of a Session, with one Turn each. Most Sessions are short, and planners know it."""
    session, head, turn, item = [await first_row(server, t, model) for t in (SESSIONS, HEADS, TURNS, ITEMS)]
    records = []
    for age in range(1, count + 1):
        id = str(uuid.uuid4())
        own = {"id": id, "created_at": session.created_at - age, "latest_turn_id": f"turn_{id}_1"}
        records += [
            replace(session, **own, **changes),
            replace(head, session_id=id),
            *turn_rows(id, 1, turn, item),
        ]
    await server.database.write(save, records)


async def add_history(server, session, count):
    head, turn, item = [await first_row(server, table, session) for table in (HEADS, TURNS, ITEMS)]
    last = head.last_sequence + count
    records = [
        row for n in range(head.last_sequence + 1, last + 1) for row in turn_rows(session, n, turn, item)
    ]
    await server.database.write(save, records)
    await server.database.write(heads.move, [replace(head, last_sequence=last, covered_sequence=last)])


@pytest.mark.parametrize("workspace", [None, "app"])
async def test_a_list_takes_two_statements_at_any_page_size(mock_clock, server, monkeypatch, workspace):
    """Authentication adds one for each credential and recheck window, and is remembered meanwhile."""
    member = await server.actor("member", role="operator")
    await add_sessions(server, await conversation(member, 1, workspace=workspace), 120)
    await server.api.read(paths.SESSIONS)  # the grant made the node forget the administrator's key

    for (api, budget), limit in itertools.product([(member, 2), (server.api, 1)], [1, 20, 100]):
        for request in (
            api.get(paths.SESSIONS, params={"limit": limit}),
            api.shell("sessions/query", limit=limit),
        ):
            with ledger(monkeypatch) as statements:
                page = ok(await request)["data"]
            assert (len(page), len(statements)) == (limit, budget)
            assert all("latest_turn" in shown or "activeTurn" in shown for shown in page)
            assert not re.search(
                r"\b(events|items|chunks|resources)\b", str(statements)
            )  # so no prompt is read

    mock_clock.jump(5)
    with ledger(monkeypatch) as statements:
        await member.read(paths.SESSIONS)
        await member.read(page[0]["sessionId"])
    assert ["FROM credentials" in sql for sql, _ in statements] == [True, False, False, False]


async def test_a_transcript_takes_the_same_statements_at_any_page_size(mock_clock, server, monkeypatch):
    session = await conversation(server.api, 1)
    await add_history(server, session, 120)
    for limit in (1, 20, 100):
        with ledger(monkeypatch) as statements:
            assert len((await server.api.read(f"{session}/transcript", limit=limit))["items"]) == limit
        assert len(statements) == 4  # the Session with its head, Items, control events, text
        with ledger(monkeypatch) as statements:
            assert len((await server.api.read(f"{session}/transcript", limit=limit))["items"]) == limit
        assert len(statements) == 1  # nothing has changed


async def reads_of(server, member, session, monkeypatch):
    """The statements behind each kind of read."""
    last, found = (await member.read(session))["last_event_id"], {}
    guest = await server.client(
        ok(await member.post("/v1/auth/tokens", json={"session_id": session}))["secret"]
    )
    for api in guest, member, server.api:  # so that their credentials are remembered
        await api.read(session)
    for name, api, path, params in [
        ("list", member, paths.SESSIONS, {}),
        ("tenant's list", server.api, paths.SESSIONS, {}),
        ("token's list", guest, paths.SESSIONS, {}),
        ("unarchived", member, paths.SESSIONS, {"archive_state": "unarchived"}),
        ("turns", member, f"{session}/turns", {}),
        ("transcript", member, f"{session}/transcript", {}),
        ("export", member, f"{session}/export", {}),
        ("items", member, f"{session}/items", {"after": last // 2}),
        *[(f"events {n}", member, f"{session}/events", {"after": n * (last - 20) // 2}) for n in range(3)],
    ]:
        with ledger(monkeypatch) as found[name]:
            page = await api.read(path, limit=5, **params)
            if (cursor := page.get("next_cursor", page.get("older_cursor"))) and "events" not in name:
                await api.read(path, limit=5, cursor=cursor, **params)
    with ledger(monkeypatch) as found["start-up"]:
        await server.core.registry.recover()
    with ledger(monkeypatch) as found["projection"]:
        await server.database.read(items.to_change, session, ["item_1", "item_2"], ["turn_1"])
    return found


async def measure_sqlite(tx, sql, args):
    """Instructions run, and the large tables that the plan scans whole."""
    steps = itertools.count()
    tx._connection.set_progress_handler(lambda: next(steps) < 0, 1)
    await tx.fetch(sql, *args)
    tx._connection.set_progress_handler(None, 1)
    plan = [row[-1] for row in await tx.fetch(f"EXPLAIN QUERY PLAN {sql}", *args)]
    scans = [line for line in plan if line.startswith("SCAN") and "heads_unfinished" not in line]
    return next(steps), {line.split()[1] for line in scans} & {*LARGE, "h", "t"}


async def measure_postgres(tx, sql, args):
    """Rows and index entries read, under the dearer of the two kinds of plan; and scans as above."""
    read = (
        "SELECT SUM(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class"
        " WHERE relnamespace = CAST(current_schema() AS regnamespace)"
    )
    costs = []
    for mode in ("force_custom_plan", "force_generic_plan"):  # a prepared statement may get either
        await tx.fetch(f"SET LOCAL plan_cache_mode = {mode}")
        ((before,),) = await tx.fetch(read)
        await tx.fetch(sql, *args)
        costs.append(int((await tx.fetch(read))[0][0] - before))
    plan = str(await tx.fetch(f"EXPLAIN {sql}", *args))
    return max(costs), set(re.findall(r"Seq Scan on (\w+)", plan)) & LARGE


@pytest.mark.parametrize("analyzed", [False, True])
@pytest.mark.slow
async def test_ten_times_the_history_makes_no_read_dearer(
    mock_clock, server, database_url, monkeypatch, analyzed
):
    member = await server.actor("member", role="operator")
    private = await conversation(member, 1)
    session = await conversation(member, 1, workspace="app")
    on_postgres = database_url.startswith("postgres")

    async def grow_and_measure(count):
        await add_history(server, session, 3 * count)
        await add_sessions(server, session, count)
        await add_sessions(server, private, count)
        await add_sessions(server, private, count, creator="other", audience="actor:other")
        if on_postgres and analyzed:
            await execute(server, f"ANALYZE {', '.join(LARGE)}")
        await quiet(server)
        measure = measure_postgres if on_postgres else measure_sqlite
        return {
            (name, number): await server.database.snapshot(measure, sql, args)
            for name, statements in (await reads_of(server, member, session, monkeypatch)).items()
            for number, (sql, args) in enumerate(statements)
        }

    small, large = await grow_and_measure(150), await grow_and_measure(1350)
    assert small.keys() == large.keys() and sum(cost for cost, _ in large.values()) > 0
    dearer = {
        read: (small[read][0], cost) for read, (cost, _) in large.items() if cost > 1.3 * small[read][0] + 20
    }
    assert dearer == {}
    assert {read: scans for read, (_, scans) in large.items() if scans} == {}


async def test_bytes_written_double_when_a_message_doubles(serve, monkeypatch):
    async def drip(turn):
        for _ in range(int(turn.text)):
            await turn.say("x" * 1000)
            await turn._running._coverage.wait_for(turn._running.state.log.last_sequence)

    async with serve(agents={"drip": drip}) as server:
        written = []
        for pieces in (40, 80):
            session = await server.api.create("drip")
            with ledger(monkeypatch) as statements:
                await server.api.turn(session, str(pieces))
                await server.api.items(session)
            written.append(len(str([args for _, args in statements])))
    assert 1.8 < written[1] / written[0] < 2.2
