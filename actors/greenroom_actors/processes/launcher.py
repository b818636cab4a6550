"""The one way that the server starts a program: scrubbed environment, sandbox, and nothing left behind."""

import os
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from greenroom_storage.errors import Conflict

from ..options import Options
from . import sandbox
from .policy import Place, ProcessPolicy

SAFE_VARIABLES = ("PATH", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "SHELL")
STOP_TIMEOUT = 5.0

_KEEPER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py")))


class Launcher:
    def __init__(
        self, options: Options, guarded: Callable[[], Iterable[Path]], shared: Callable[[], Awaitable[bool]]
    ) -> None:
        """`guarded` gives the Workspaces, and all that is another node's."""
        self._options = options
        self._private = options.hidden_paths
        self._guarded = guarded
        self._shared = shared

    async def place(self, session_id: str, root: Path, cwd: Path, policy: ProcessPolicy) -> Place:
        sandboxed = await self._sandboxes(policy)
        home = self._options.session_dir(session_id) / "home" if sandboxed else Path.home()
        place = Place(policy, root, cwd, home, sandboxed)
        await trio.to_thread.run_sync(self._prepare, place)
        return place

    async def _sandboxes(self, policy: ProcessPolicy) -> bool:
        return await self._shared() if policy.sandbox is None else policy.sandbox

    async def hidden_from(self, root: Path, policy: ProcessPolicy) -> list[Path]:
        """What file tools, which run in the server's process, keep out of: no less than a sandbox does."""
        others = []
        if await self._sandboxes(policy):
            others = [path for path in self._guarded() if path != root]
            code = await trio.to_thread.run_sync(sandbox.own_code)
            await trio.to_thread.run_sync(self._check_root, root, code)
            others += [path for path in code if path.is_relative_to(root)]
        # /proc has the server's environment, and its next start may read a config file that is not there yet.
        return [*self._private, *others, *map(Path, (*sandbox.SYSTEM_SECRETS, "/proc", "greenroom.toml"))]

    def _prepare(self, place: Place) -> None:
        if not place.cwd.is_dir():
            raise Conflict("workspace_unavailable", "The Session's directory no longer exists.")
        if not place.sandboxed:
            return
        if reason := sandbox.why_unusable():
            raise Conflict(
                "sandbox_unavailable",
                f"This agent must run in a sandbox, but {reason}. Or give it `sandbox = false`.",
            )
        self._check_root(place.root, sandbox.own_code())
        place.home.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _check_root(self, root: Path, code: set[Path]) -> None:
        """Refuse a Workspace that a sandbox could not show."""
        if any(root.resolve() == path.resolve() for path in self._private):
            raise Conflict(
                "workspace_unavailable",
                "This Workspace is the server's data directory, which a sandbox hides. "
                "Give the Workspace or `data_dir` a folder of its own.",
            )
        if root.resolve() in code:
            raise Conflict(
                "workspace_unavailable",
                "The server imports Python code from this Workspace's folder, so a sandbox would confine "
                "nothing. Give the Workspace another folder, or move the config file and its Python agents "
                "to a subfolder and start the server with --config. Do not use `python -m` in this folder.",
            )

    async def layout(self, place: Place) -> sandbox.Layout:
        """What a sandbox in `place` shows."""
        return await trio.to_thread.run_sync(sandbox.lay_out, place, self._private, self._guarded())

    def environment(self, place: Place) -> dict[str, str]:
        passed = {
            name: os.environ[name] for name in (*SAFE_VARIABLES, *place.policy.pass_env) if name in os.environ
        }
        return {"HOME": str(place.home), "TERM": "dumb", **passed, **place.policy.env}

    @asynccontextmanager
    async def launch(
        self,
        argv: Sequence[str],
        place: Place,
        *,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
        network: bool = False,
    ) -> AsyncIterator[trio.Process]:
        """The process's pipes reach their end once it exits, since its descendants are then ended.

        Leaving the block ends them all, and so does the server's death. A signal shows as exit code 128 + n.
        """
        if place.sandboxed:
            layout, network = await self.layout(place), network or place.policy.network
            prefix = partial(sandbox.command_prefix, layout, place.cwd, network=network)
            argv = [*await trio.to_thread.run_sync(prefix), *argv]
        theirs, ours = os.pipe()
        try:
            process = await trio.lowlevel.open_process(
                [*_KEEPER, str(theirs), *argv],
                cwd=place.cwd,
                env={**self.environment(place), **(env or {})},
                stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs],
                start_new_session=True,  # Ctrl-C is for the server, which then stops things in order
            )
        except BaseException as error:
            os.close(ours)
            if isinstance(error, OSError | ValueError):  # such as too long a command, or a NUL in it
                reason = error.strerror if isinstance(error, OSError) else error
                raise Conflict(
                    "launch_failed", f"The system refused to start the program: {reason}."
                ) from error
            raise
        finally:
            os.close(theirs)
        try:
            yield process
        finally:
            os.close(ours)
            with trio.move_on_after(STOP_TIMEOUT, shield=True):
                for pipe in process.stdin, process.stdout, process.stderr:
                    if pipe is not None:
                        await pipe.aclose()
                await process.wait()
