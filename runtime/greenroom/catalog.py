"""From settings to the agents and Workspaces that the node offers."""

import asyncio
import os
import pkgutil
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from greenroom_actors.agents.acp.known import KNOWN_AGENTS
from greenroom_actors.agents.acp.pool import Pool
from greenroom_actors.agents.acp.runner import AcpRunner
from greenroom_actors.agents.api import Turn
from greenroom_actors.agents.asyncio_host import asyncio_runner
from greenroom_actors.agents.python import trio_runner
from greenroom_actors.agents.shell import run_shell
from greenroom_actors.catalog import Agent, AgentKind, Catalog, Runner, Workspace
from greenroom_actors.core import Core
from greenroom_actors.processes.policy import ProcessPolicy
from greenroom_actors.supervision.supervisor import Supervisor
from greenroom_storage.errors import SetupError
from greenroom_storage.paths import expand_home
from greenroom_storage.values import digest_of

from .builtin.loop import ModelAgent
from .builtin.setup import model_agent
from .settings import Settings
from .settings.agents import MODEL_KEYS, AgentSettings


class Offering:
    """`discover` adds what `greenroom serve` offers when there is no file."""

    def __init__(self, settings: Settings, agent_loop: asyncio.AbstractEventLoop, discover: bool) -> None:
        self.settings = settings
        self.agent_loop = agent_loop
        self.discover = discover
        self._pool = Pool(settings.acp.max_processes, settings.acp.idle_timeout)

    def catalog(self) -> Catalog:
        agents = {name: self._agent(name, agent) for name, agent in self.settings.agents.items()}
        unconfigured = (_discovered() if self.discover else {}) | {"shell": AgentSettings()}
        for name, agent in unconfigured.items():
            agents.setdefault(name, self._agent(name, agent, admin_only=True))
        return Catalog(agents, self._workspaces())

    def start(self, supervisor: Supervisor, core: Core) -> None:
        """Start what the agents need. It is called before the Sessions start, so it stops after them."""
        core.context.listeners.add(self._pool.listen)
        supervisor.start("acp agents", self._pool.run)

    def _agent(self, name: str, agent: AgentSettings, *, admin_only: bool = False) -> Agent:
        self._check_keys(name, agent)
        builtin = self._builtin(name, agent) if agent.model else None
        kind: AgentKind
        kind, runner = ("model", _model_runner(builtin)) if builtin else self._runner(name, agent)
        policy = ProcessPolicy(
            agent.sandbox,
            agent.network,
            self._mounts(f"agents.{name}.mounts", agent.mounts),
            self._mounts(f"agents.{name}.writable_mounts", agent.writable_mounts),
            tuple(agent.pass_env),
            agent.env,
        )
        tenants = None if agent.tenants is None else frozenset(agent.tenants)
        asks = runner.asks if isinstance(runner, AcpRunner) else True
        return Agent(
            name,
            kind,
            runner,
            agent.approval,
            tenants,
            admin_only,
            asks,
            policy,
            resumable=agent.resumable or builtin is not None,
            retracts=agent.retracts,
            model=agent.model,
            endpoint_digest=digest_of(builtin.endpoint.base_url.encode()) if builtin else None,
        )

    def _check_keys(self, name: str, agent: AgentSettings) -> None:
        kinds = sum(value is not None for value in (agent.acp, agent.python, agent.model))
        if kinds > 1 or (kinds == 0 and name != "shell"):
            raise self._refusal(f"agents.{name}", "give exactly one of acp, python and model")
        if agent.model is None and (stray := MODEL_KEYS & agent.model_fields_set):
            raise self._refusal(f"agents.{name}.{min(stray)}", "it is only for an agent with a model")
        if agent.python is None and (stray := {"resumable", "retracts"} & agent.model_fields_set):
            raise self._refusal(f"agents.{name}.{min(stray)}", "it is only for a Python agent")

    def _builtin(self, name: str, agent: AgentSettings) -> ModelAgent:
        try:
            return model_agent(agent)
        except ValueError as error:
            raise self._refusal(f"agents.{name}", str(error)) from None

    def _runner(self, name: str, agent: AgentSettings) -> tuple[AgentKind, Runner]:
        if agent.acp is not None:
            program, *arguments = agent.acp
            if "/" in program:  # from the file's folder, not from whichever Workspace it is started in
                program = str(self.settings.folder / expand_home(program))
            timeout = self.settings.acp.start_timeout
            return "acp", AcpRunner(self._pool, [program, *arguments], agent.asking_mode, timeout)
        if agent.python is not None:
            function = self._function(name, agent.python)
            on_asyncio = agent.loop == "asyncio"
            return "python", asyncio_runner(function, self.agent_loop) if on_asyncio else trio_runner(
                function
            )
        return "shell", run_shell

    def _mounts(self, key: str, paths: list[Path]) -> tuple[Path, ...]:
        mounts = tuple(Path(os.path.normpath(self.settings.folder / path)) for path in paths)
        if missing := [mount for mount in mounts if not mount.exists()]:
            raise self._refusal(key, f"{missing[0]} does not exist")
        return mounts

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
            workspaces[name] = Workspace(
                name, path, workspace.display_name or name, exclusive=workspace.exclusive
            )
        if self.discover and not workspaces:
            workspaces["default"] = Workspace("default", Path.cwd(), Path.cwd().name or "/", implicit=True)
        return workspaces

    def _refusal(self, key: str, reason: str) -> SetupError:
        return SetupError("invalid_config", f"In {self.settings.config or 'the settings'}, {key}: {reason}.")


def _model_runner(agent: ModelAgent) -> Runner:
    return lambda running: agent(Turn(running))


def _discovered() -> dict[str, AgentSettings]:
    found = {
        name: AgentSettings(acp=[*known.argv], pass_env=[*known.model_variables])
        for name, known in KNOWN_AGENTS.items()
        if shutil.which(known.argv[0])
    }
    if model := os.environ.get("OPENAI_MODEL"):
        found["model"] = AgentSettings(model=model)
    return found
