"""A node in the test's own Trio run, or `greenroom serve` in a process of its own."""

import os
import signal
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from greenroom.node import open_node
from greenroom.settings import load_settings

from . import agents as scripted_agents
from .api import Api, ok
from .postgres import free_port

ROOT = Path(__file__).parents[2]
ADMIN_KEY = "the-administrators-test-key"


class Running:
    """`api` is the administrator's. `core` is there for what no route shows or does."""

    def __init__(self, node, api, stack):
        self.node, self.core, self.url, self.api = node, node.core, node.url, api
        self.database = node.core.context.database
        self._stack = stack

    async def client(self, secret):
        return await self._stack.enter_async_context(Api(self.url, secret))

    async def actor(self, name, tenant="default", role=None, **fields):
        """An Api for a new key, with `role` on the Workspace `app`. Its `key_id` is set."""
        issued = ok(await self.api.post("/v1/admin/keys", json={"tenant": tenant, "actor": name, **fields}))
        if role:
            ok(
                await self.api.put(
                    "/v1/agents/workspaces/app/grants", json={"tenant": tenant, "actor": name, "role": role}
                )
            )
        api = await self.client(issued["secret"])
        api.key_id = issued["credential"]["id"]
        return api


@asynccontextmanager
async def running_node(folder, database=None, agents=None, **settings):
    """Offers the agents `echo` and `scripted` and the Workspace `app`, which is `folder/app`."""
    (folder / "app").mkdir(exist_ok=True)
    agents = {"echo": scripted_agents.echo, "scripted": scripted_agents.scripted, **(agents or {})}
    sections = {
        name: agent if isinstance(agent, dict) else {"python": agent} for name, agent in agents.items()
    }
    defaults = {"data_dir": folder / "data", "port": 0, "workspaces": {"app": {"path": folder / "app"}}}
    loaded = load_settings(search=False, database=database, agents=sections, **defaults | settings)
    async with open_node(loaded) as node, AsyncExitStack() as stack:
        yield Running(node, await stack.enter_async_context(Api(node.url, node.admin_key)), stack)


class ServerProcess:
    """Offers the same as `running_node`, plus what `config` says. It keeps its port across restarts."""

    wrapper = ()  # a command that sets something up and then becomes the server

    def __init__(self, folder, database=None, config="", env=None):
        self.folder, self.key, self.process = folder, ADMIN_KEY, None
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.log = folder / "server.log"
        (folder / "app").mkdir(exist_ok=True)
        (folder / "greenroom.toml").write_text(
            f'port = {port}\ndata_dir = "data"\n{config}\n'
            '[agents.echo]\npython = "tests.support.agents:echo"\n'
            '[agents.scripted]\npython = "tests.support.agents:scripted"\n'
            '[workspaces.app]\npath = "app"\n'
        )
        self.env = {**os.environ, "PYTHONPATH": str(ROOT), "GREENROOM_API_KEY": ADMIN_KEY, **(env or {})}
        self.env |= {"GREENROOM_DATABASE": database} if database else {}

    def start(self):
        with self.log.open("a") as log:
            command = [*self.wrapper, sys.executable, "-m", "greenroom", "serve"]
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdout=subprocess.PIPE, stderr=log
            )
        assert self.url.encode() in self.process.stdout.readline(), self.log.read_text()
        return self

    def stop(self, number=signal.SIGTERM):
        """Returns the exit code."""
        self.process.send_signal(number)
        self.process.communicate()
        return self.process.returncode

    def kill(self):
        self.stop(signal.SIGKILL)

    def api(self):
        return Api(self.url, self.key)

    __enter__ = start

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.kill()
