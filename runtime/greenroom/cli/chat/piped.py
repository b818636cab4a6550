"""One answer into a pipe or a file, which must not be left with text that the agent withdrew."""

import os
import stat
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from greenroom_http.wire.public import Agent, Event, Item

from ...client.items import RECONCILED
from ...client.queued import QUEUE_UPDATED
from ..output import visible, write
from ..target import Target
from .conversation import FAILED
from .display import TOOL_EVENTS, Channel, Display

SPOILT = (
    "The output holds text that the agent withdrew. "
    "With `retracts = true` in the agent's settings, a pipe waits for the final text."
)


class _Part(NamedTuple):
    """Text is withdrawn in whole Parts."""

    id: str | None
    sequence: int  # its first
    unwritten: list[str]


class PipedDisplay(Display):
    """The text of an agent that `retracts` waits until it is final. Any other's is written as it comes."""

    def __init__(self, target: Target, agent: Agent) -> None:
        super().__init__(target, as_json=False)
        self._agent = agent
        self._parts: list[_Part] = []
        self._sequences: dict[str | None, int] = {}
        self._offsets: list[int | None] = []  # where each Part that was begun starts, in a file
        self._end = _end_of_file()
        self._line_open = self._spoilt = False

    def events(self, events: list[Event]) -> None:
        for event in events:
            self._sequences.setdefault(event.content_part_id, event.sequence)
        super().events(events)
        self._pass_on()

    def history(self, items: Iterable[Item], after: int) -> None:
        items = list(items)
        for item in items:
            if item.type == "message" and item.role == "assistant" and item.content:
                self._sequences |= {part.part_id: part.first_sequence for part in item.content}
                kept = {part.part_id for part in item.content}
                if gone := [part for part in self._parts if part.id not in kept]:
                    self._withdraw(gone[0].sequence)
        super().history(items, after)
        self._pass_on()

    def ending(self, status: str, data: dict[str, Any]) -> None:
        self.flush()
        super().ending(status, data)

    def finish(self, turn_code: int) -> int:
        return turn_code or FAILED * self._spoilt

    def flush(self) -> None:
        self._settle()
        super().flush()

    def _settle(self) -> None:
        self._write()
        self._break_line()

    def _event(self, event: Event) -> None:
        if event.type == RECONCILED:
            self._withdraw(event.data["fromSequence"])
            return
        # The built-in loop saves a reply before it calls the tools in it.
        settles = self._agent.kind == "model" and event.type in TOOL_EVENTS
        if settles or not (self._agent.retracts or event.type == QUEUE_UPDATED):
            self._settle()
        super()._event(event)

    def _flow(self, channel: Channel, text: str) -> None:
        if channel != "output_text":
            if not self._agent.retracts:
                self._settle()
            super()._flow(channel, text)
        elif text:
            self.end_line()
            if not self._parts or self._parts[-1].id != self._part_id:
                self._parts.append(_Part(self._part_id, self._sequences[self._part_id], []))
            self._parts[-1].unwritten.append(visible(text))

    def _pass_on(self) -> None:
        if not self._agent.retracts:
            self._write()

    def _write(self) -> None:
        for number in range(max(len(self._offsets) - 1, 0), len(self._parts)):
            if number == len(self._offsets):
                self._break_line()
                self._offsets.append(self._end)
            self._put("".join(self._parts[number].unwritten))
            self._parts[number].unwritten.clear()

    def _break_line(self) -> None:
        self._put("\n" * self._line_open)

    def _put(self, text: str) -> None:
        if text:
            if _end_of_file() != self._end:  # what someone else wrote must not be cut off
                self._offsets = [None] * len(self._offsets)
            write(text)
            self._line_open, self._end = not text.endswith("\n"), _end_of_file()

    def _withdraw(self, sequence: int) -> None:
        self._parts = [part for part in self._parts if part.sequence < sequence]
        if len(self._offsets) <= (kept := len(self._parts)):
            return
        offset, self._offsets = self._offsets[kept], self._offsets[:kept]
        if offset is not None and _end_of_file() == self._end:
            sys.stdout.truncate(offset)
            sys.stdout.seek(offset)
            self._line_open, self._end = False, offset
        else:
            self._break_line()
            self._spoilt = True
            self.note(SPOILT, "red")


def _end_of_file() -> int | None:
    """None unless standard output is a file."""
    status = os.fstat(1)
    return status.st_size if stat.S_ISREG(status.st_mode) else None
