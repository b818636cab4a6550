"""Greenroom alone: what must not grow with history, work over a whole history, and idle cost."""

import asyncio
import itertools
import uuid
from functools import partial
from statistics import median

from greenroom_actors.journal.writers import Writer
from greenroom_storage.values import digest_of
from tests.support.api import SESSIONS, Api
from tests.support.worker import INTERNAL, Worker

from . import seeding
from .deltas import now_us, plan
from .load import Connection, Stopwatch, Viewer, timed
from .targets import past_newest

SEARCH = "/v1/agents/search?query="


async def _compare(bench, name, sizes, attempts):
    """Median ms at each size, taken turn and turn about so that drift hits all alike."""
    times = [[await timed(attempt()) for attempt in attempts] for _ in range(bench.size(200))]
    medians = list(map(median, zip(*times, strict=True)))
    figures = {f"{name} at {size:,}, ms": value for size, value in zip(sizes, medians, strict=True)}
    return figures | {f"{name}, largest against smallest": medians[-1] / medians[0]}


async def _reader(target):
    """A connection of someone who is not the administrator, and so has grants to check."""
    key = await target.call("POST", "/v1/admin/keys", {"tenant": "default", "actor": "reader"})
    await target.call("PUT", "/v1/agents/workspaces/app/grants", {"actor": "reader", "role": "reader"})
    return await Connection.open(target.port, {"Authorization": f"Bearer {key['secret']}"})


async def large(bench):
    """100 to 100,000 Sessions, one with as many messages: start, reads, search, export, fork and so on."""
    sizes, figures = (100, 100 + bench.size(9900), 100 + bench.size(99_900)), {}
    places = [bench.place() for _ in sizes]
    sessions = [
        await asyncio.to_thread(seeding.seed_rows, url, size, size)
        for size, (_, url) in zip(sizes, places, strict=True)
    ]
    targets = []
    for size, place in zip(sizes, places, strict=True):
        with Stopwatch() as watch:
            targets.append(bench.start(*place))
        figures[f"start-up at {size:,}, ms"] = watch.ms
    readers = [await _reader(target) for target in targets]
    assert len((await readers[-1].json("GET", SEARCH + seeding.RARE_WORD))["data"]) == 20
    pages = [
        await past_newest(reader, f"{SESSIONS}/{session}/transcript")
        for reader, session in zip(readers, sessions, strict=True)
    ]
    attempts = [partial(reader.request, "GET", page) for reader, page in zip(readers, pages, strict=True)]
    figures |= await _compare(bench, "transcript page", sizes, attempts)
    for name, path in (
        ("list", SESSIONS),
        ("selective search", SEARCH + seeding.RARE_WORD),
        ("search for a common word", SEARCH + seeding.COMMON_WORD),
    ):
        attempts = [partial(reader.request, "GET", path) for reader in readers]
        figures |= await _compare(bench, name, sizes, attempts)
    search, page = (
        figures[f"{name} at {sizes[-1]:,}, ms"] for name in ("selective search", "transcript page")
    )
    figures["selective search against a transcript page"] = search / page
    for size, target, session, reader in zip(sizes, targets, sessions, readers, strict=True):
        reader.close()
        figures |= {f"{name} at {size:,}, ms": ms async for name, ms in _whole_history(target, session)}
        target.server.kill()  # it would go on indexing the fork
    return figures


async def _whole_history(target, session):
    yield "first prompt after a start", await timed(target.start(session, plan(1)))
    await target.wait_idle(session)
    yield "`greenroom export`", await timed(target.cli("export", session))
    yield "`greenroom inventory`", await timed(target.cli("inventory"))
    with Stopwatch() as watch:
        await target.call("POST", f"/v1/admin/sessions/{session}/rebuild")
        await target.wait_idle(session)
    yield "rebuild", watch.ms
    with Stopwatch() as watch:
        await target.wait_idle((await target.command(f"{SESSIONS}/{session}/fork", {}))["id"])
    yield "fork, until it can be paged", watch.ms


async def bytes_written(bench):
    """What the server writes to SQLite for a message in 4,000 and in 8,000 pieces, 2,000 a second."""
    figures = {}
    for count in bench.size(4000), 2 * bench.size(4000):
        bench.clear()
        target = bench.start()
        session, before = await target.create(), target.process.io_counters().write_chars
        await target.start(session, plan(count, 2000, now_us()))
        await asyncio.sleep(count / 2000)
        await target.wait_idle(session)
        figures[f"MB written for {count:,} paced deltas"] = (
            target.process.io_counters().write_chars - before
        ) / 1e6
    once, twice = figures.values()
    return figures | {"MB written, twice the deltas against once": twice / once}


async def idle(bench):
    """10,000 open streams on 100 Sessions, with nothing happening."""
    target, streams = bench.start(), bench.size(10_000)
    sessions, process = [await target.create() for _ in range(bench.size(100))], target.process
    before = process.memory_info().rss
    for session in itertools.islice(itertools.cycle(sessions), streams):
        await target.watch(session, Viewer(1))
    process.cpu_percent()
    await asyncio.sleep(bench.seconds(15))  # one round of heartbeats
    return {
        f"{streams:,} idle streams, KiB each": (process.memory_info().rss - before) / streams / 1024,
        f"{streams:,} idle streams, % of a core": process.cpu_percent(),
    }


async def publish(bench):
    """Publishing a 4 KiB segment, with 10 and with 100,000 journal revisions after its intent."""
    depths, attempts = (10, 10 + bench.size(99_990)), []
    for depth in depths:
        folder, url = bench.place()
        attempts.append(await _publisher(bench.start(folder, url), url, depth))
    return await _compare(bench, "publish", depths, attempts)


async def _publisher(target, url, depth):
    session = await target.create()
    await target.start(session, plan(1))
    await target.wait_idle(session)
    turn = (await target.call("GET", f"{SESSIONS}/{session}"))["latest_turn"]["id"]
    async with Api(target.server.url, INTERNAL["key"]) as http:
        worker = await Worker(http, session).start()
        producer = await worker.intend(turn)
        await target.hang_up()
        target.server.stop()
        token_digest = digest_of(worker.headers["X-Qwen-Managed-Writer-Token"].encode())
        await asyncio.to_thread(seeding.deepen_journal, url, Writer(worker.key, token_digest), depth)
        target.server.start()
        assert (await producer.reserve(2**30)).is_success
    ordinals = itertools.count()
    headers, connection = worker.headers | {"Authorization": f"Bearer {INTERNAL['key']}"}, None

    async def attempt():
        nonlocal connection
        connection = connection or await Connection.open(target.port, headers)
        operation = {"X-Qwen-Tool-Publication-Operation": uuid.uuid4().hex}
        await connection.request(
            "POST", f"{producer.path}/segments/stdout/{next(ordinals)}", bytes(4096), operation
        )

    return attempt
