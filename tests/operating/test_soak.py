"""Mixed load for a long time: nothing that the server holds may go on growing."""

import os
import random
import statistics
from collections import Counter

import pytest
import trio

from tests.contract.support import send_raw, sequences, transition
from tests.contract.test_sse import request_line
from tests.outputs.test_artifacts import content_of, result_in
from tests.support.agents import script
from tests.support.api import SESSIONS, ok, text_of
from tests.support.socket import open_socket

from .support import Process, frame, metrics, raw_socket

SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
SAMPLES = 120
CONFIG = """
sessions.idle_timeout = 2
retention.deletion_grace = 2
[agents.yolo]
python = "tests.support.agents:scripted"
approval = "yolo"
"""
# How far the last third's median may lie above the middle third's: a factor, and then a margin.
LEVEL = {"memory (MiB)": (1.05, 10), "open files": (1.1, 10), "tasks": (1.1, 40), "WAL (MiB)": (1.1, 8)}


class Clients:
    """Each method is one client's whole visit. All of them check what they get."""

    def __init__(self, server, api):
        self.server, self.api, self.dice, self.done = server, api, random.Random(1), Counter()

    async def reconnecting(self):
        session, events = await self.api.create("scripted", script(["count", 500, 0.002])), []
        while not (events and events[-1]["terminal"]):
            async with self.api.follow(session, len(events)) as stream:
                with trio.move_on_after(self.dice.uniform(0.05, 0.4)):
                    await stream.until()
            events += stream.events
            self.done["reconnections"] += 1
        assert sequences(events) == list(range(1, 505))
        assert text_of(events) == "".join(f"{number}," for number in range(500))
        return session

    async def chatting(self):
        async with open_socket(self.api.url, self.api.key) as socket:
            await socket.ask("watch_sessions")
            await socket.subscribe(session := await self.api.create("scripted"))
            ok(await self.api.submit(session, script(["count", 2000], ["approve", "deploy"])))
            await socket.until(session, "action.updated")
            ok(await self.api.answer(await self.api.pending_action(session), "allow"))
            assert text_of(await socket.until(session)).endswith("1999,[True]")
        return session

    async def cancelling(self):
        async with self.api.follow(session := await self.api.create("scripted")) as stream:
            turn = ok(await self.api.submit(session, script(["count", 10**9, 0.005])))["turn_id"]
            await trio.sleep(self.dice.uniform(0, 1))
            ok(await self.api.cancel(session, turn))
            assert (await stream.until())["type"] == "turn.cancelled"
        return session

    async def stalling(self):
        session = await self.api.create("flood")
        async with (
            await send_raw(self.server.raw, request_line(session)),
            await raw_socket(self.server.raw) as socket,
        ):
            await socket.send_all(frame(b'{"type":"subscribe","id":1,"sessionId":"%b"}' % session.encode()))
            await self.api.turn(session, "100")
            await trio.sleep(self.dice.uniform(1, 5))
        return session

    async def downloading(self):
        session = await self.api.create("yolo")
        events = await self.api.turn(session, script(["run", "head -c 2000000 /dev/urandom"]))
        assert len(await content_of(self.api, result_in(events)["artifacts"][0])) == 2_000_000
        return session

    async def keep_visiting(self, visit):
        while True:
            session = await visit()
            self.done["Turns"] += 1
            self.done["events"] += (await self.api.read(session))["last_event_id"]
            assert len(await self.api.items(session)) >= 1
            await self.api.read(SESSIONS)
            await self.api.read("/v1/agents/search", query="deploy")
            if self.dice.random() < 0.8:
                ok(await transition(self.api, session, "delete"))
            await trio.sleep(self.dice.uniform(0, 0.5))


@pytest.mark.soak
@pytest.mark.timeout(SECONDS + 180)
async def test_memory_files_tasks_and_the_wal_level_off(tmp_path, database_url, capsys):
    samples, wal = {}, tmp_path / "data/greenroom.db-wal"
    with Process(tmp_path, database_url, CONFIG) as server:
        async with server.api() as api, trio.open_nursery() as nursery:
            clients = Clients(server, api)
            visits = [clients.reconnecting] * 6 + [clients.chatting, clients.cancelling, clients.stalling] * 2
            for visit in [*visits, clients.downloading]:
                nursery.start_soon(clients.keep_visiting, visit)
            started = trio.current_time()
            for number in range(1, SAMPLES + 1):
                await trio.sleep_until(started + SECONDS * number / SAMPLES)
                found = await metrics(api)
                now = {"memory (MiB)": server.memory() / 2**20, "open files": server.system.num_fds()}
                now |= {"tasks": found["tasks"]} | (
                    {"WAL (MiB)": wal.stat().st_size / 2**20} if wal.exists() else {}
                )
                for name, value in now.items():
                    samples.setdefault(name, []).append(value)
            nursery.cancel_scope.cancel()
        assert server.stop() == 0

    third = SAMPLES // 3
    medians = {
        name: [statistics.median(all[n * third :][:third]) for n in range(3)] for name, all in samples.items()
    }
    with capsys.disabled():
        totals = ", ".join(f"{count:,} {name}" for name, count in clients.done.items())
        print(f"\n{database_url.split(':')[0]}, {SECONDS:.0f} s: {totals}")
        print(f"{'median of third':16}{1:8}{2:8}{3:8}{'peak':>8}")
        for name, values in medians.items():
            print(f"{name:16}" + "".join(f"{value:8.0f}" for value in [*values, max(samples[name])]))
    for name, (_, middle, last) in medians.items():
        factor, margin = LEVEL[name]
        assert last <= middle * factor + margin, name
    assert not any(count for name, count in found.items() if name.startswith("restarts_total"))
    assert "Traceback" not in server.log.read_text()
