"""Workloads that peers run too. A workload returns its figures by name; less is better if that ends in ms."""

import asyncio
import sys
import time
from contextlib import suppress
from statistics import median

from .deltas import FILLERS, now_us, plan
from .load import Stopwatch, Viewer, percentile
from .targets import Greenroom, past_newest

RATE = 50
LAG_LIMIT_MS = 100
LADDER = (10, 25, 50, 100, 200, 300, 400, 600, 800, 1200)
LEAD_US = 1_200_000  # for Turns that were accepted to start


async def repeated(attempt, seconds, at_least=1):
    deadline, results = time.monotonic() + seconds, []
    while len(results) < at_least or time.monotonic() < deadline:
        results.append(await attempt())
    return median(results)


async def delivery_rate(viewer, cause, seconds=None):
    """Deltas a second, from the start of `cause` until the viewer has them all, or for `seconds`."""
    with Stopwatch() as watch, suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await cause
            await viewer.wait()
    assert seconds or viewer.complete.is_set(), "the last delta never came"
    return len(viewer.lags()) / watch.seconds


async def one_burst(target, count, seconds=None, filler=""):
    session, viewer = await target.watched(count)
    return session, await delivery_rate(viewer, target.start(session, plan(count, filler=filler)), seconds)


async def one_replay(target, session, count):
    await target.prepare_replay(session)
    viewer = Viewer(count)
    return await delivery_rate(viewer, target.watch(session, viewer))


async def prompt_to_delta(target, session, viewer):
    await asyncio.sleep(0.03)  # for what came before to settle
    began = now_us()
    await target.start(session, plan(1))
    await viewer.wait()
    return (viewer.completed_at - began) / 1000


async def first_delta(bench):
    """From sending the prompt to the first delta."""
    target = bench.shared

    async def attempt():
        return await prompt_to_delta(target, *await target.watched(1))

    await attempt()
    return {"first delta, p50 ms": await repeated(attempt, bench.seconds(2), at_least=3)}


async def request_rate(target, request, seconds):
    connections, count = [await target.connect() for _ in range(8)], 0
    deadline = time.monotonic() + seconds

    async def client(connection):
        nonlocal count
        while time.monotonic() < deadline:
            await connection.request(*request)
            count += 1

    with Stopwatch() as watch:
        await asyncio.gather(*map(client, connections))
    return count / watch.seconds


async def history(bench):
    """Eight clients read the newest 100 messages of a Session, and a list of 20 Sessions."""
    if not bench.kind.runs_agents:
        return {}
    target = bench.shared
    for _ in range(20):
        await target.create()
    request = await target.converse(50)
    answer = await (await target.connect()).request(*request)
    assert answer.count(FILLERS["answer"].encode()) == 50
    requests = {"history": request, "list": target.listing}
    if isinstance(target, Greenroom):
        older = await past_newest(await target.connect(), request[1].partition("?")[0])
        requests["history, not from memory"] = "GET", older
    return {
        f"{name}, requests a second": await request_rate(target, request, bench.seconds(1.5))
        for name, request in requests.items()
    }


async def replay(bench):
    """A late viewer reads a Turn from its start; Greenroom is restarted first."""
    target, count = bench.shared, bench.size(bench.kind.replay_count)
    session, _ = await one_burst(target, count)
    rate = await repeated(lambda: one_replay(target, session, count), bench.seconds(1.5))
    return {"replay, deltas a second": rate}


async def burst(bench):
    """One Turn flat out, one viewer. A slow server is timed for eight seconds of it."""
    figures, seconds = {}, 8
    for count in map(bench.size, (20_000, 100_000)):
        await one_burst(target := bench.shared, bench.size(500))

        async def attempt(target=target, count=count):
            return (await one_burst(target, count, seconds))[1]

        rate = figures[f"burst of {count:,}, deltas a second"] = await repeated(attempt, bench.seconds(1))
        if rate * seconds < count:  # it is still busy
            bench.clear()
    return figures


async def start_paced(bench, target, sessions, count):
    """Start a Turn in each Session, and only then set the time at which their first deltas are due."""
    gate = bench.folder() / "gate"
    for index, session in enumerate(sessions):
        await target.start(session, plan(count, RATE, index * 1_000_000 // RATE // len(sessions), gate))
    gate.symlink_to(str(now_us() + LEAD_US))
    await asyncio.sleep(LEAD_US / 1e6)


async def lags_of(viewers, patience):
    """In ms. A delta that is still missing `patience` seconds after the last was due counts as that late."""
    with Stopwatch(), suppress(TimeoutError):
        async with asyncio.timeout(viewers[0].count / RATE + patience):
            for viewer in viewers:
                await viewer.complete.wait()
    lags = [lag for viewer in viewers for lag in viewer.lags()]
    if missing := sum(viewer.count for viewer in viewers) - len(lags):
        print(f"  {missing:,} deltas had not come {patience} s after the end", file=sys.stderr)
    return lags + [patience * 1000] * missing


async def _paced_p99(bench, sessions, viewers_each, patience):
    target, count = bench.shared, round(RATE * bench.seconds(4))
    ids, viewers = [await target.create() for _ in range(sessions)], []
    for session in ids * viewers_each:
        viewers.append(Viewer(count))
        await target.watch(session, viewers[-1])
    await start_paced(bench, target, ids, count)
    lag = percentile(await lags_of(viewers, patience), 99)
    await target.hang_up()
    return lag


async def live(bench):
    """How many Sessions, each at 50 deltas a second with a viewer, keep p99 lag within 100 ms."""
    ladder = [0, *sorted({bench.size(sessions) for sessions in LADDER})]
    passed, failed, rung = 0, len(ladder), bench.live_rung or min(3, len(ladder) - 1)
    while failed - passed > 1:
        lag = await _paced_p99(bench, ladder[rung], 1, patience=0.5)
        print(f"  p99 of {lag:,.0f} ms at {ladder[rung]} Sessions", file=sys.stderr)
        if lag <= LAG_LIMIT_MS:
            passed, rung = rung, rung + 1
        else:
            failed, rung = rung, rung - 1
            bench.clear()
    bench.live_rung = max(passed, 1)
    return {"live, Sessions": ladder[passed]}


async def fan_out(bench):
    """One such Session with 1,000 viewers."""
    viewers = bench.size(1000)
    lag = await _paced_p99(bench, 1, viewers, patience=5)
    bench.clear()
    return {f"fan-out to {viewers:,}, p99 ms": lag}
