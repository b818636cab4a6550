"""Sessions that are written, rebuilt, forked, deleted and collected, until told to stop."""

from collections import defaultdict
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio

from greenroom_actors.usecases.admission import MAX_FORKS
from tests.support.api import SESSIONS, ok


async def producer(turn):
    await turn.say("wrong")
    await turn.retract()
    await turn.run(f"head -c {turn.text} /dev/urandom | base64")
    for number in range(40):
        await turn.say(f"{number},")
        await trio.lowlevel.checkpoint()


AGENTS = {"producer": {"python": producer, "approval": "yolo", "sandbox": False}}
SOAK = [pytest.mark.soak, pytest.mark.timeout(900)]
LOADS = [(3, 2000), pytest.param(100, 2_000_000, marks=SOAK)]  # Sessions, and each command's output


@asynccontextmanager
async def busy(api, sessions, output=2000, turns=10_000):
    """Gives `turns`, a count, and `seen`, the events that clients were shown of the Sessions that stay."""
    load, stop = SimpleNamespace(turns=0, seen=defaultdict(list)), trio.Event()
    forks = trio.Semaphore(MAX_FORKS)

    async def work(number):
        session = await api.create("producer")
        while not stop.is_set() and load.turns < turns:
            events = await api.turn(session, str(output))
            assert events[-1]["type"] == "turn.completed", events[-1]
            load.seen[session] += events
            load.turns += 1
            if number % 3 == 0:
                ok(await api.post(f"/v1/admin/sessions/{session}/rebuild"))
            elif number % 3 == 1:
                del load.seen[session]
                async with forks:
                    parent, session = session, ok(await api.fork(session))["id"]
                ok(await api.command("DELETE", f"{SESSIONS}/{parent}"))

    async with trio.open_nursery() as nursery:
        for number in range(sessions):
            nursery.start_soon(work, number)
        yield load
        stop.set()
