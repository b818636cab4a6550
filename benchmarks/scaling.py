"""Workloads for Greenroom alone: what must not grow with history, idle cost, and tool output."""

import asyncio
import sys
import time
import uuid
from contextlib import ExitStack
from statistics import median

import greenroom
from greenroom_actors.journal.writers import Writer
from greenroom_storage.values import digest_of
from tests.support.api import SESSIONS, Api
from tests.support.postgres import free_port
from tests.support.worker import INTERNAL, Worker

from . import seeding
from .deltas import now_us
from .load import Connection, Viewer
from .streaming import one_burst
from .targets import Greenroom, listening

ROUNDS = 400


async def _timed(awaitable):
    began = time.perf_counter()
    await awaitable
    return (time.perf_counter() - began) * 1000


async def _compare(name, sizes, attempts):
    """Median ms at each size, taken turn and turn about so that drift hits both alike."""
    times = [[await _timed(attempt()) for attempt in attempts] for _ in range(ROUNDS)]
    small, large = map(median, zip(*times, strict=True))
    return {
        f"{name} at {sizes[0]:,}, ms": small,
        f"{name} at {sizes[1]:,}, ms": large,
        f"{name}, ratio": large / small,
    }


async def _rate(target, path, seconds=2):
    deadline, count = time.perf_counter() + seconds, 0

    async def client():
        nonlocal count
        connection = await target.connect()
        while time.perf_counter() < deadline:
            await connection.request("GET", path)
            count += 1

    await asyncio.gather(*(client() for _ in range(8)))
    return count / seconds


async def history(places):
    """The newest 100 messages and a 20-Session list, with 100 and with 100,000 of each."""
    sizes, figures = (100, 100_000), {}
    with ExitStack() as stack:
        targets, sessions, readers = [], [], []
        for rows in sizes:
            folder, url = places.new()
            sessions.append(await asyncio.to_thread(seeding.seed_rows, url, rows))
            targets.append(target := stack.enter_context(Greenroom.running(folder, url)))
            key = await target.call("POST", "/v1/admin/keys", {"tenant": "default", "actor": "reader"})
            await target.call(
                "PUT", "/v1/agents/workspaces/app/grants", {"actor": "reader", "role": "reader"}
            )
            readers.append(await Connection.open(target.port, {"Authorization": f"Bearer {key['secret']}"}))
        for name, paths in (
            ("newest page", [f"{SESSIONS}/{s}/transcript" for s in sessions]),
            ("list", [SESSIONS] * 2),
        ):
            attempts = [lambda r=r, p=p: r.request("GET", p) for r, p in zip(readers, paths, strict=True)]
            figures |= await _compare(name, sizes, attempts)
            figures[f"{name}, requests a second"] = await _rate(targets[1], paths[1])
        for size, target, session in zip(sizes, targets, sessions, strict=True):
            figures[f"first prompt after a start at {size:,}, ms"] = await _timed(
                target.start(session, "1 0 0")
            )
    return figures


async def bytes_written(places):
    """What the server writes to SQLite for a message in 10,000 and in 20,000 pieces, 2,000 a second."""
    figures = {}
    for count in 10_000, 20_000:
        with Greenroom.running(places.new()[0]) as target:
            session = await target.create()
            before = target.process.io_counters().write_chars
            await target.start(session, f"{count} 2000 {now_us()}")
            await asyncio.sleep(count / 2000)
            await target.wait_idle(session)
            figures[f"MB for {count:,}"] = (target.process.io_counters().write_chars - before) / 1e6
    small, large = figures.values()
    return figures | {"ratio": large / small}


async def idle(places):
    """10,000 open streams on 100 Sessions, with nothing happening."""
    streams, seconds = 10_000, 30
    with Greenroom.running(*places.new()) as target:
        sessions, process = [await target.create() for _ in range(100)], target.process
        before = process.memory_info().rss
        for number in range(streams):
            await target.watch(sessions[number % 100], Viewer(1))
        process.cpu_percent()
        await asyncio.sleep(seconds)
        figures = {
            "KiB a stream": (process.memory_info().rss - before) / streams / 1024,
            "CPU %": process.cpu_percent(),
        }
        await target.hang_up()
    return figures


