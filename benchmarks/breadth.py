"""Greenroom alone: other inputs, agents and interfaces, at a usual size and at ten times that."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from statistics import median

import asyncpg

import greenroom
from greenroom_http.wire.webshell import PREFIX
from greenroom_storage.database import sqlite_path
from tests.support.api import SESSIONS
from tests.support.postgres import free_port

from .deltas import plan
from .load import Connection, Stopwatch, Viewer, timed
from .streaming import delivery_rate, one_burst, one_replay
from .targets import OUTSIDER, running


def _sizes(bench, usual):
    return bench.size(usual), bench.size(usual) * 10


async def _stored_bytes(url):
    """In tables and indexes. Write-ahead logs are reused, so they do not count."""
    if file := sqlite_path(url):
        with closing(sqlite3.connect(file)) as database:
            used = "(page_count - freelist_count) * page_size"
            pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
            return database.execute(f"SELECT {used} FROM {pragmas}").fetchone()[0]
    connection = await asyncpg.connect(url)
    size = await connection.fetchval("SELECT pg_database_size(current_database())")
    await connection.close()
    return size


async def shapes(bench):
    """Burst, replay and disk bytes for plain, CJK and 4 KB deltas, and with a tool call before each."""
    figures = {}
    for name, agent, filler, usual in (
        ("plain", "bench", "", 10_000),
        ("CJK", "bench", "CJK", 10_000),
        ("4 KB", "bench", "4 KB", 1000),
        ("tool-heavy", "with_tools", "", 300),
    ):
        for count in _sizes(bench, usual):
            bench.clear()  # or the indexer would still be at the last Turn
            target, label = bench.start(*(place := bench.place())), f"{count:,} {name} deltas"
            target.agent = agent
            await one_burst(target, 2)
            before = await _stored_bytes(place[1])
            session, figures[f"{label}: burst, a second"] = await one_burst(target, count, filler=filler)
            await target.wait_idle(session)
            figures[f"{label}: disk bytes each"] = (await _stored_bytes(place[1]) - before) / count
            figures[f"{label}: replay, a second"] = await one_replay(target, session, count)
    return figures


async def agents(bench):
    """A burst from an asyncio agent, from an ACP agent, and from a model through the built-in loop."""
    figures, port = {}, free_port()
    bench.stack.enter_context(running([*OUTSIDER, "model", port], bench.folder(), port))
    target = bench.start(config=f'loop = {{ model = "flood", base_url = "http://127.0.0.1:{port}/v1" }}')
    for name, target.agent in ("asyncio", "on_asyncio"), ("ACP", "acp"), ("built-in", "loop"):
        await one_burst(target, 2)
        for count in _sizes(bench, 10_000):
            session, viewer = await target.watched(count)
            if name == "ACP":  # a Session's first Turn waits for a process
                await target.start(session, plan(0))
                await target.wait_idle(session)
            rate = await delivery_rate(viewer, target.start(session, plan(count)))
            figures[f"{count:,} deltas, {name} agent, a second"] = rate
            await target.wait_idle(session)
    return figures


async def interfaces(bench):
    """A Turn read through each interface, and how long commands take to start."""
    figures, target = {}, bench.start()
    client = bench.stack.enter_context(greenroom.Client(target.server.url, target.server.key))

    def read(stream):
        with stream:
            while all(event.type != "turn.completed" for event in stream.next_batch()[-4:]):
                pass

    async def shell_stream(session, count):
        viewer = Viewer(count)
        await target.stream("POST", f"{PREFIX}/events/stream", viewer, {"sessionId": session})
        await viewer.wait()

    async def pages(session, count):
        connection = await target.connect()
        for after in range(0, count, 1000):
            page = await connection.request("GET", f"{SESSIONS}/{session}/events?limit=1000&after={after}")
            assert page.count(b"~", 0, 4000)

    readers = {
        "WebShell stream": shell_stream,
        "JSON pages": pages,
        "client over SSE": lambda session, _: asyncio.to_thread(read, client.follow(session)),
        "client over WebSocket": lambda session, _: asyncio.to_thread(read, client.subscribe({session: 0})),
        "`export -f events`": lambda session, _: target.cli("export", session, "-f", "events"),
        "`chat`, live": lambda _, count: target.cli("chat", "--agent", "bench", plan(count)),
    }
    for count in _sizes(bench, 10_000):
        session, _ = await one_burst(target, count)
        await target.wait_idle(session)
        for name, reader in readers.items():
            figures[f"{count:,} deltas, {name}, a second"] = (
                count / await timed(reader(session, count)) * 1000
            )
    for command in "--help", "status", "sessions":
        figures[f"`greenroom {command}`, ms"] = median([await timed(target.cli(command)) for _ in range(3)])
    return figures


async def small_sessions(bench):
    """16 clients each create a Session, watch it, run a Turn of 20 deltas and leave, again and again."""
    figures, target = {}, bench.start()

    async def client(numbers):
        for _ in numbers:
            session, viewer = await target.create(), Viewer(until=b"turn.completed")
            connection = await target.watch(session, viewer)
            await target.start(session, plan(20))
            await viewer.wait()
            connection.close()
            assert len(viewer.lags()) == 20

    for count in _sizes(bench, 300):
        numbers = iter(range(count))
        took = await timed(asyncio.gather(*(client(numbers) for _ in range(16))))
        figures[f"{count:,} small Sessions, a second"] = count / took * 1000
    return figures


async def download(bench):
    """A command prints 500 MB; its artifact is downloaded beside plain file serving."""
    size, folder, port = bench.size(500_000_000), bench.folder(), free_port()
    await (await asyncio.create_subprocess_shell(f"head -c {size} /dev/urandom > noise", cwd=folder)).wait()
    plain = [sys.executable, "-m", "benchmarks.plain_files", port, folder / "noise"]
    bench.stack.enter_context(running(plain, folder, port))
    target = bench.start()

    async def rate(connection, path):
        lengths = []
        connection.send("GET", path, on_body=lambda data: lengths.append(len(data)))
        milliseconds = await timed(connection.done)
        assert sum(lengths) == size
        return size / 1000 / milliseconds

    figures = {
        "a command that prints a line, ms": median([await timed(target.capture("echo")) for _ in range(9)])
    }
    with Stopwatch() as watch:
        path = await target.capture(f"cat {folder}/noise")
    figures["capture, MB/s"] = size / 1000 / watch.ms
    ours, theirs = await target.connect(), await Connection.open(port)
    rates = [(await rate(ours, path), await rate(theirs, "/")) for _ in range(3)]
    theirs.close()
    figures["artifact, MB/s"], figures["plain file, MB/s"] = map(median, zip(*rates, strict=True))
    return figures
