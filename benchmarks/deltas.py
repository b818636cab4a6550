"""The deltas that every benchmarked server streams: about 20 bytes, with a number and the time they were due.

A starved producer therefore shows as lag. This file imports only the standard library, so peers can use it.
"""

import json
import os
import time

FILLERS = {
    "": "",
    "CJK": "每个令牌先写入磁盘、それから配信",
    "4 KB": 'A line of "code", <with> escapes.\n' * 120,
    "answer": "An answer of about the usual length. " * 10,
}


def now_us():
    return time.monotonic_ns() // 1000  # one clock for all processes of a machine


def plan(count, rate=0, start=0, gate=None, filler=""):
    """A prompt for `count` deltas: flat out, or `rate` a second from `start`, in microseconds.

    With a `gate`, the producer waits for that symbolic link, and `start` counts from the time it names.
    """
    return json.dumps([count, rate, start, gate and str(gate), filler])


async def produce(prompt, sleep, say):
    count, rate, start, gate, filler = json.loads(prompt)
    while gate and not os.path.islink(gate):  # noqa: ASYNC240
        await sleep(0.2)
    start += int(os.readlink(gate)) if gate else 0 if rate else now_us()
    filler = FILLERS[filler]
    for number in range(count):
        due = start + number * 1_000_000 // rate if rate else start
        if rate and (early := due - now_us()) > 0:
            await sleep(early / 1e6)
        await say(f"{filler}~{due}:{number}~")
