"""What the model is told of a Session: the newest of its memory that fits, with every tool call answered."""

import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from greenroom import Turn
from greenroom_storage.values import clean_json

NO_RESULT = "The turn was stopped before this call had a result. It may have taken effect, or not."
NO_ANSWER = "[This turn was stopped before it was answered.]"
NO_PROMPT = "[The start of this conversation is left out.]"
WITHHELD = "[Left out: the endpoint's content filter refused it.]"
OVERHEAD = 64  # of a message, in bytes
MIN_RESULT = 500
PROMPT_SHARE = 4  # when room is short, an earlier prompt gets a quarter of it
# Dropping more than is needed keeps the start the same for some rounds, so the endpoint's cache holds.
REFILL = 0.8


class Prompt(msgspec.Struct, frozen=True, tag="prompt"):
    text: str


class Call(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    arguments: str  # as the model wrote them
    extra: Any = None  # to be sent back as it came

    def parsed(self) -> dict[str, Any] | None:
        with suppress(ValueError, RecursionError):
            if isinstance(value := clean_json(json.loads(self.arguments or "{}")), dict):
                return value
        return None


class Answer(msgspec.Struct, frozen=True, tag="answer", omit_defaults=True):
    text: str
    calls: list[Call] = []
    reasoning: dict[str, str] = {}  # under the name that the endpoint gave it
    finish_reason: str = ""


class Result(msgspec.Struct, frozen=True, tag="result"):
    index: int  # among the calls of the answer before it
    text: str


class Refusal(msgspec.Struct, frozen=True, tag="refusal"):
    """The prompt or the results before it are never sent again, or each later request would be refused."""


Entry = Prompt | Answer | Result | Refusal


class Round:
    def __init__(self, answer: Answer) -> None:
        self.answer = answer
        self.results: dict[int, str] = {}
        self.size = size_of(answer)
        self._message: dict[str, Any] = {"role": "assistant", "content": answer.text or "[No answer.]"}
        if answer.calls:
            calls = [_call_message(call) for call in answer.calls]
            self._message |= {"content": answer.text or None, "tool_calls": calls, **answer.reasoning}

    def set_result(self, index: int, text: str) -> None:
        self.size += size_of(text) - (size_of(self.results[index]) if index in self.results else 0)
        self.results[index] = text

    def messages(self) -> Iterator[dict[str, Any]]:
        yield self._message
        for index, call in enumerate(self.answer.calls):
            yield {"role": "tool", "tool_call_id": call.id, "content": self.results.get(index, NO_RESULT)}


class _Exchange:
    """One Turn: its prompt, and the model's rounds."""

    def __init__(self, prompt: str) -> None:
        self.rounds: deque[Round] = deque()
        self.set_prompt(prompt)

    def set_prompt(self, prompt: str) -> None:
        self.prompt, self.prompt_size = prompt, size_of(prompt)


class Conversation:
    """Sizes are in bytes. The last exchange is the running Turn's."""

    def __init__(self) -> None:
        self._exchanges: deque[_Exchange] = deque()

    @property
    def last_round(self) -> Round | None:
        rounds = self._exchanges[-1].rounds
        return rounds[-1] if rounds else None

    @property
    def size(self) -> int:
        return sum(one.prompt_size + sum(round.size for round in one.rounds) for one in self._exchanges)

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Prompt):
            self._exchanges.append(_Exchange(entry.text))
        elif isinstance(entry, Answer):
            self._exchanges[-1].rounds.append(Round(entry))
        elif isinstance(entry, Result):
            if round := self.last_round:
                round.set_result(entry.index, entry.text)
        elif round := self.last_round:
            for index in round.results:
                round.set_result(index, WITHHELD)
        else:
            self._exchanges[-1].set_prompt(WITHHELD)

    def fit(self, budget: int) -> None:
        """Drop the oldest rounds, each with its results. This Turn's prompt and last round always stay."""
        if self.size <= budget:
            return
        for exchange in list(self._exchanges)[:-1]:  # one huge paste should not push out all before it
            exchange.set_prompt(abridge(exchange.prompt, budget // PROMPT_SHARE))
        size = self.size
        while size > budget * REFILL and (len(self._exchanges) > 1 or len(self._exchanges[0].rounds) > 1):
            oldest = self._exchanges[0]
            size -= oldest.rounds.popleft().size if oldest.rounds else 0
            if not oldest.rounds:
                size -= self._exchanges.popleft().prompt_size
        if size > budget and (round := self.last_round) and round.results:
            rest = size - sum(map(size_of, round.results.values()))
            share = max((budget - rest) // len(round.results) - 2 * OVERHEAD, MIN_RESULT)
            for index, text in round.results.items():
                round.set_result(index, abridge(text, share))

    def messages(self) -> Iterator[dict[str, Any]]:
        for exchange in self._exchanges:
            yield {"role": "user", "content": exchange.prompt}
            for round in exchange.rounds:
                yield from round.messages()
            # Many chat templates refuse a user's message that follows another, or a tool's.
            if exchange is not self._exchanges[-1] and (not exchange.rounds or round.answer.calls):
                yield {"role": "assistant", "content": NO_ANSWER}


async def recall(turn: Turn, budget: int) -> list[Entry]:
    """The newest memories, from a prompt on. It reads about `budget` bytes, however long the Session is."""
    entries: list[Entry] = []
    size, turn_id = 0, None
    async for memory in turn.memory.newest_first():
        try:
            entry, turn_id = msgspec.convert(memory.value, Entry), memory.turn_id
        except msgspec.ValidationError:
            break  # another kind of agent had this name then
        entries.append(entry)
        size += min(size_of(entry), budget // PROMPT_SHARE if isinstance(entry, Prompt) else budget)
        if size > budget and not isinstance(entry, Result):
            break
    if entries and not isinstance(entries[-1], Prompt):
        entries.append(Prompt(turn.text if turn_id == turn.id else NO_PROMPT))
    return entries[::-1]


async def retell(turn: Turn, budget: int) -> list[Entry]:
    """The newest messages, for a Session whose earlier Turns another agent ran."""
    entries: list[Entry] = []
    size = 0
    async for message in turn.history.newest_first():
        text = abridge(message.text, budget // PROMPT_SHARE)
        entries.append(Prompt(text) if message.role == "user" else Answer(text))
        if (size := size + size_of(text)) > budget:
            break
    if entries and not isinstance(entries[-1], Prompt):
        entries.append(Prompt(NO_PROMPT))
    return entries[::-1]


def size_of(value: object) -> int:
    return len(msgspec.json.encode(value)) + OVERHEAD


def abridge(text: str, limit: int) -> str:
    """`text`, less its middle if it has more than `limit` bytes."""
    if len(data := text.encode()) <= limit:
        return text
    keep = max(limit - OVERHEAD, 2) // 2
    start, end = (part.decode(errors="ignore") for part in (data[:keep], data[-keep:]))
    return f"{start}\n[... {len(data) - 2 * keep:,} bytes left out ...]\n{end}"


def _call_message(call: Call) -> dict[str, Any]:
    # An endpoint parses earlier arguments for its chat template, so broken ones would fail every request.
    arguments = call.arguments if call.arguments and call.parsed() is not None else "{}"
    message = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
    return message | ({"extra_content": call.extra} if call.extra else {})
