"""What only a process of its own may do: signals, logging, limits and the garbage collector."""

import gc
import logging
import resource
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from .node import Node, open_node
from .settings import Settings

MAX_OPEN_FILES = 65_536
SWITCH_INTERVAL = 0.0005  # a commit needs the GIL a dozen times, and by default waits 5 ms for each
GC_THRESHOLD = 50_000  # tokens are many short-lived objects, and none of them form cycles


def run_process(settings: Settings, on_ready: Callable[[Node], Awaitable[None]]) -> None:
    """Serve until SIGINT or SIGTERM."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("greenroom").setLevel(logging.INFO)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    trio.run(_serve, settings, on_ready)


async def _serve(settings: Settings, on_ready: Callable[[Node], Awaitable[None]]) -> None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with open_node(settings, discover=settings.config is None) as node:
            sys.setswitchinterval(SWITCH_INTERVAL)
            gc.freeze()
            gc.set_threshold(GC_THRESHOLD)
            await on_ready(node)
            await anext(signals)
            for number in signal.SIGINT, signal.SIGTERM:  # a second one does not wait
                signal.signal(number, signal.SIG_DFL)
