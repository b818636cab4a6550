"""The servers under load. Each runs in a process of its own, on loopback."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import postgres
from tests.support.api import SESSIONS, blocks
from tests.support.servers import ADMIN_KEY, ROOT, ServerProcess
from tests.support.worker import INTERNAL

from .deltas import plan
from .load import PATIENCE, Connection, Viewer

OUTSIDER = [sys.executable, "-m", "benchmarks.outsiders"]
CONFIG = f"""
[internal]
key = "{INTERNAL["key"]}"
[agents]
bench = {{ python = "benchmarks.agent:agent", approval = "yolo", sandbox = false }}
on_asyncio = {{ python = "benchmarks.agent:on_asyncio", loop = "asyncio" }}
with_tools = {{ python = "benchmarks.agent:with_tools" }}
acp = {{ acp = {json.dumps([*OUTSIDER, "acp"])}, pass_env = ["PYTHONPATH"] }}
"""


def fresh_postgres():
    binaries = postgres.find_binaries()
    assert binaries, "PostgreSQL's initdb is not installed"
    return postgres.running_cluster(binaries, fsync=True)


@contextmanager
def running(command, folder, port=None, env=None):
    """A process, ready once it accepts connections on `port`. It inherits no setting or key of yours."""
    with tempfile.TemporaryFile("w+") as log:
        environment = {"PATH": os.environ["PATH"], "HOME": folder, "PYTHONPATH": ROOT, **(env or {})}
        process = psutil.Popen(list(map(str, command)), cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            while port:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                assert process.poll() is None, os.pread(log.fileno(), 9000, 0).decode()
                time.sleep(0.05)
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in [process, *process.children(recursive=True)]:
                    member.kill()
            process.wait()


class Bench:
    """What a workload is given: servers of one `kind`, and sizes. Closing `stack` clears it all away."""

    def __init__(self, kind, scale):
        self.kind, self._scale = kind, scale
        self.stack, self._shared = ExitStack(), None
        self.live_rung = None  # where the last round found the limit, and the next looks first

    def size(self, usual):
        return max(round(usual * self._scale), 2)

    def seconds(self, usual):
        return max(usual * min(self._scale, 1), 0.3)

    def folder(self):
        return Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="greenroom-bench-")))

    def place(self):
        """An empty folder and database."""
        folder = self.folder()
        if self.kind is GreenroomOnPostgres:
            return folder, self.stack.enter_context(fresh_postgres()).url()
        return folder, f"sqlite:///{folder}/data/greenroom.db"

    def start(self, *place, **options):
        target = self.stack.enter_context(self.kind.running(*place or self.place(), **options))
        self.stack.callback(target.disconnect)
        return target

    @property
    def shared(self):
        """A server that the next workload may use too, unless `clear` is called. Peers start slowly."""
        self._shared = self._shared or self.start()
        return self._shared

    def clear(self):
        self._shared = None
        self.stack.close()


class Target:
    """`create` makes a Session, `watch` attaches a viewer, and `start` runs one Turn to a plan."""

    headers = None
    runs_agents = True
    replay_count = 100_000

    def __init__(self, port):
        self.port = port
        self._opened, self._idle = [], []

    async def connect(self):
        self._opened.append(await Connection.open(self.port, self.headers))
        return self._opened[-1]

    async def call(self, *request):
        self._idle = [connection for connection in self._idle if not connection.closed]
        connection = self._idle.pop() if self._idle else await self.connect()
        result = await connection.json(*request)
        self._idle.append(connection)
        return result

    async def stream(self, method, path, viewer, body=None, headers=None):
        connection = await self.connect()
        connection.send(method, path, body, headers, viewer.feed)
        assert (status := await connection.started) == 200, (status, path)
        return connection

    async def watched(self, count=0, until=None):
        """A new Session and its viewer."""
        session, viewer = await self.create(), Viewer(count, until)
        await self.watch(session, viewer)
        return session, viewer

    def disconnect(self):
        for connection in self._opened:
            connection.close()
        self._opened, self._idle = [], []

    async def hang_up(self):
        self.disconnect()
        await asyncio.sleep(0.2)

    async def prepare_replay(self, session):
        await self.hang_up()


class Greenroom(Target):
    name = "Greenroom"
    agent = "bench"
    runs = "true"  # as its own clients ask
    listing = ("GET", f"{SESSIONS}?limit=20")

    def __init__(self, server):
        super().__init__(int(server.url.rpartition(":")[2]))
        self.server = server
        self.headers = {"Authorization": f"Bearer {ADMIN_KEY}"}

    @classmethod
    @contextmanager
    def running(cls, folder, database, config="", env=None):
        with ServerProcess(folder, database, CONFIG + config, env) as server:
            yield cls(server)

    @property
    def process(self):
        return psutil.Process(self.server.process.pid)

    async def command(self, path, body):
        return await self.call("POST", path, body, {"Idempotency-Key": uuid.uuid4().hex})

    async def cli(self, *arguments):
        server, command = self.server, [sys.executable, "-m", "greenroom", *arguments]
        process = await asyncio.create_subprocess_exec(
            *command, cwd=server.folder, env=server.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        _, errors = await process.communicate()
        assert process.returncode == 0, (arguments, errors)

    async def create(self):
        return (await self.command(SESSIONS, {"agent_id": self.agent}))["id"]

    async def watch(self, session, viewer):
        return await self.stream("GET", f"{SESSIONS}/{session}/events?stream=true&runs={self.runs}", viewer)

    async def start(self, session, prompt):
        body = {"type": "agent.session.input.message", "input": blocks(prompt)}
        return await self.command(f"{SESSIONS}/{session}/events", body)

    async def wait_idle(self, session):
        async with asyncio.timeout(PATIENCE):
            while True:
                now = await self.call("GET", f"{SESSIONS}/{session}")
                if "active_turn" not in now and now["snapshot_through_sequence"] == now["last_event_id"]:
                    return
                await asyncio.sleep(0.02)

    async def restart(self):
        await self.hang_up()
        self.server.stop()
        self.server.start()

    async def prepare_replay(self, session):
        await self.wait_idle(session)
        await self.restart()
        await self.wait_idle(session)

    async def converse(self, turns):
        """Returns the request for the newest messages of a new Session with that many Turns."""
        session = await self.create()
        for _ in range(turns):
            await self.start(session, plan(1, filler="answer"))
            await self.wait_idle(session)
        return "GET", f"{SESSIONS}/{session}/transcript/items?limit=100"

    async def capture(self, command):
        """Run a command. Returns the path of what it printed."""
        session, viewer = await self.watched(until=b"turn.completed")
        await self.start(session, f"${command}")
        await viewer.wait()
        artifacts = [
            view["artifact"] for view in (await self.call("GET", f"{SESSIONS}/{session}/artifacts"))["data"]
        ]
        largest = max(artifacts, key=lambda artifact: artifact["byte_length"])
        return f"{SESSIONS}/{session}/artifacts/{largest['id']}/content?revision={largest['revision']}"


async def past_newest(connection, path):
    """The path of the page before the newest message. Unlike the newest page, it is read every time."""
    page = await connection.json("GET", f"{path}?limit=1")
    return f"{path}?limit=100&cursor={page.get('next_cursor') or page['older_cursor']}"


class GreenroomOnPostgres(Greenroom):
    name = "Greenroom on PostgreSQL"


class GreenroomWithoutRuns(Greenroom):
    name = "Greenroom, no runs"
    runs = "false"


class BareLoop(Target):
    name = "bare loop"

    @classmethod
    @contextmanager
    def running(cls, folder, database):
        port = postgres.free_port()
        with running([sys.executable, "-m", "benchmarks.bare_loop", port], folder, port):
            yield cls(port)

    async def create(self):
        return str(uuid.uuid4())

    async def watch(self, session, viewer):
        return await self.stream("GET", f"/{session}", viewer)

    async def start(self, session, prompt):
        await self.call("POST", f"/{session}", prompt.encode())
