"""Other servers, each in its fastest fair setup, and installed from its registry into a folder of its own."""

import asyncio
import json
import shutil
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

from greenroom_actors.sessions.log import MAX_PENDING_EVENTS
from tests.support.postgres import free_port

from .deltas import FILLERS, plan, produce
from .load import PATIENCE, Viewer
from .targets import Target, fresh_postgres, running

HOME = Path(sys.prefix) / "peers"

_GRAPH = """
import asyncio
from typing import TypedDict

from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph

from benchmarks.deltas import produce


class State(TypedDict):
    plan: str
    messages: list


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


def _newer_python():
    on_path = filter(None, map(shutil.which, ["python3.13", "python3.12"]))
    from_pyenv = sorted(Path.home().glob(".pyenv/versions/3.1[2-9].*/bin/python"))
    for python in sys.executable, *on_path, *from_pyenv:
        check = [python, "-c", "import sys; assert sys.version_info >= (3, 12)"]
        if subprocess.run(check, capture_output=True).returncode == 0:
            return python
    sys.exit("The peers need Python 3.12 or later. Put python3.12 or python3.13 on PATH.")


class Peer(Target):
    @classmethod
    def install(cls):
        receipt = cls.home / "installed"
        if not receipt.exists() or receipt.read_text() != cls.packages:
            print(f"Installing {cls.packages}", file=sys.stderr)
            for command in cls.installation():
                subprocess.run(command, check=True)
            receipt.write_text(cls.packages)


class GraphServer(Peer):
    """LangGraph's API, with a graph of one node that is checkpointed only when a run ends."""

    replay_count = 9_000  # Aegra keeps a run's last 10,000 events
    listing = ("POST", "/threads/search", {"limit": 20})

    def __init__(self, port):
        super().__init__(port)
        self._waiting, self._runs = {}, {}

    @classmethod
    def installation(cls):
        yield [_newer_python(), "-m", "venv", "--clear", cls.home]
        yield [cls.home / "bin/pip", "install", "-qq", "--disable-pip-version-check", *cls.packages.split()]

    @staticmethod
    def write_graph(config):
        config.with_name("graph.py").write_text(_GRAPH)
        graphs = {"bench": "./graph.py:graph"}
        config.write_text(json.dumps({"graphs": graphs, "dependencies": ["."], "disable_persistence": True}))

    async def create(self):
        return (await self.call("POST", "/threads", {}))["thread_id"]

    async def watch(self, session, viewer):
        """A stream belongs to a run, so a viewer that comes first waits for it."""
        if session in self._runs:
            path = f"/threads/{session}/runs/{self._runs[session]}/stream"
            await self.stream("GET", path, viewer, headers={"Last-Event-ID": "-1"})
        else:
            self._waiting.setdefault(session, []).append(viewer)

    async def start(self, session, prompt, **state):
        run = {"assistant_id": "bench", "input": {"plan": prompt, **state}, "stream_mode": ["custom"]}
        run |= {"stream_resumable": True, "durability": "exit"}
        first, *others = self._waiting.pop(session)
        connection = await self.stream("POST", f"/threads/{session}/runs/stream", first, run)
        if others:
            await self._find_run(session)
            for viewer in others:
                await self.watch(session, viewer)
        return connection

    async def _find_run(self, session):
        self._runs[session] = (await self.call("GET", f"/threads/{session}/runs"))[0]["run_id"]

    async def prepare_replay(self, session):
        await asyncio.sleep(0.3)
        await self._find_run(session)

    async def converse(self, turns):
        """A thread's state is read whole, so it holds just the messages that are asked for."""
        texts = {"user": plan(1), "assistant": FILLERS["answer"]}
        messages = [{"id": uuid.uuid4().hex, "role": r, "content": t} for r, t in [*texts.items()] * turns]
        await self.watch(session := await self.create(), Viewer(1))
        await (await self.start(session, plan(1), messages=messages)).done
        await asyncio.sleep(0.3)
        return "GET", self.history.format(session)