async def publish(places):
    """Publishing a 4 KiB segment, with 10 and with 100,000 journal revisions after its intent."""
    depths = (10, 100_000)
    with ExitStack() as stack:
        attempts = []
        for depth in depths:
            folder, url = places.new()
            attempts.append(await _publisher(stack.enter_context(Greenroom.running(folder, url)), url, depth))
        return await _compare("publish", depths, attempts)


async def _publisher(target, url, depth):
    session = await target.create()
    await target.start(session, "1 0 0")
    await target.wait_idle(session)
    turn = (await target.call("GET", f"{SESSIONS}/{session}"))["latest_turn"]["id"]
    async with Api(target.server.url, INTERNAL["key"]) as http:
        worker = await Worker(http, session).start()
        producer = await worker.intend(turn)
        target.server.stop()
        token_digest = digest_of(worker.headers["X-Qwen-Managed-Writer-Token"].encode())
        await asyncio.to_thread(seeding.deepen_journal, url, Writer(worker.key, token_digest), depth)
        target.server.start()
        assert (await producer.reserve(2**30)).is_success
    ordinals = iter(range(ROUNDS))
    headers, connection = worker.headers | {"Authorization": f"Bearer {INTERNAL['key']}"}, None

    async def attempt():
        nonlocal connection
        connection = connection or await Connection.open(target.port, headers)
        operation = {"X-Qwen-Tool-Publication-Operation": uuid.uuid4().hex}
        await connection.request(
            "POST", f"{producer.path}/segments/stdout/{next(ordinals)}", bytes(4096), operation
        )

    return attempt


async def download(places):
    """A command prints 500 MB; its artifact is downloaded beside plain file serving."""
    size, (folder, url), port = 500_000_000, places.new(), free_port()
    await (await asyncio.create_subprocess_shell(f"head -c {size} /dev/urandom > noise", cwd=folder)).wait()
    plain = [sys.executable, "-m", "benchmarks.plain_files", str(port), str(folder / "noise")]

    async def rate(connection, path):
        lengths = []
        connection.send("GET", path, on_body=lambda data: lengths.append(len(data)))
        milliseconds = await _timed(connection.done)
        assert sum(lengths) == size
        return size / 1000 / milliseconds

    async def run(session, command):
        viewer = Viewer(1)
        viewer.feed = lambda data: b"turn.completed" in data and viewer.complete.set_result(None)
        await target.watch(session, viewer)
        await target.start(session, f"${command}")
        await viewer.complete

    with Greenroom.running(folder, url) as target, listening(plain, port, folder):
        figures = {
            "`true`, prompt to end, ms": median(
                [await _timed(run(await target.create(), "true")) for _ in range(20)]
            )
        }
        session = await target.create()
        figures["capture, MB/s"] = size / 1000 / await _timed(run(session, f"cat {folder}/noise"))
        artifact = (await target.call("GET", f"{SESSIONS}/{session}/artifacts"))["data"][0]["artifact"]
        path = f"{SESSIONS}/{session}/artifacts/{artifact['id']}/content?revision={artifact['revision']}"
        ours, theirs = await target.connect(), await Connection.open(port)
        rates = [(await rate(ours, path), await rate(theirs, "/")) for _ in range(5)]
    figures["artifact, MB/s"], figures["plain file, MB/s"] = map(median, zip(*rates, strict=True))
    return figures


async def interfaces(places):
    """A Turn of 100,000 deltas from an asyncio agent, and read back through the Python client."""
    count = 100_000

    def read(stream):
        with stream:
            while stream.next_batch()[-1].type != "turn.completed":
                pass

    with Greenroom.running(*places.new()) as target:
        target.agent = "on_asyncio"
        bursts = [await one_burst(target, count) for _ in range(3)]
        figures, session = (
            {"asyncio agent, deltas a second": median(rate for _, rate in bursts)},
            bursts[0][0],
        )
        with greenroom.Client(target.server.url, target.server.key) as client:
            streams = {
                "SSE": lambda: client.follow(session),
                "WebSocket": lambda: client.subscribe({session: 0}),
            }
            for name, stream in streams.items():
                times = [await _timed(asyncio.to_thread(read, stream())) for _ in range(3)]
                figures[f"Client over {name}, events a second"] = count / median(times) * 1000
    return figures
