import json
import random

import pytest
import trio

from greenroom_storage.database import Database, save
from greenroom_storage.records.retention import Discard, Retirement
from greenroom_storage.values import now_ms
from tests.outputs.conftest import sql
from tests.support.agents import script
from tests.support.api import eventually, ok, refusal
from tests.support.ledger import ledger
from tests.support.servers import ServerProcess

from .support import (
    AT_ONCE,
    RETIREMENTS,
    SETTINGS,
    collector,
    delete,
    dump,
    files_under,
    marked_session,
    reaches,
    retirement,
    rows_of,
    settled,
    worker_on,
)

GONE, KEPT = "zebrafinchmark", "quaggamark"
TOMBSTONE = {"sessions", "heads", "turns", "operations", "journal_heads", "retirements"}


async def files_with(mark, folder):
    """In another process: closing a file here would drop the server's locks on it."""
    found = await trio.run_process(["grep", "-rlF", mark, folder], capture_stdout=True, check=False)
    return found.stdout.decode().split() + [str(path) for path in folder.rglob(f"*{mark}*")]


@pytest.mark.slow_on_postgres
async def test_nothing_that_a_deleted_session_said_is_left_anywhere(serve, tmp_path):
    async with serve(**AT_ONCE) as server:
        gone, kept = await marked_session(server, GONE), await marked_session(server, KEPT)
        before = await dump(server)
        holding = {name for name, rows in before.items() if GONE in repr(rows)}
        assert holding >= {"sessions", "turns", "events", "items", "resources", "journal", "passages"}
        assert holding >= {"queued_inputs", "memories", "publications", "snapshots", "journal_heads"}
        assert await files_with(GONE, tmp_path / "data")

        await delete(server.api, gone)
        await reaches(server, gone, "collected")
        await eventually(lambda: drained(server.api))  # its child too
        after = await dump(server)
        assert [name for name, rows in after.items() if GONE in repr(rows)] == []
        assert await files_with(GONE, tmp_path / "data") == []
        assert set(rows_of(after, gone)) == TOMBSTONE
        assert rows_of(after, kept) == rows_of(before, kept)
        own, whole = await sql(server, "SELECT size, captures FROM output_usage")
        assert own == whole
        assert (await server.core.inventory.check()).blockers == []


async def drained(api):
    return not (await api.read(RETIREMENTS))["data"]


async def test_a_child_goes_with_its_parent_unless_someone_went_on_in_it(serve):
    async with serve(**SETTINGS) as server:
        api, task = server.api, ["spawn", script(["say", "done"])]
        await api.turn(parent := await api.create("free"), script(task, task))
        (left,), (continued,) = await sql(server, "SELECT id FROM sessions WHERE parent_id = $1", parent)
        await api.turn(continued, script())
        fork = ok(await api.fork(parent))["id"]
        await delete(api, parent)
        await reaches(server, parent, "retired")
        assert {one["session_id"] for one in await api.pages(RETIREMENTS)} == {parent, left}
        await reaches(server, left, "retired")
        await collector(server).collect()
        assert await api.items(continued) and await api.items(fork)
        assert (await server.core.inventory.check()).blockers == []


class Killed(BaseException):
    pass


@pytest.mark.slow_on_postgres
async def test_a_collector_killed_after_any_step_leaves_the_next_one_able_to_finish(
    serve, tmp_path, monkeypatch
):
    async with serve(**SETTINGS) as server:
        gone, kept = await marked_session(server, GONE), await marked_session(server, KEPT)
        await delete(server.api, gone)
        await reaches(server, gone, "retired")
        await eventually(lambda: settled(server, gone))

        async def state():
            tables = await dump(server)
            files = files_under(tmp_path / "data/blobs") + files_under(tmp_path / "data/sessions")
            return [(rows_of(tables, id), [f for f in files if id in f.parts]) for id in (gone, kept)]

        def mortal(step):
            async def run(*args, **kwargs):
                result = await step(*args, **kwargs)
                if trio.lowlevel.current_task() is task and await state() != last:
                    raise Killed
                return result

            return run

        task, first, deaths = trio.lowlevel.current_task(), await state(), 0
        while (await retirement(server, gone))["stage"] != "collected":
            last = await state()
            assert last[1] == first[1]
            if "output_usage" not in last[0][0]:
                assert not (tmp_path / "data/blobs" / gone).exists(), "the quota came back before the space"
            with monkeypatch.context() as patch, pytest.raises(Killed):
                patch.setattr(Database, "write", mortal(Database.write))
                patch.setattr(trio.to_thread, "run_sync", mortal(trio.to_thread.run_sync))
                await collector(server).collect()
            deaths += 1
            if deaths % 10 == 0:
                assert (await server.core.inventory.check(gone)).blockers == []

        (rows, files), other = await state()
        assert (set(rows), files, other) == (TOMBSTONE, [], first[1]) and deaths > 15
        own, whole = await sql(server, "SELECT size, captures FROM output_usage")
        assert own == whole


