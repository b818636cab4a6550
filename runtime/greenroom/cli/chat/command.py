"""One message to the `shell` agent behaves as the command itself would: its output, and its exit code."""

import sys
from collections.abc import Iterable
from typing import Any

import msgspec

from greenroom_http.wire.artifacts import ToolResult
from greenroom_http.wire.public import Event, Item

from ..artifacts import PARTIAL, copy
from ..output import uncoloured
from ..target import Target
from .conversation import FAILED, UNASKED
from .display import TOOL_EVENTS, Display


class CommandDisplay(Display):
    """Events hold only the end of both streams, mixed. So a pipe gets the artifacts instead, at the end."""

    def __init__(self, target: Target, *, as_json: bool) -> None:
        super().__init__(target, as_json=as_json)
        self._piped = not (as_json or sys.stdout.isatty())
        self._call: dict[str, Any] = {}

    def events(self, events: list[Event]) -> None:
        for event in events:
            if event.type in TOOL_EVENTS:
                self._call |= event.data
        super().events([event for event in events if not (self._piped and event.type in TOOL_EVENTS)])

    def history(self, items: Iterable[Item], after: int) -> None:
        items = list(items)
        for item in items:
            self._call |= item.attributes
        super().history([] if self._piped else items, after)

    def finish(self, turn_code: int) -> int:
        """Hands over the output, and returns the exit code."""
        if "exitCode" not in self._call:
            return turn_code or UNASKED
        code: int = turn_code or self._call["exitCode"]
        return code if not self._piped or self._copy_whole() else code or FAILED

    def _copy_whole(self) -> bool:
        result = msgspec.convert(self._call.get("result"), ToolResult | None)
        for artifact in result.artifacts if result else ():
            if artifact.stream_role == "stderr" and sys.stderr.isatty():
                for chunk in self._target.client.content(artifact):
                    self._flow("tool", uncoloured(chunk.decode(errors="replace")))
                self.end_line()
            else:
                copy(self._target, artifact, getattr(sys, artifact.stream_role).buffer)
        if not (whole := result is not None and result.capture_status == "complete"):
            self.note(PARTIAL, "yellow")
        return whole
