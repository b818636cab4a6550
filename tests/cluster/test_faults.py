"""Three real nodes under seeded faults. Whatever happens, the promises hold.

The variable FAULT_SEED picks another run.
"""

import os
import random
import signal
from collections import Counter
from contextlib import AsyncExitStack, ExitStack

import pytest
import trio

from tests.support.api import eventually
from tests.support.inventory import assert_clean
from tests.support.servers import ServerProcess

from .checker import check_session
from .clients import RECHECK_WINDOW, Clients
from .wire import open_wire

LEASE = 1.5
AGENTS = ["scripted", "resumable"] * 3


class Faults:
    def __init__(self, nodes, wires, database, random):
        self.nodes, self.wires, self.database, self.random = nodes, wires, database, random

    async def inject(self, rounds):
        for _ in range(rounds):
            faults = [self.kill, self.pause, self.drop_connections, self.restart_database, self.drain]
            for fault in self.random.sample(faults, len(faults)):
                await trio.sleep(self.random.uniform(0.3, 1))
                await fault(await self.choose())

    async def choose(self):
        """Mostly a node with much to lose: busy Sessions stay where they are, so one may have none."""
        weights = []
        for node in self.nodes:
            async with node.api() as api:
                status = await api.get("/v1/admin/status")
            weights.append(0.1 + (status.json()["running_turns"] ** 2 if status.is_success else 0))
        return self.random.choices(range(len(self.nodes)), weights)[0]

    async def kill(self, number):
        await trio.to_thread.run_sync(self.nodes[number].kill)
        await trio.sleep(self.random.choice((0, LEASE)))  # back before the others take over, or after
        await trio.to_thread.run_sync(self.nodes[number].start)

    async def drain(self, number):
        assert await trio.to_thread.run_sync(self.nodes[number].stop) == 0
        await trio.to_thread.run_sync(self.nodes[number].start)

    async def pause(self, number):
        self.nodes[number].process.send_signal(signal.SIGSTOP)
        await trio.sleep(LEASE + 1)
        self.nodes[number].process.send_signal(signal.SIGCONT)

    async def drop_connections(self, number):
        wire = self.wires[number]
        wire.cut_at, wire.delivers = b"COMMIT\0", self.random.random() < 0.5
        await trio.sleep(0.3)
        wire.down = True
        wire.cut()
        await trio.sleep(self.random.choice((0, LEASE + 0.5)))
        wire.down, wire.cut_at = False, None

    async def restart_database(self, _):
        await trio.to_thread.run_sync(self.database.crash)
        await trio.to_thread.run_sync(self.database.start)


@pytest.fixture
def faults(tmp_path, own_cluster, s3):
    (tmp_path / "app").mkdir()
    config = (
        f"[cluster]\nlease = {LEASE}\n[events]\nread_grant_recheck_interval = {RECHECK_WINDOW}\n"
        '[agents.resumable]\npython = "tests.support.agents:scripted"\nresumable = true\n'
    )
    with ExitStack() as stack:
        nodes, wires = [], []
        for name in "abc":
            (folder := tmp_path / name).mkdir()
            (folder / "app").symlink_to(tmp_path / "app")
            wires.append(stack.enter_context(open_wire(own_cluster.url())))
            nodes.append(
                stack.enter_context(ServerProcess(folder, f"{wires[-1].url}?sslmode=disable", config, s3.env))
            )
        yield Faults(nodes, wires, own_cluster, random.Random(int(os.environ.get("FAULT_SEED", "1"))))


@pytest.mark.parametrize("rounds", [1, pytest.param(20, marks=[pytest.mark.soak, pytest.mark.timeout(1200)])])
async def test_the_promises_hold_under_kills_pauses_cuts_and_a_database_restart(faults, tmp_path, rounds):
    async with AsyncExitStack() as stack:
        apis = [await stack.enter_async_context(node.api()) for node in faults.nodes]
        clients = Clients(apis, random.Random(faults.random.random()))
        sessions = [await clients.create(agent) for agent in AGENTS]
        async with trio.open_nursery() as viewers:
            async with trio.open_nursery() as talkers:
                for session in sessions:
                    talkers.start_soon(clients.converse, session, viewers)
                talkers.start_soon(clients.revoke_keys, sessions[0])
                await faults.inject(rounds)
                clients.stopping = True
            for session, seen in clients.sessions.items():
                # A busy machine can cost a lease, and so this Turn too.
                endings = [await clients.take_turn(session, seen.streams[0], calm=True)]
                while endings[-1] != "turn.completed":
                    assert len(endings) < 3
                    endings.append(await clients.take_turn(session, seen.streams[0], calm=True))
                await eventually(lambda seen=seen: len(seen.streams[1]) >= len(seen.streams[0]))
            viewers.cancel_scope.cancel()

        api, endings = apis[0], Counter()
        ran = Counter((tmp_path / "app/ran").read_text().split())
        for session, seen in clients.sessions.items():
            resumable = AGENTS[sessions.index(session)] == "resumable"
            endings += check_session(
                seen, await api.events(session), await api.items(session), ran, resumable
            )
        print(dict(endings), sum(ran.values()), "commands,", clients.revocations, "revocations")
        assert endings["turn_interrupted"] + endings["resumed"] and endings["turn.completed"] > len(AGENTS)
        assert endings["joined mid-message"]
        assert clients.revocations and not clients.accepted_after_revocation
        assert len(await api.pages("/v1/agents/sessions")) == len(AGENTS)
        await assert_clean(api)
    for node in faults.nodes:
        assert node.process.poll() is None and "Traceback" not in node.log.read_text(), node.log.read_text()
