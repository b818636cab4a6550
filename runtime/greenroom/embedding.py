"""`open_server`: a node inside your own Trio or asyncio program."""

import asyncio
import threading
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import sniffio
import trio

from greenroom_actors.agents.python import AgentFunction
from greenroom_storage.bridge import when_done

from .client import AsyncClient
from .node import Node, open_node
from .settings import Settings, load_settings


@dataclass(frozen=True)
class Server:
    url: str
    api_key: str = field(repr=False)  # the administrator's
    client: AsyncClient = field(repr=False)  # signed in with that key


@asynccontextmanager
async def open_server(
    *,
    agents: Mapping[str, AgentFunction | Mapping[str, Any]] | None = None,
    workspaces: Mapping[str, Path | str | Mapping[str, Any]] | None = None,
    data_dir: Path | str | None = None,
    port: int = 0,
    config: Path | str | None = None,
    **settings: Any,
) -> AsyncIterator[Server]:
    """Serve until the block is left, on a free loopback port by default. Installs no signal handlers.

    An agent is a function, which runs on your program's loop, or a mapping with the keys of an
    `[agents.NAME]` section. Other keywords are the keys of `greenroom.toml`, which is read only if
    `config` names it.
    """
    library = sniffio.current_async_library()
    loaded = load_settings(
        config,
        search=False,
        agents={name: _agent_section(agent, library) for name, agent in (agents or {}).items()},
        workspaces={
            name: dict(w) if isinstance(w, Mapping) else {"path": w} for name, w in (workspaces or {}).items()
        },
        data_dir=data_dir,
        port=port,
        **settings,
    )
    async with (
        (open_node if library == "trio" else _open_node_in_thread)(loaded) as node,
        AsyncClient(node.url, node.admin_key) as client,
    ):
        try:
            yield Server(node.url, node.admin_key, client)
            return
        except Exception as error:
            failure = error  # kept out of the node's nurseries, which would regroup it
    raise failure


def _agent_section(agent: AgentFunction | Mapping[str, Any], library: str) -> dict[str, Any]:
    section = dict(agent) if isinstance(agent, Mapping) else {"python": agent}
    return {"loop": library, **section} if callable(section.get("python")) else section


@asynccontextmanager
async def _open_node_in_thread(settings: Settings) -> AsyncIterator[Node]:
    loop = asyncio.get_running_loop()
    started: Future[Node] = Future()
    finished: Future[None] = Future()
    stop: Future[None] = Future()

    async def serve() -> None:
        async with open_node(settings, agent_loop=loop) as node:
            started.set_result(node)
            await when_done(stop).wait()

    def run() -> None:
        try:
            trio.run(serve)
            finished.set_result(None)
        except BaseException as error:
            if started.done():
                finished.set_exception(error)
            else:
                started.set_exception(error)
                finished.set_result(None)

    for future in started, finished:
        future.set_running_or_notify_cancel()  # so that a cancelled waiter does not cancel them
    threading.Thread(target=run, name="greenroom").start()
    try:
        yield await asyncio.wrap_future(started)
    finally:
        stop.set_result(None)
        with anyio.CancelScope(shield=True):
            await asyncio.wrap_future(finished)
