"""Workloads that any target can run. Each returns its figures by name."""

import asyncio
from statistics import median

from .deltas import now_us
from .load import Viewer, percentile

RATE = 50
SECONDS = 6
LAG_LIMIT_MS = 100
LADDER = (10, 25, 50, 100, 200, 300, 400, 600, 800)
PATIENCE = 120


async def one_burst(target, count):
    session, viewer = await target.create(), Viewer(count)
    await target.watch(session, viewer)
    began = now_us()
    await target.start(session, f"{count} 0 {began}")
    return session, count / (await asyncio.wait_for(viewer.complete, PATIENCE) - began) * 1e6


async def burst(target):
    """One Turn flat out, one viewer."""
    await one_burst(target, 2000)
    return {
        f"{count:,} deltas, a second": median(
            [(await one_burst(target, count))[1] for _ in range(target.repeats)]
        )
        for count in (20_000, 100_000)
    }


async def replay(target):
    """A late viewer reads a Turn from its start; Greenroom is restarted first."""
    count = target.replay_count
    session, _ = await one_burst(target, count)
    rates = []
    for _ in range(3):
        await target.prepare_replay(session)
        viewer, began = Viewer(count), now_us()
        await target.watch(session, viewer)
        rates.append(count / (await asyncio.wait_for(viewer.complete, PATIENCE) - began) * 1e6)
    return {"deltas a second": median(rates)}


async def _paced(target, sessions, viewers_each):
    """The p99 lag in ms. Turns start spread over a second; one that starts late shows as lag."""
    ids, viewers = [await target.create() for _ in range(sessions)], []
    for session in ids:
        for _ in range(viewers_each):
            viewers.append(Viewer(RATE * SECONDS, timed=True))
            await target.watch(session, viewers[-1])
    lead = 1_000_000 + target.lead_us * (sessions + viewers_each // 2)
    first = now_us() + lead

    async def start(index, session):
        await asyncio.sleep(index * target.lead_us / 1e6)
        await target.start(
            session, f"{RATE * SECONDS} {RATE} {first + index * 1_000_000 // sessions + index * 997 % 20_000}"
        )

    try:
        async with asyncio.timeout(lead / 1e6 + PATIENCE):
            await asyncio.gather(
                *(start(*pair) for pair in enumerate(ids)), *(viewer.complete for viewer in viewers)
            )
    except TimeoutError:
        return float("inf")
    finally:
        await target.hang_up()
    return percentile([lag for viewer in viewers for lag in viewer.lags], 99)


async def live(target):
    """How many Sessions, each at 50 deltas a second with a viewer, keep p99 lag within 100 ms."""
    figures = {"Sessions": 0}
    for sessions in LADDER:
        lag = figures[f"p99 ms at {sessions}"] = await _paced(target, sessions, 1)
        if lag > LAG_LIMIT_MS:
            break
        figures["Sessions"] = sessions
    return figures


async def fan_out(target):
    """One such Session with 1,000 viewers."""
    return {"p99 ms": await _paced(target, 1, 1000)}


async def first_delta(target):
    """From sending the prompt to the first delta."""
    waits = []
    for _ in range(60):
        session, viewer = await target.create(), Viewer(1)
        await target.watch(session, viewer)
        await asyncio.sleep(0.02)
        began = now_us()
        await target.start(session, f"1 0 {began}")
        waits.append((await asyncio.wait_for(viewer.complete, PATIENCE) - began) / 1000)
        await asyncio.sleep(0.02)
    return {"p50 ms": median(waits)}
