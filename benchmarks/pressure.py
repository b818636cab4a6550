"""Greenroom alone: a node under load, two nodes, and what streaming costs PostgreSQL."""

import asyncio
import signal
import time
from collections import defaultdict

import asyncpg
import psutil

from tests.support.agents import script
from tests.support.api import SESSIONS

from . import seeding
from .deltas import now_us
from .load import Stopwatch, Viewer, percentile, timed
from .streaming import RATE, lags_of, prompt_to_delta, repeated, start_paced
from .targets import OUTSIDER, fresh_postgres, running


async def _hanging_turn(target):
    session = (await target.command(SESSIONS, {"agent_id": "scripted"}))["id"]
    connection = await target.watch(session, viewer := Viewer(1))
    turn = (await target.start(session, script(["say", "~0:0~"], "hang")))["turn_id"]
    await viewer.wait()
    connection.close()
    return session, turn


async def _probe(target, seconds):
    """The p99 in ms of each call. A cancel lasts until a viewer has seen the Turn end."""
    times, deadline = defaultdict(list), time.monotonic() + seconds
    while time.monotonic() < deadline:
        session, turn = await _hanging_turn(target)
        connection = await target.watch(session, viewer := Viewer(until=b"turn.cancelled"))
        times["read"].append(await timed(target.call("GET", f"{SESSIONS}/{session}")))
        times["list"].append(await timed(target.call(*target.listing)))
        times["create"].append(await timed(target.create()))
        cancel = target.command(
            f"{SESSIONS}/{session}/events", {"type": "agent.session.cancel", "turn_id": turn}
        )
        times["cancel"].append(await timed(asyncio.gather(cancel, viewer.wait())))
        connection.close()
    return {name: percentile(values, 99) for name, values in times.items()}


async def loaded(bench):
    """API calls and cancel on an idle node, and beside 200 live Sessions, an export and a large download."""
    folder, url = bench.place()
    long_one = await asyncio.to_thread(seeding.seed_rows, url, 1, bench.size(10_000))
    target, seconds = bench.start(folder, url), bench.seconds(10)
    artifact = await target.capture(f"head -c {bench.size(200_000_000)} /dev/urandom")
    await _probe(target, 0.2)
    idle = await _probe(target, seconds / 2)

    count = round(RATE * seconds)
    sessions, viewers = zip(*[await target.watched(count) for _ in range(bench.size(200))], strict=True)
    drains = [
        bench.stack.enter_context(
            running([*OUTSIDER, name, target.server.url + path, target.server.key], folder)
        )
        for name, path in (("download", artifact), ("export", f"{SESSIONS}/{long_one}/export"))
    ]
    await start_paced(bench, target, sessions, count)
    with Stopwatch():
        busy = await _probe(target, seconds)
    assert all(drain.poll() is None for drain in drains), "the download or the export failed"
    figures = {"loaded: lag, p99 ms": percentile(await lags_of(viewers, patience=5), 99)}
    for name in idle:
        figures[f"{name} on an idle node, p99 ms"] = idle[name]
        figures[f"{name} on a loaded node, p99 ms"] = busy[name]
        figures[f"{name}, loaded against idle"] = busy[name] / idle[name]
    return figures


async def cluster(bench):
    """Two nodes on PostgreSQL: lag on the owner and on the other, and failover at the default lease."""
    url = bench.stack.enter_context(fresh_postgres()).url()
    env = {"GREENROOM_BLOBS": str(bench.folder())}
    owner, other = nodes = [bench.start(bench.folder(), url, env=env) for _ in range(2)]
    names, figures, count = ("the owner", "the other node"), {}, round(RATE * bench.seconds(3))

    for size in 1, bench.size(50):
        sessions = [await owner.create() for _ in range(size)]
        audiences = [[Viewer(count) for _ in sessions] for _ in nodes]
        for node, viewers in zip(nodes, audiences, strict=True):
            for session, viewer in zip(sessions, viewers, strict=True):
                await node.watch(session, viewer)
        await start_paced(bench, owner, sessions, count)
        await audiences[1][-1].wait()  # counting lags meanwhile would delay it
        for name, viewers in zip(names, audiences, strict=True):
            lags = await lags_of(viewers, patience=5)
            for share in 50, 99:
                figures[f"lag on {name}, {size} live, p{share} ms"] = percentile(lags, share)

    for name, node in zip(names, nodes, strict=True):

        async def attempt(node=node):
            session, viewer = await owner.create(), Viewer(1)
            await node.watch(session, viewer)
            return await prompt_to_delta(node, session, viewer)

        figures[f"prompt to first delta on {name}, p50 ms"] = await repeated(attempt, bench.seconds(1))

    for number in signal.SIGTERM, signal.SIGKILL:
        session, _ = await _hanging_turn(owner)
        await other.watch(session, viewer := Viewer(until=b"turn.failed"))
        await owner.hang_up()
        began = now_us()
        await asyncio.to_thread(owner.server.stop, number)
        await viewer.wait()
        figures[f"{number.name} to the Turn's end on the other node, ms"] = (
            viewer.completed_at - began
        ) / 1000
        owner.server.start()
    return figures


async def postgres_cost(bench):
    """PostgreSQL's processor time, WAL and table growth for each delta of 25 and of 100 live Sessions."""
    figures, count = {}, round(RATE * bench.seconds(8))
    for size in bench.size(25), bench.size(100):
        bench.clear()
        database = bench.stack.enter_context(fresh_postgres())
        target = bench.start(bench.folder(), database.url())
        sessions, viewers = zip(*[await target.watched(count) for _ in range(size)], strict=True)
        await start_paced(bench, target, sessions, count)
        before = await _spent(database)
        await lags_of(viewers, patience=5)
        for session in sessions:
            await target.wait_idle(session)
        for name, total in (await _spent(database)).items():
            figures[f"{size} live: {name} for each delta"] = (total - before[name]) / size / count
    return figures


async def _spent(database):
    server = psutil.Process(database.pid)
    microseconds = sum(sum(process.cpu_times()[:2]) for process in [server, *server.children()]) * 1e6
    connection = await asyncpg.connect(database.url())
    totals = await connection.fetchrow(
        "SELECT pg_current_wal_lsn() - '0/0', pg_database_size(current_database()), COUNT(*) FROM events"
    )
    await connection.close()
    names = ("PostgreSQL's µs", "WAL bytes", "table bytes", "event rows")
    return dict(zip(names, (microseconds, *map(float, totals)), strict=True))
