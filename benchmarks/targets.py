"""The servers under load. Each runs in a process of its own, on loopback."""

import asyncio
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager

import psutil

from tests.support.api import SESSIONS, blocks
from tests.support.postgres import free_port
from tests.support.servers import ADMIN_KEY, ROOT, ServerProcess
from tests.support.worker import INTERNAL

from .load import Connection

CONFIG = f"""
[internal]
key = "{INTERNAL["key"]}"
[agents.bench]
python = "benchmarks.agent:agent"
approval = "yolo"
sandbox = false
[agents.on_asyncio]
python = "benchmarks.agent:on_asyncio"
loop = "asyncio"
"""


@contextmanager
def listening(command, port, folder, env=None):
    """A process that is ready once it accepts connections."""
    with (folder / "server.log").open("a") as log:
        environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=log, stderr=subprocess.STDOUT)
    try:
        while True:
            try:
                socket.create_connection(("127.0.0.1", port)).close()
                break
            except OSError:
                assert process.poll() is None, (folder / "server.log").read_text()
                time.sleep(0.1)
        yield process
    finally:
        for member in [*process.children(recursive=True), process]:
            member.kill()
        process.wait()


class Target:
    """`create` makes a Session, `watch` attaches a viewer, and `start` runs one Turn to a plan."""

    headers = None
    repeats = 9
    replay_count = 100_000
    lead_us = 5000  # for each Session, to start its Turn before its first delta is due

    def __init__(self, port):
        self.port = port
        self._opened, self._idle = [], []

    async def connect(self):
        self._opened.append(await Connection.open(self.port, self.headers))
        return self._opened[-1]

    async def call(self, *request):
        connection = self._idle.pop() if self._idle else await self.connect()
        result = await connection.json(*request)
        self._idle.append(connection)
        return result

    async def stream(self, method, path, viewer, body=None, headers=None):
        connection = await self.connect()
        connection.send(method, path, body, headers, viewer.feed)
        assert await connection.started == 200
        return connection

    async def hang_up(self):
        for connection in self._opened:
            connection.close()
        self._opened, self._idle = [], []
        await asyncio.sleep(0.2)

    async def prepare_replay(self, session):
        await self.hang_up()


class Greenroom(Target):
    name = "Greenroom"
    agent = "bench"

    def __init__(self, server):
        super().__init__(int(server.url.rpartition(":")[2]))
        self.server = server
        self.headers = {"Authorization": f"Bearer {ADMIN_KEY}"}

    @classmethod
    @contextmanager
    def running(cls, folder, database=None):
        with ServerProcess(folder, database, CONFIG) as server:
            yield cls(server)

    @property
    def process(self):
        return psutil.Process(self.server.process.pid)

    async def command(self, path, body):
        return await self.call("POST", path, body, {"Idempotency-Key": uuid.uuid4().hex})

    async def create(self):
        return (await self.command(SESSIONS, {"agent_id": self.agent}))["id"]

    async def watch(self, session, viewer):
        return await self.stream("GET", f"{SESSIONS}/{session}/events?stream=true", viewer)

    async def start(self, session, plan):
        await self.command(
            f"{SESSIONS}/{session}/events", {"type": "agent.session.input.message", "input": blocks(plan)}
        )

    async def wait_idle(self, session):
        while True:
            state = await self.call("GET", f"{SESSIONS}/{session}")
            if "active_turn" not in state and state["snapshot_through_sequence"] == state["last_event_id"]:
                return
            await asyncio.sleep(0.05)

    async def prepare_replay(self, session):
        await self.hang_up()
        self.server.stop()
        self.server.start()
        await self.wait_idle(session)


class BareLoop(Target):
    name = "bare loop"

    @classmethod
    @contextmanager
    def running(cls, folder, database=None):
        port = free_port()
        with listening([sys.executable, "-m", "benchmarks.bare_loop", str(port)], port, folder):
            yield cls(port)

    async def create(self):
        return str(uuid.uuid4())

    async def watch(self, session, viewer):
        return await self.stream("GET", f"/{session}", viewer)

    async def start(self, session, plan):
        await self.call("POST", f"/{session}", plan.encode())