class Aegra(GraphServer):
    """Its events stay in memory, which is its fastest mode. The rest is in PostgreSQL."""

    name = "Aegra 0.11"
    home, packages = HOME / "aegra", "aegra-api==0.11.0 uvloop httptools"
    history = "/threads/{}/state"

    @classmethod
    @contextmanager
    def running(cls, folder, database):
        cls.write_graph(folder / "aegra.json")
        command = [cls.home / "bin/uvicorn", "aegra_api.main:app", "--no-access-log"]
        command += ["--timeout-keep-alive", PATIENCE]  # or it may hang up just as a request leaves
        command += ["--host", "127.0.0.1", "--port", port := free_port()]
        with fresh_postgres() as cluster:
            env = {"DATABASE_URL": cluster.url(), "LOG_LEVEL": "ERROR", "LANGSMITH_TRACING": "false"}
            with running(command, folder, port, env):
                yield cls(port)


class LangGraph(GraphServer):
    """The development server, with everything in memory. The production one needs a licence."""

    name = "LangGraph 0.16 dev"
    home, packages = HOME / "langgraph", "langgraph-cli[inmem]==0.4.40 langgraph-api==0.16.7"
    history = "/threads/{}"  # which has the values, and is quicker than /state
    listing = (
        "POST",
        "/threads/search",
        {"limit": 20, "select": ["thread_id", "created_at", "updated_at", "metadata", "status"]},
    )

    @classmethod
    @contextmanager
    def running(cls, folder, database):
        cls.write_graph(folder / "langgraph.json")
        command = [cls.home / "bin/langgraph", "dev", "--no-browser", "--no-reload", "--allow-blocking"]
        command += ["--n-jobs-per-worker", 1000, "--host", "127.0.0.1", "--port", port := free_port()]
        env = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true"}
        with running(command, folder, port, env | {"LANGSMITH_TRACING": "false", "LOG_LEVEL": "ERROR"}):
            yield cls(port)


class DurableStreams(Peer):
    """A log server with fsync and no agent: the protocol's reference server, not its production one."""

    name = "Durable Streams 0.3.7"
    home, packages = HOME / "durable-streams", "@durable-streams/server@0.3.7"
    runs_agents = False
    BATCH = MAX_PENDING_EVENTS  # as many as Greenroom lets an agent run ahead by

    def __init__(self, port):
        super().__init__(port)
        self._producers = []

    @classmethod
    def installation(cls):
        quiet = ["--silent", "--no-audit", "--no-fund", "--no-update-notifier"]
        yield ["npm", "install", *quiet, "--prefix", cls.home, cls.packages]

    @classmethod
    @contextmanager
    def running(cls, folder, database):
        (script := cls.home / "serve.mjs").write_text(_DURABLE_STREAMS)
        with running(["node", script, port := free_port(), folder / "streams"], folder, port):
            yield cls(port)

    async def create(self):
        await self.call("PUT", f"/{(session := uuid.uuid4().hex)}")
        return session

    async def watch(self, session, viewer):
        await self.stream("GET", f"/{session}?offset=-1&live=sse", viewer)

    async def start(self, session, prompt):
        """The load generator is the producer. It fills the next batch while one is being posted."""
        due, filled, taken = [], asyncio.Event(), asyncio.Event()

        async def say(text):
            due.append(text)
            filled.set()
            if len(due) == self.BATCH:
                taken.clear()
                await taken.wait()

        async def post():
            while await filled.wait():
                batch, due[:] = due[:], []
                filled.clear()
                taken.set()
                await self.call("POST", f"/{session}", batch)

        self._producers += map(asyncio.create_task, (post(), produce(prompt, asyncio.sleep, say)))

    def disconnect(self):
        while self._producers:
            self._producers.pop().cancel()
        super().disconnect()


PEERS = {"aegra": Aegra, "langgraph": LangGraph, "durable-streams": DurableStreams}
