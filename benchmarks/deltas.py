"""The deltas that every benchmarked server streams: about 20 bytes, with a number and the time they were due.

A starved producer therefore shows as lag. This file imports nothing, so that the peers can use it too.
"""

import time


def now_us():
    return time.monotonic_ns() // 1000  # one clock for all processes of a machine


async def produce(plan, sleep, say):
    """`plan` is "COUNT RATE START": `RATE` a second from `START` in microseconds, or flat out at rate 0."""
    count, rate, start = map(int, plan.split())
    for number in range(count):
        due = start + number * 1_000_000 // rate if rate else start
        if rate and (early := due - now_us()) > 0:
            await sleep(early / 1e6)
        await say(f"~{number}:{due}~")
