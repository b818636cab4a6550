"""What an agent sends during a prompt, as the events of a Turn."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import trio
from msgspec.structs import asdict, replace

from greenroom_storage.records.events import PartType

from ...sessions.tool_calls import OUTPUT_LIMIT, ToolCall
from ...sessions.turn import RunningTurn
from . import outputs, permissions
from .connection import PERMISSION, Message, dig
from .process import AgentProcess
from .updates import file_changes, read_call
from .usage import read_tokens

# Live output comes as snapshots of all of it so far. Each one shown buys a pause to match its size.
SNAPSHOT_PAUSE = 0.1
SNAPSHOT_RATE = 4 * 2**10  # characters a second

_PART_TYPES: dict[str, PartType] = {"agent_message_chunk": "output_text", "agent_thought_chunk": "reasoning"}


@dataclass
class _Call:
    shown: ToolCall  # every field as last reported
    output: str | None = None  # may be ahead of what is shown
    throttled: bool = False
    asked: bool = False
    denied: bool = False
    finished: bool = False


class Relay:
    """Approvals and pauses wait in `nursery`, so that they hold up nothing else."""

    def __init__(self, turn: RunningTurn, process: AgentProcess, nursery: trio.Nursery) -> None:
        self._turn = turn
        self._process = process
        self._nursery = nursery
        self._calls: dict[str, _Call] = {}  # by the agent's id, which it may use again
        self._uses: Counter[str] = Counter()
        self._counted = False

    async def handle(self, message: Message) -> None:
        match message["method"], message.get("params"):
            case "session/update", {"sessionId": self._process.acp_session, "update": dict(update)}:
                await self._update(update)
            case method, {"toolCall": dict(update)} if method == PERMISSION and "id" in message:
                await self._request(message, update)
            case _:
                self._process.connection.respond(message)

    def conclude(self, result: Message) -> None:
        """A prompt's own figure counts unless the agent gave one for each model call, as Qwen Code does."""
        if not self._counted and (tokens := read_tokens(result.get("usage"))):
            self._turn.add_usage(tokens)

    async def _update(self, update: Message) -> None:
        if "_meta" in update and (tokens := read_tokens(dig(update, "_meta", "usage"))):
            self._counted = True
            self._turn.add_usage(tokens)
        kind = str(update.get("sessionUpdate"))
        if kind in _PART_TYPES and isinstance(text := dig(update, "content", "text"), str):
            await self._turn.write(_PART_TYPES[kind], text)
        elif kind in ("tool_call", "tool_call_update"):
            call = self._call(update, may_begin=kind == "tool_call")
            if not call.finished:
                await self._update_call(call, update)

    def _call(self, update: Message, *, may_begin: bool) -> _Call:
        their_id = str(update.get("toolCallId"))
        call = self._calls.get(their_id)
        if call is None or (call.finished and may_begin):
            self._uses[their_id] += 1
            call_id = their_id if call is None else f"{self._uses[their_id]}:{their_id}"
            call = self._calls[their_id] = _Call(ToolCall(call_id))
        return call

    async def _update_call(self, call: _Call, update: Message) -> None:
        news = await _read(call, update)
        call.output = news.output or call.output
        # Afterwards an agent may send only the replaced fragment, which says less than what was approved.
        diffs = None if call.asked and call.shown.diffs else news.diffs
        news = replace(news, output=None, diffs=diffs)
        if news.status in ("completed", "failed", "cancelled"):
            await self._finish(call, news, update)
            return
        await self._show(call, news)
        if call.output != call.shown.output and not call.throttled:
            call.throttled = True
            self._nursery.start_soon(self._show_live_output, call)

    async def _show_live_output(self, call: _Call) -> None:
        while (output := call.output) and output != call.shown.output and not call.finished:
            await self._show(call, ToolCall(call.shown.id, output=output))
            await trio.sleep(SNAPSHOT_PAUSE + min(len(output), OUTPUT_LIMIT) / SNAPSHOT_RATE)
        call.throttled = False

    async def _finish(self, call: _Call, news: ToolCall, update: Message) -> None:
        call.finished = True
        # Agents report a denied call as failed, though it never ran.
        refused = call.denied and news.status == "failed"
        news = replace(news, output=call.output, status="cancelled" if refused else news.status)
        if outputs.is_large(call.output, update):
            whole = replace(call.shown, **_changes(call.shown, news))
            await outputs.keep(self._turn, self._process.place, whole, update)
        else:
            await self._show(call, news)
        call.shown, call.output = ToolCall(call.shown.id), None  # a Turn can make thousands of calls

    async def _show(self, call: _Call, news: ToolCall) -> None:
        """Report only what changed: agents repeat the whole input in every update."""
        if changes := _changes(call.shown, news):
            call.shown = replace(call.shown, **changes)
            await self._turn.report(ToolCall(call.shown.id, **changes))

    async def _request(self, request: Message, update: Message) -> None:
        call = self._call(update, may_begin=True)
        call.asked = True
        news = await _read(call, update)
        whole = _whole_input(call.shown, news)
        await self._show(
            call, replace(news, status="pending", input=call.shown.input or news.input, output=None)
        )
        self._nursery.start_soon(self._answer, request, call, replace(call.shown, input=whole))

    async def _answer(self, request: Message, call: _Call, asked: ToolCall) -> None:
        allowed, answer = await permissions.decide(self._turn, asked, request["params"])
        call.denied = not allowed
        self._process.connection.respond(request, answer)
        if not call.finished:
            await self._show(call, ToolCall(asked.id, status="in_progress" if allowed else "cancelled"))


async def _read(call: _Call, update: Message) -> ToolCall:
    if file_changes(update):
        return await trio.to_thread.run_sync(read_call, call.shown.id, update, abandon_on_cancel=True)
    return read_call(call.shown.id, update)


def _changes(shown: ToolCall, news: ToolCall) -> dict[str, Any]:
    if shown.name is None:  # ACP has no names, but a first title is usually one
        news = replace(news, name=news.name or news.title)
    return {key: value for key, value in asdict(news).items() if value not in (None, getattr(shown, key))}


def _whole_input(earlier: ToolCall, request: ToolCall) -> Any:
    """All that the agent has said about what it will do. An Action's title is cut short; this is not."""
    inputs = [value for value in (earlier.input, request.input) if value is not None]
    whole = {"details": request.output} if request.output else {}
    for value in inputs or [{"title": request.title or earlier.title}]:
        whole |= value if isinstance(value, dict) else {"input": value}
    return whole
