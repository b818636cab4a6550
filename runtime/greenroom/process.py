"""What only a process of its own may do: signals, logging, limits and the garbage collector."""

import gc
import logging
import resource
import signal
import sys
from contextlib import suppress

import trio

from .node import Node, open_node
from .settings import Settings

MAX_OPEN_FILES = 65_536
GC_THRESHOLD = 50_000  # tokens are many short-lived objects, and none of them form cycles


def run_process(settings: Settings) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("greenroom").setLevel(logging.INFO)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    trio.run(_serve, settings)


async def _serve(settings: Settings) -> None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with open_node(settings, discover=settings.config is None) as node:
            gc.freeze()
            gc.set_threshold(GC_THRESHOLD)
            print(await _greeting(node, settings), flush=True)
            await anext(signals)
            for number in signal.SIGINT, signal.SIGTERM:  # a second one does not wait
                signal.signal(number, signal.SIG_DFL)


async def _greeting(node: Node, settings: Settings) -> str:
    catalog = node.core.context.catalog
    agents = ", ".join(
        a.id if a.asks else f"{a.id} (may act without asking)" for a in catalog.agents.values()
    )
    workspaces = ", ".join(f"{w.id} ({w.path})" for w in catalog.workspaces.values()) or "none"
    # Standard output may be a service's log, which is no place for a credential.
    browser = "run `greenroom link`"
    if sys.stdout.isatty():
        browser = f"{node.app.base_url}/#code={(await node.core.credentials.mint_link(node.admin)).secret}"
    return "\n".join(
        [
            f"Greenroom is listening on {node.url}",
            f"  Agents:      {agents}",
            f"  Workspaces:  {workspaces}",
            f"  Data:        {settings.data_dir}",
            "",
            f"In a browser:   {browser}",
            "In a terminal:  greenroom chat",
        ]
    )
