"""`greenroom.Turn`: what a Python agent is given."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar

import trio
from msgspec.structs import replace

from greenroom_storage.records.events import PartType
from greenroom_storage.values import clean_text

from ..sessions.history import History
from ..sessions.tool_calls import Diff, ToolCall, ToolStatus, label
from ..sessions.turn import MAX_MESSAGE, RunningTurn
from ..sessions.usage import Tokens
from .children import ChildResult as ChildResult
from .children import spawn
from .commands import CommandResult as CommandResult
from .commands import run_command
from .files import Confinement
from .files import Match as Match

T = TypeVar("T")


class Turn:
    """One prompt, and the agent's means to answer it. The Turn ends when the agent function does."""

    def __init__(self, running: RunningTurn) -> None:
        self._running = running
        self._write: Callable[[PartType, str], Coroutine[Any, Any, None]] = running.write
        self.id = running.id
        self.text = running.text
        self.actor = running.actor
        self.session_id = running.state.session.id
        self.tenant = running.state.session.tenant
        self.history = History(lambda forward, cursor: self._call(running.read_history, forward, cursor))
        self.memory = History(lambda forward, cursor: self._call(running.read_memory, forward, cursor))
        self.parent_session_id = running.state.session.parent_id
        self.model = running.model
        self.resumed = running.resumed

    @property
    def state(self) -> Any:
        """What this Turn's last checkpoint was given, as JSON gives it back. None before the first."""
        return self._running.progress.saved

    @property
    def cancelled(self) -> bool:
        """Whether the Turn was cancelled. A stop of the server cancels the function too, but not the Turn."""
        return self._running.cancelled

    @property
    def workspace(self) -> Path:
        """The directory to work in: within the Session's Workspace, or else its own scratch directory."""
        return self._running.cwd

    def say(self, text: str) -> Coroutine[Any, Any, None]:
        """Add to the answer. Returns once queued; viewers see it once it is on disk."""
        return self._write("output_text", text)

    def think(self, text: str) -> Coroutine[Any, Any, None]:
        """Add to the reasoning."""
        return self._write("reasoning", text)

    async def retract(self) -> None:
        """Withdraw what was said and thought since the last tool call, notice or checkpoint."""
        await self._call(self._running.retract)

    async def notify(self, code: str, message: str) -> None:
        """Tell viewers something that is not part of the answer, such as why nothing is happening."""
        await self._call(self._notify, label(code), clean_text(message[:MAX_MESSAGE]))

    async def _notify(self, code: str, message: str) -> None:
        self._running.notify(code, message)
        await self._running.pace()

    async def checkpoint(self, state: Any = None, *, remember: Sequence[Any] = ()) -> None:
        """Save `state`, for a resumed Turn to go on from, and add `remember` to the Session's `memory`.

        Both are JSON values. They reach the disk together, before this returns.
        """
        await self._call(self._running.checkpoint, state, remember)

    async def tool_call(
        self,
        name: str | None = None,
        input: Any = None,
        *,
        id: str | None = None,
        title: str | None = None,
        kind: str | None = None,
        status: ToolStatus = "in_progress",
        output: str | None = None,
        diffs: Sequence[Diff] | None = None,
    ) -> str:
        """Show a tool call and return its id. Call again with that `id` to update it."""
        call = ToolCall(id or "", name, title, kind, status, input, output, diffs)
        return await self._call(self._as_step, self._report, call)

    async def _report(self, call: ToolCall) -> str:
        await self._running.report(call)
        return call.id

    async def approve(
        self,
        name: str,
        input: Any = None,
        *,
        id: str | None = None,
        title: str | None = None,
        kind: str | None = None,
        diffs: Sequence[Diff] | None = None,
    ) -> bool:
        """Ask whether a tool may run, showing its whole input. No answer in time is a no.

        `id` ties the request to a `tool_call`. The `auto-edit` mode allows `kind="edit"` unasked.
        """
        call = ToolCall(id or "", name, title, kind, input=input, diffs=diffs)
        return await self._call(self._as_step, self._running.approve, call)

    async def run(
        self, command: str, *, timeout: float | None = None, id: str | None = None
    ) -> CommandResult:
        """Run a shell command in `workspace`, once it is approved. Its whole output becomes artifacts.

        It gets no stdin and none of the server's secrets. `timeout` is in seconds.
        """
        return await self._call(run_command, self._running, command, timeout, id)

    async def spawn(self, text: str, *, title: str | None = None, id: str | None = None) -> ChildResult:
        """Give `text` to this agent in a child Session, and wait for its answer. Cancelling cancels it."""
        return await self._call(spawn, self._running, text, title, id)

    async def read_file(self, path: str) -> str:
        """A UTF-8 file of the Workspace. No path or link leads out of that, here or in the next three."""
        return await self._call(self._confined, Confinement.read, path)

    async def write_file(self, path: str, text: str, *, replacing: str | None = None) -> None:
        """Write a file whole, unasked. With `replacing`, only if it still holds that ("" if it is new)."""
        await self._call(self._confined, Confinement.write, path, text, replacing)

    async def search_files(
        self, pattern: str | None = None, path: str = ".", *, glob: str | None = None, limit: int = 200
    ) -> list[Match]:
        """The lines under `path` that match an RE2 `pattern` or, without one, the files."""
        return await self._call(self._confined, Confinement.search, pattern, path, glob, limit)

    async def locate_file(self, path: str) -> str:
        """Where `path` leads once links are followed, from the Workspace's root. It need not exist."""
        return await self._call(self._confined, Confinement.locate, path)

    async def _confined(self, method: Callable[..., T], *args: Any) -> T:
        running = self._running
        running.require_open()
        root, cwd = running.root, running.cwd
        hidden = await running.state.context.launcher.hidden_from(root, running.agent.processes)
        return await trio.to_thread.run_sync(
            lambda: method(Confinement(root, cwd, hidden), *args),
            abandon_on_cancel=method is not Confinement.write,
            limiter=running.file_threads,
        )

    async def ask(self, question: str, choices: Sequence[str]) -> str | None:
        """Ask the user to pick one of `choices`. None if they skip the question or it expires."""
        call = ToolCall("", "question", question, input={"question": question, "choices": choices})
        index = await self._call(self._as_step, self._running.ask, call, choices)
        return None if index is None else choices[index]

    async def add_usage(
        self, input_tokens: int, output_tokens: int, *, cached_tokens: int = 0, reasoning_tokens: int = 0
    ) -> None:
        """Count a model call. Cached tokens are among the input's, reasoning tokens among the output's."""
        await self._call(
            self._add_usage, Tokens(input_tokens, output_tokens, cached_tokens, reasoning_tokens)
        )

    async def _add_usage(self, tokens: Tokens) -> None:
        self._running.add_usage(tokens)

    async def _as_step(self, method: Callable[..., Awaitable[T]], call: ToolCall, *args: Any) -> T:
        """A call without an id gets one that it would get again in a resumed Turn."""
        if call.id:
            return await method(call, *args)
        with self._running.progress.step(None, method.__name__, call.name, call.input) as call_id:
            return await method(replace(call, id=call_id), *args)

    # Every method goes through this or `_write`, which is all that an asyncio agent's Turn changes.
    def _call(self, method: Callable[..., Awaitable[T]], *args: Any) -> Awaitable[T]:
        return method(*args)