@pytest.mark.soak
async def test_collection_ends_although_the_server_is_killed_again_and_again(tmp_path, database_url):
    with ServerProcess(tmp_path, database_url, "[retention]\ndeletion_grace = 0") as server:
        async with server.api() as api:
            sessions = [await api.create(title=GONE) for _ in range(30)]
            kept = await api.create()
            for session in sessions:
                await api.turn(session, f"{GONE} " * 20_000)
            await api.turn(kept, KEPT)
            items = await api.items(kept)
        for round in range(10):
            async with server.api() as api:
                for session in sessions[round::10]:
                    await delete(api, session)
            await trio.sleep(round * 0.01)  # so that the kills land on different steps
            server.kill()
            server.start()
        async with server.api() as api:
            await eventually(lambda: drained(api))
            assert await api.items(kept) == items
        assert await files_with(GONE, tmp_path / "data") == []


async def test_stage_two_fences_the_writer_and_frees_its_reservation_within_the_grace_period(serve):
    async with serve(**SETTINGS) as server:
        await server.api.turn(session := await server.api.create(), "hi")
        worker = await worker_on(server, session)
        producer = await worker.reserved(worker.turn)
        ok(await producer.publish(0, b"kept"))
        assert refusal(await server.api.get(f"{RETIREMENTS}/{session}")) == (404, "retirement_not_found")
        await delete(server.api, session)
        assert refusal(await server.api.submit(session, "more")) == (404, "session_not_found")

        shown = await reaches(server, session, "retired")
        assert (shown["blockers"], shown["grace_ends_at"] - shown["deleted_at"]) == (["grace_period"], 86400)
        assert await sql(server, "SELECT size, captures FROM output_usage") == [(4, 0), (4, 0)]
        # The journal's own mark holds, whatever a writer saw of the Session.
        await sql(server, "UPDATE sessions SET status = 'active'")
        for response in await worker.acquire(), await producer.publish(1, b"late"):
            assert refusal(response) == (409, "tool_output_session_retired")
        await server.core.retention.collect()
        assert await sql(server, "SELECT COUNT(*) FROM segments") == [(1,)]


async def test_a_blocked_recovery_keeps_the_bytes_until_the_administrator_lifts_that(serve):
    async with serve(**AT_ONCE) as server:
        await server.api.turn(session := await server.api.create("free"), script())
        worker = await worker_on(server, session)
        reason = {"recoveryStatus": "BLOCKED_EXECUTION", "recoveryDetailCode": "outcome_unknown"}
        answers = [ok(await worker.post("recovery:block", **worker.owner, **reason)) for _ in range(2)]
        assert answers == [reason | {"writerGeneration": 1, "replayed": again} for again in (False, True)]
        other = await worker.post("recovery:block", **worker.owner, **reason | {"recoveryDetailCode": "x"})
        assert refusal(other) == (409, "managed_session_recovery_conflict")
        assert reason.items() <= ok(await worker.get("restore")).items()
        blocked = "managed_session_recovery_blocked"
        assert refusal(await worker.commit(worker.compose(("note", {})))) == (409, blocked)
        ok(await worker.post("writers:seal", **worker.owner))
        assert (await server.api.turn(session, script(["run", "true"])))[-1]["data"]["code"] == blocked

        await delete(server.api, session)
        shown = await reaches(server, session, "retired")
        await server.core.retention.collect()
        assert (await server.api.read(RETIREMENTS))["data"] == [shown]
        assert (shown["blockers"], shown["recovery_detail_code"]) == (
            ["recovery_protected"],
            "outcome_unknown",
        )
        assert await sql(server, "SELECT 1 FROM journal")

        assert ok(await server.api.delete(f"{RETIREMENTS}/{session}/protection"))["blockers"] == []
        await reaches(server, session, "collected")
        assert not await sql(server, "SELECT 1 FROM journal")


async def test_files_that_cannot_be_removed_are_shown_and_hold_up_no_other_collection(serve, tmp_path):
    async with serve(**AT_ONCE) as server:
        stuck, other = await server.api.create(title=GONE), await server.api.create()
        (tmp_path / "data/sessions").mkdir(exist_ok=True)
        (obstacle := tmp_path / "data/sessions" / stuck).touch()  # no folder, which stops root too
        for session in stuck, other:
            await delete(server.api, session)
        await reaches(server, other, "collected")
        shown = await retirement(server, stuck)
        assert shown["stage"] == "collecting" and str(obstacle) in shown["failure"]
        assert await files_with(GONE, tmp_path / "data") == []
        obstacle.unlink()
        assert "failure" not in await reaches(server, stuck, "collected")


