"""`greenroom.Turn`: what a Python agent is given."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from greenroom_storage.records.events import PartType
from greenroom_storage.values import new_id

from ..sessions.history import History
from ..sessions.tool_calls import Diff, ToolCall, ToolStatus
from ..sessions.turn import RunningTurn
from ..sessions.usage import Tokens
from .commands import CommandResult as CommandResult
from .commands import run_command

T = TypeVar("T")


class Turn:
    """One prompt, and the agent's means to answer it. The Turn ends when the agent function does."""

    def __init__(self, running: RunningTurn) -> None:
        self._running = running
        self._write: Callable[[PartType, str], Awaitable[None]] = running.write
        self.id = running.id
        self.text = running.text
        self.actor = running.actor
        self.session_id = running.state.session.id
        self.tenant = running.state.session.tenant
        self.history = History(lambda forward, cursor: self._call(running.read_history, forward, cursor))

    @property
    def workspace(self) -> Path:
        """The directory to work in: within the Session's Workspace, or else its own scratch directory."""
        return self._running.cwd

    async def say(self, text: str) -> None:
        """Add to the answer. Returns once queued; viewers see it once it is on disk."""
        await self._write("output_text", text)

    async def think(self, text: str) -> None:
        """Add to the reasoning."""
        await self._write("reasoning", text)

    async def retract(self) -> None:
        """Withdraw what was said and thought since the last tool call, for instance to retry a model."""
        await self._call(self._running.retract)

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
        call = ToolCall(id or new_id("call"), name, title, kind, status, input, output, diffs)
        await self._call(self._running.report, call)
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
        call = ToolCall(id or new_id("call"), name, title, kind, input=input, diffs=diffs)
        return await self._call(self._running.approve, call)

    async def run(self, command: str, *, timeout: float | None = None) -> CommandResult:
        """Run a shell command in `workspace`, once it is approved. Its whole output becomes artifacts.

        It gets no stdin and none of the server's secrets. `timeout` is in seconds.
        """
        return await self._call(run_command, self._running, command, timeout)

    async def ask(self, question: str, choices: Sequence[str]) -> str | None:
        """Ask the user to pick one of `choices`. None if they skip the question or it expires."""
        call = ToolCall(
            new_id("call"), "question", question, input={"question": question, "choices": choices}
        )
        index = await self._call(self._running.ask, call, choices)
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

    # Every method goes through this or `_write`, which is all that an asyncio agent's Turn changes.
    def _call(self, method: Callable[..., Awaitable[T]], *args: Any) -> Awaitable[T]:
        return method(*args)
