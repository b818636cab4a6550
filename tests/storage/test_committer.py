import pytest
import trio

from greenroom_actors.sessions.log import MAX_PENDING_EVENTS, Log
from greenroom_storage.committer import MAX_OVERTAKES, Committer
from greenroom_storage.database import open_database, save
from greenroom_storage.errors import GreenroomError
from greenroom_storage.queries import events, heads
from greenroom_storage.records.heads import Head


@pytest.fixture
async def database(database_url):
    async with open_database(database_url) as database:
        yield database


async def logs_for(database, committer, names):
    await database.write(save, [Head(name, 1) for name in names])
    return {name: Log(Head(name, 1), committer, lambda append: None) for name in names}


async def stored(database, name):
    entries, _ = await database.read(events.read, name, 0, 10_000)
    assert (await database.read(heads.get, name)).last_sequence == (
        entries[-1].last_sequence if entries else 0
    )
    return entries


async def outcome(log):
    try:
        await log.wait_durable()
    except GreenroomError as error:
        return error.code
    return "durable"


async def test_what_waits_together_commits_together(database, nursery):
    committer = Committer(database)
    logs = await logs_for(database, committer, [f"s{number}" for number in range(50)])
    for log in logs.values():
        log.emit("event")
    nursery.start_soon(committer.run)
    assert {await outcome(log) for log in logs.values()} == {"durable"}
    assert committer.commits == 1


async def test_a_stale_epoch_a_violation_and_a_cancelled_caller_fail_no_neighbour(database, nursery):
    committer = Committer(database)
    names = ["first", "stale", "second", "violating", "third", "cancelled", "raising", "last"]
    logs = await logs_for(database, committer, names)
    await database.write(heads.claim, "stale")
    for log in logs.values():
        log.emit("event")
    logs["violating"].save(Head("first", 1))

    async def refuse(tx):
        raise GreenroomError("step_refused", "No.")

    logs["raising"].run_step(refuse)
    with trio.move_on_after(0) as caller:
        await logs["cancelled"].wait_durable()
    assert caller.cancelled_caught

    nursery.start_soon(committer.run)
    refused = {"stale": "session_fenced", "violating": "constraint_violated", "raising": "step_refused"}
    for name, log in logs.items():
        assert await outcome(log) == refused.get(name, "durable")
        assert len(await stored(database, name)) == (name not in refused)


async def test_nothing_is_written_after_a_failed_append(database, nursery):
    committer = Committer(database)
    (log,) = (await logs_for(database, committer, ["s"])).values()
    nursery.start_soon(committer.run)
    log.emit("lost")
    log.save(Head("s", 1))
    assert await outcome(log) == "constraint_violated"
    log.emit("would leave a gap")
    assert await outcome(log) == "constraint_violated"
    assert await stored(database, "s") == []


async def test_a_producer_parks_at_the_bound(database, nursery):
    committer = Committer(database)
    (log,) = (await logs_for(database, committer, ["s"])).values()
    while not log.full:
        log.emit_delta("turn", "output_text", "x")
    assert log.last_sequence == MAX_PENDING_EVENTS
    nursery.start_soon(committer.run)
    await log.wait_room()
    log.emit_delta("turn", "output_text", "y")
    await log.wait_durable()
    assert [(e.sequence, e.part_sequence) for e in await stored(database, "s")] == [
        (1, 1),
        (MAX_PENDING_EVENTS + 1, 1),
    ]


async def test_an_event_overtakes_a_crowd_of_deltas_but_cannot_starve_it(database, nursery):
    committer, order = Committer(database), []
    names = [f"s{number}" for number in range(50)]
    await database.write(save, [Head(name, 1) for name in [*names, "urgent"]])

    def again(_):
        order.append("urgent")
        if "deltas" not in order:
            urgent.emit("event")

    logs = [Log(Head(name, 1), committer, lambda _: order.append("deltas")) for name in names]
    urgent = Log(Head("urgent", 1), committer, again)
    for log in logs:
        log.emit_delta("turn", "output_text", "x")
    urgent.emit("event")
    nursery.start_soon(committer.run)
    assert {await outcome(log) for log in logs} == {"durable"}
    assert order[: order.index("deltas")] == ["urgent"] * (MAX_OVERTAKES + 1)
    assert committer.commits <= MAX_OVERTAKES + 2
