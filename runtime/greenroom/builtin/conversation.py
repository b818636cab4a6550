"""What the model is told of a Session: the newest of its memory that fits, with every tool call answered."""

import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from greenroom_storage.values import clean_json

NO_RESULT = "The turn was stopped before this call had a result. It may have taken effect, or not."
NO_ANSWER = "[This turn was stopped before it was answered.]"
WITHHELD = "[Left out: the endpoint's content filter refused it.]"
OVERHEAD = 64  # of a message, in bytes
MIN_RESULT = 500
PROMPT_SHARE = 4  # when room is short, an earlier prompt or final answer gets a quarter of it
TALK_SHARE = 3  # and this part of it is for prompts and final answers whose tool calls are dropped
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
    """What the endpoint had not yet accepted is never sent again, or it would refuse each later request."""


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

    def abridge(self, limit: int) -> None:
        self.set_prompt(abridge(self.prompt, limit))
        if self.rounds and (last := self.rounds[-1]).size > limit and not last.answer.calls:
            self.rounds[-1] = Round(Answer(abridge(last.answer.text, limit)))

    @property
    def size(self) -> int:
        return self.prompt_size + sum(round.size for round in self.rounds)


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
        return sum(exchange.size for exchange in self._exchanges)

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Prompt):
            self._exchanges.append(_Exchange(entry.text))
        elif isinstance(entry, Answer):
            self._exchanges[-1].rounds.append(Round(entry))
        elif isinstance(entry, Result):
            if round := self.last_round:
                round.set_result(entry.index, entry.text)
        else:
            self._withhold()

    def _withhold(self) -> None:
        """All since the model's last answer, which may be some Turns back."""
        for exchange in reversed(self._exchanges):
            if exchange.rounds:
                for index in (round := exchange.rounds[-1]).results:
                    round.set_result(index, WITHHELD)
                return
            exchange.set_prompt(WITHHELD)

    def fit(self, budget: int) -> None:
        """Give up what matters least first. The talk around tool calls holds the task, so it goes late."""
        if self.size <= budget:
            return
        *earlier, current = self._exchanges
        for exchange in earlier:  # one huge paste or answer should not push out all before it
            exchange.abridge(budget // PROMPT_SHARE)
        excess = self.size - int(budget * REFILL)
        for exchange in earlier:
            while excess > 0 and exchange.rounds and exchange.rounds[0].answer.calls:
                excess -= exchange.rounds.popleft().size
        excess -= self._drop_turns(min(excess, self.size - current.size - budget // TALK_SHARE))
        while excess > 0 and len(current.rounds) > 1:
            excess -= current.rounds.popleft().size
        if (size := self.size) > budget and (round := self.last_round) and round.results:
            rest = size - sum(map(size_of, round.results.values()))
            share = (int(budget * REFILL) - rest) // len(round.results)
            for index, text in round.results.items():
                unescaped = share * len(text.encode()) // size_of(text)
                round.set_result(index, abridge(text, max(unescaped, MIN_RESULT)))
        self._drop_turns(self.size - budget)

    def _drop_turns(self, size: int) -> int:
        """The oldest, until `size` is freed or only this one is left. Returns what was freed."""
        freed = 0
        while freed < size and len(self._exchanges) > 1:
            freed += self._exchanges.popleft().size
        return freed

    def messages(self) -> Iterator[dict[str, Any]]:
        for exchange in self._exchanges:
            yield {"role": "user", "content": exchange.prompt}
            for round in exchange.rounds:
                yield from round.messages()
            # Many chat templates refuse a user's message that follows another, or a tool's.
            if exchange is not self._exchanges[-1] and (not exchange.rounds or round.answer.calls):
                yield {"role": "assistant", "content": NO_ANSWER}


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