async def test_damaged_rows_stop_neither_the_collectors_nor_the_node(serve):
    async with serve(**AT_ONCE) as server:
        await server.database.write(save, [Retirement("nobody", 1), Discard("nobody", "upload", "?", 1)])
        await delete(server.api, session := await server.api.create())
        await reaches(server, session, "collected")
        ((failure,),) = await sql(server, "SELECT failure FROM retirements WHERE session_id = 'nobody'")
        assert "fault" in failure and (await retirement(server, "nobody"))["failure"] == failure


async def test_a_session_collected_before_it_was_projected_is_not_woken_for_ever(serve):
    async with serve() as server:
        await server.api.turn(session := await server.api.create(), "hi")
        await delete(server.api, session)
        await reaches(server, session, "retired")
        await eventually(lambda: not server.core.registry.actor_count)
        await sql(server, "UPDATE heads SET covered_sequence = 0")
        await collector(server).collect()
        assert await sql(server, "SELECT covered_sequence - last_sequence FROM heads") == [(0,)]


async def test_a_restart_with_a_shorter_grace_period_collects_at_once(serve):
    async with serve() as server:
        sessions = [await server.api.create() for _ in range(3)]
        for session in sessions:
            await delete(server.api, session)
        listed = await server.api.pages(RETIREMENTS, limit=2)
        assert sorted(one["session_id"] for one in listed) == sorted(sessions)
    async with serve(**AT_ONCE) as server:
        for session in sessions:
            await reaches(server, session, "collected")


async def work_of(server, statement, args):
    """SQLite's instructions, or the pages that PostgreSQL touches."""

    async def measure(tx):
        if tx.dialect != "sqlite":
            ((plan,),) = await tx.fetch(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}", *args)
            top = json.loads(plan)[0]["Plan"]
            return top["Shared Hit Blocks"] + top["Shared Read Blocks"]
        steps = []
        await tx.fetch(statement, *args)
        tx._connection.set_progress_handler(lambda: steps.append(1), 1)
        await tx.fetch(statement, *args)
        tx._connection.set_progress_handler(None, 1)
        return len(steps)

    return await server.database.read(measure)


@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=pytest.mark.soak)])
async def test_an_idle_pass_costs_the_same_however_many_tombstones_there_are(server, monkeypatch, count):
    async def add(numbers):
        """Tombstones, and as many Sessions that are protected or within their grace period."""
        rows = [Retirement(f"gone{n}", n, "collected", position=n + 1) for n in numbers]
        rows += [Retirement(f"kept{n}", n if n % 2 else now_ms(), "retired", bool(n % 2)) for n in numbers]
        await server.database.write(save, rows)

    async def cost():
        with ledger(monkeypatch) as statements:
            await server.core.retention.retire()
            await server.core.retention.collect()
        ours = [(statement, args) for statement, args in statements if "retirements" in statement]
        return [await work_of(server, *one) for one in ours]

    await add(range(10))
    few = await cost()
    await add(range(10, count))
    many = await cost()
    assert len(few) == len(many) == 2
    assert max(many) <= max(few) + 3  # a deeper index


PIECE = 25


async def noisy(turn):
    words = random.Random(0)
    for _ in range(int(turn.text)):
        await turn.say(f"{words.getrandbits(96):024x}.")


@pytest.mark.parametrize("count", [4000, pytest.param(10_000, marks=pytest.mark.soak)])
@pytest.mark.slow_on_postgres
async def test_a_long_message_costs_what_it_weighs_and_deleting_it_gives_that_back(
    serve, tmp_path, monkeypatch, count
):
    async with serve(agents={"noisy": noisy}) as server:

        async def size():
            """SQLite's files, or PostgreSQL's tables once autovacuum would have been round."""
            if server.database.link:
                await server.database.read(lambda tx: tx.fetch("VACUUM"))
                return sum(
                    row[0]
                    for row in await sql(server, "SELECT pg_table_size(relid) FROM pg_stat_user_tables")
                )
            await server.database.erase()
            return sum(path.stat().st_size for path in (tmp_path / "data").glob("greenroom.db*"))

        async def stream(pieces):
            session = await server.api.create("noisy")
            with ledger(monkeypatch) as statements:
                await server.api.turn(session, str(pieces))
                await eventually(lambda: settled(server, session))
            rows = [row for statement, args in statements if statement.startswith("INSERT") for row in args]
            values = [value for row in rows if isinstance(row, tuple) for value in row]
            return session, sum(len(value) for value in values if isinstance(value, str | bytes))

        empty = await size()
        (short, once), (long, twice) = await stream(count), await stream(2 * count)
        # The log, the chunks if it was slow enough to need them, the finished message and its search rows.
        assert 2 < once / (count * PIECE) < 5 and 2 < twice / (2 * count * PIECE) < 5
        full = await size()
        for session in short, long:
            await delete(server.api, session)
            await reaches(server, session, "retired")
        await collector(server).collect()
        assert await size() - empty < (full - empty) / 3
