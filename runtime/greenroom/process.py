"""What only a process of its own may do: privacy, signals, logging, limits and the garbage collector."""

import ctypes
import faulthandler
import gc
import os
import resource
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from .logs import secrets_in, start_logging
from .node import Node, open_node
from .settings import Settings

MAX_OPEN_FILES = 2**17
SWITCH_INTERVAL = 0.0005  # a commit needs the GIL a dozen times, and by default waits 5 ms for each
PR_SET_DUMPABLE = 4
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_process(settings: Settings, on_ready: Callable[[Node], Awaitable[None]]) -> None:
    """Serve until SIGINT or SIGTERM."""
    if sys.platform == "linux":  # commands run as our user, and could read our secrets through /proc
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    start_logging(settings.log, [*secrets_in(settings), *secrets_in(os.environ)])
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    trio.run(_serve, settings, on_ready)


async def _serve(settings: Settings, on_ready: Callable[[Node], Awaitable[None]]) -> None:
    stop = _stop_on_signal(settings.limits.shutdown_timeout)
    async with open_node(settings, discover=settings.config is None) as node:
        sys.setswitchinterval(SWITCH_INTERVAL)
        gc.freeze()
        await on_ready(node)
        await stop.wait()


def _stop_on_signal(timeout: float) -> trio.Event:
    """Not Trio's receiver, which would never hear the signal while an agent blocks the loop."""
    stop, token = trio.Event(), trio.lowlevel.current_trio_token()

    def handle(*_: object) -> None:
        # This timer needs no GIL. It prints what each thread is stuck on, and exits with 1.
        faulthandler.dump_traceback_later(timeout, exit=True)
        for number in STOP_SIGNALS:  # a second one does not wait
            signal.signal(number, signal.SIG_DFL)
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(stop.set)

    for number in STOP_SIGNALS:
        signal.signal(number, handle)
    return stop
