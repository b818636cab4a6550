"""A model's streamed reply, put together. Endpoints differ in what they leave out, so little is required."""

import secrets
from typing import Any

import msgspec

from greenroom import GreenroomError, Turn
from greenroom_storage.values import clean_json

from .conversation import Answer, Call

MAX_REPLY = 2 * 2**20  # characters
MAX_CALLS = 128
MAX_TOKENS = 10**9


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | None = None


class _CallDelta(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None  # DashScope, llama.cpp
    reasoning: str | None = None  # Ollama, vLLM
    tool_calls: list[_CallDelta] | None = None


class _Choice(msgspec.Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None


class Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


class _Draft:
    def __init__(self, call_id: str | None) -> None:
        self.id = call_id
        self.name = ""
        self.arguments: list[str] = []
        self.extra: Any = None


class Reply:
    """Shows text and reasoning as they come."""

    def __init__(self, turn: Turn) -> None:
        self.finish_reason: str | None = None
        self._turn = turn
        self.size = 0
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._drafts: list[_Draft] = []
        self._by_index: dict[int | None, _Draft] = {}
        self._usage: dict[str, Any] = {}

    async def add(self, chunk: Chunk) -> None:
        self._usage = chunk.usage or self._usage  # where several chunks have it, it is the total so far
        for choice in (chunk.choices or [])[:1]:
            self.finish_reason = choice.finish_reason or self.finish_reason
            delta = choice.delta or _Delta()
            if thought := delta.reasoning_content or delta.reasoning:
                self._reasoning_field = "reasoning_content" if delta.reasoning_content else "reasoning"
                self._keep(self._reasoning, thought)
                await self._turn.think(thought)
            if text := delta.content or delta.refusal:
                self._keep(self._text, text)
                await self._turn.say(text)
            for call in delta.tool_calls or []:
                self._add_call(call)

    def _add_call(self, delta: _CallDelta) -> None:
        draft, function = self._by_index.get(delta.index), delta.function or _Function()
        # Some versions of Ollama give every call index 0, or none. A name under a new id starts another.
        if draft is None or (function.name and delta.id and draft.id and delta.id != draft.id):
            draft = self._by_index[delta.index] = _Draft(delta.id)
            self._drafts.append(draft)
        draft.id, draft.name = draft.id or delta.id, draft.name or function.name or ""
        draft.extra = delta.extra_content or draft.extra
        self._keep(draft.arguments, function.arguments or "")

    def _keep(self, pieces: list[str], piece: str) -> None:
        pieces.append(piece)
        self.size += len(piece) or 1
        if self.size > MAX_REPLY or len(self._drafts) > MAX_CALLS:
            limits = f"{MAX_REPLY:,} characters or {MAX_CALLS} tool calls"
            raise GreenroomError("model_reply_too_large", f"The model's reply went past {limits}.")

    async def count_usage(self) -> None:
        if usage := self._usage:
            await self._turn.add_usage(
                _count(usage, "prompt_tokens"),
                _count(usage, "completion_tokens"),
                cached_tokens=_count(usage.get("prompt_tokens_details"), "cached_tokens"),
                reasoning_tokens=_count(usage.get("completion_tokens_details"), "reasoning_tokens"),
            )

    def answer(self) -> Answer:
        calls: dict[str, Call] = {}
        for draft in self._drafts:
            call_id = draft.id if draft.id and draft.id not in calls else f"call_{secrets.token_hex(8)}"
            calls[call_id] = Call(call_id, draft.name or "unnamed", "".join(draft.arguments), draft.extra)
        # A model that calls tools goes on from its reasoning, and some endpoints insist on getting it back.
        reasoning = {self._reasoning_field: "".join(self._reasoning)} if calls and self._reasoning else {}
        answer = Answer("".join(self._text), [*calls.values()], reasoning, self.finish_reason or "")
        return msgspec.convert(clean_json(msgspec.to_builtins(answer)), Answer)


def _count(figures: object, name: str) -> int:
    value = figures.get(name) if isinstance(figures, dict) else None
    return value if type(value) is int and 0 <= value <= MAX_TOKENS else 0
