"""Other servers, for `--peers`. Each is installed from its registry into an environment of its own."""

import asyncio
import json
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.support import postgres

from .deltas import produce
from .targets import Target, listening

HOME = Path(sys.prefix) / "peers"

_GRAPH = """
import asyncio
from typing import TypedDict

from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph

from benchmarks.deltas import produce


class State(TypedDict):
    plan: str


async def talk(state):
    write = get_stream_writer()

    async def say(text):
        write(text)

    await produce(state["plan"], asyncio.sleep, say)
    return {}


graph = StateGraph(State).add_node(talk).add_edge(START, "talk").compile()
"""

_DURABLE_STREAMS = """
import { DurableStreamTestServer } from "@durable-streams/server";
const [port, dataDir] = process.argv.slice(2);
await new DurableStreamTestServer({ host: "127.0.0.1", port: Number(port), dataDir }).start();
"""


class Aegra(Target):
    """An agent server. Its events stay in memory, which is its fastest mode. Needs Python 3.12 or later."""

    name = "Aegra 0.11"
    repeats = 1
    replay_count = 9_000  # it keeps a run's last 10,000 events
    lead_us = 40_000

    @classmethod
    @contextmanager
    def running(cls, folder, database=None):
        if not (uvicorn := HOME / "aegra/bin/uvicorn").exists():
            subprocess.run([sys.executable, "-m", "venv", HOME / "aegra"], check=True)
            packages = ["aegra-api==0.11.0", "uvloop", "httptools"]
            subprocess.run(
                [HOME / "aegra/bin/pip", "install", "-q", "--disable-pip-version-check", *packages],
                check=True,
            )
        (folder / "graph.py").write_text(_GRAPH)
        (folder / "aegra.json").write_text(json.dumps({"graphs": {"bench": "./graph.py:graph"}}))
        port = postgres.free_port()
        with postgres.running_cluster(postgres.find_binaries(), fsync=True) as cluster:
            env = {"DATABASE_URL": cluster.url(), "LOG_LEVEL": "ERROR", "LANGSMITH_TRACING": "false"}
            command = [
                uvicorn,
                "aegra_api.main:app",
                "--host",
                "127.0.0.1",
                "--port",
                str(port),
                "--no-access-log",
            ]
            with listening(command, port, folder, env):
                yield cls(port)

    def __init__(self, port):
        super().__init__(port)
        self._waiting, self._runs = {}, {}

    async def create(self):
        return (await self.call("POST", "/threads", {}))["thread_id"]

    async def watch(self, session, viewer):
        """A stream belongs to a run, so a viewer that comes first waits for it."""
        if session in self._runs:
            path = f"/threads/{session}/runs/{self._runs[session]}/stream"
            await self.stream("GET", path, viewer, headers={"Last-Event-ID": "-1"})
        else:
            self._waiting.setdefault(session, []).append(viewer)

    async def start(self, session, plan):
        run = {
            "assistant_id": "bench",
            "input": {"plan": plan},
            "stream_mode": ["custom"],
            "stream_resumable": True,
        }
        first, *others = self._waiting.pop(session)
        await self.stream("POST", f"/threads/{session}/runs/stream", first, run)
        if others:
            await self._find_run(session)
            for viewer in others:
                await self.watch(session, viewer)

    async def _find_run(self, session):
        self._runs[session] = (await self.call("GET", f"/threads/{session}/runs"))[0]["run_id"]

    async def prepare_replay(self, session):
        await asyncio.sleep(1)
        await self._find_run(session)


class DurableStreams(Target):
    """A log server with fsync and no agent: the protocol's reference server, not its production one."""

    name = "Durable Streams"
    repeats = 3

    @classmethod
    @contextmanager
    def running(cls, folder, database=None):
        home, port = HOME / "durable-streams", postgres.free_port()
        if not (home / "node_modules").exists():
            quiet = ["--silent", "--no-audit", "--no-fund", "--no-update-notifier"]
            subprocess.run(
                ["npm", "install", *quiet, "--prefix", home, "@durable-streams/server@0.3.7"], check=True
            )
        (home / "serve.mjs").write_text(_DURABLE_STREAMS)
        with listening(["node", home / "serve.mjs", str(port), folder / "streams"], port, folder):
            yield cls(port)

    def __init__(self, port):
        super().__init__(port)
        self._producers = set()

    async def create(self):
        await self.call("PUT", f"/{(session := uuid.uuid4().hex)}")
        return session

    async def watch(self, session, viewer):
        await self.stream("GET", f"/{session}?offset=-1&live=sse", viewer)

    async def start(self, session, plan):
        """The load generator is the producer, and posts whatever has come due in one batch."""
        due = asyncio.Queue(512)

        async def post():
            while True:
                batch = [await due.get()]
                batch += [due.get_nowait() for _ in range(due.qsize())]
                await self.call("POST", f"/{session}", batch)

        self._producers |= {
            asyncio.create_task(post()),
            asyncio.create_task(produce(plan, asyncio.sleep, due.put)),
        }

    async def hang_up(self):
        while self._producers:
            self._producers.pop().cancel()
        await super().hang_up()


PEERS = [Aegra, DurableStreams]
