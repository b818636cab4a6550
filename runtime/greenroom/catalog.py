"""From settings to the agents and Workspaces that the node offers."""

import asyncio
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from greenroom_actors.agents.asyncio_host import asyncio_runner
from greenroom_actors.agents.python import trio_runner
from greenroom_actors.agents.shell import run_shell
from greenroom_actors.catalog import Agent, AgentKind, Catalog, Runner, Workspace
from greenroom_actors.core import Core
from greenroom_actors.processes.policy import ProcessPolicy
from greenroom_actors.supervision.supervisor import Supervisor
from greenroom_storage.errors import SetupError

from .settings import Settings
from .settings.agents import AgentSettings


@dataclass
class Offering:
    """`discover` adds what `greenroom serve` offers when there is no file."""

    settings: Settings
    agent_loop: asyncio.AbstractEventLoop
    discover: bool

    def catalog(self) -> Catalog:
        agents = {name: self._agent(name, agent) for name, agent in self.settings.agents.items()}
        agents.setdefault("shell", self._agent("shell", AgentSettings(), admin_only=True))
        return Catalog(agents, self._workspaces())

    def start(self, supervisor: Supervisor, core: Core) -> None:
        """Start what the agents need. It is called before the Sessions start, so it stops after them."""

    def _agent(self, name: str, agent: AgentSettings, *, admin_only: bool = False) -> Agent:
        kind: AgentKind
        runner: Runner
        if agent.python is not None and agent.acp is None:
            function = self._function(name, agent.python)
            on_asyncio = agent.loop == "asyncio"
            kind, runner = (
                "python",
                asyncio_runner(function, self.agent_loop) if on_asyncio else trio_runner(function),
            )
        elif name == "shell" and agent.acp is None:
            kind, runner = "shell", run_shell
        else:
            raise self._refusal(f"agents.{name}", "give exactly one of acp and python")
        folder = self.settings.folder
        policy = ProcessPolicy(
            agent.sandbox,
            agent.network,
            tuple(folder / path for path in agent.mounts),
            tuple(folder / path for path in agent.writable_mounts),
            tuple(agent.pass_env),
            agent.env,
        )
        tenants = None if agent.tenants is None else frozenset(agent.tenants)
        return Agent(name, kind, runner, agent.approval, tenants, admin_only, processes=policy)

    def _function(self, name: str, target: str | Callable[..., Any]) -> Callable[..., Any]:
        if not isinstance(target, str):
            return target
        if str(self.settings.folder) not in sys.path:
            sys.path.insert(0, str(self.settings.folder))
        try:
            function: Callable[..., Any] = pkgutil.resolve_name(target)
        except Exception as error:
            reason = f"cannot import {target!r} ({type(error).__name__}: {error})"
            raise self._refusal(f"agents.{name}.python", reason) from error
        if not callable(function):
            raise self._refusal(
                f"agents.{name}.python", f'{target!r} is no function; write "module:function"'
            )
        return function

    def _workspaces(self) -> dict[str, Workspace]:
        workspaces = {}
        for name, workspace in self.settings.workspaces.items():
            path = (self.settings.folder / workspace.path).resolve()
            if not path.is_dir():
                raise self._refusal(f"workspaces.{name}.path", f"{path} is not a directory")
            workspaces[name] = Workspace(name, path, workspace.display_name or name)
        if self.discover and not workspaces:
            workspaces["default"] = Workspace("default", Path.cwd(), Path.cwd().name or "/", implicit=True)
        return workspaces

    def _refusal(self, key: str, reason: str) -> SetupError:
        return SetupError("invalid_config", f"In {self.settings.config or 'the settings'}, {key}: {reason}.")
