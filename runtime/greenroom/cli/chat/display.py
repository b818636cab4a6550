"""What a chat shows. The answer goes to standard output; reasoning, tools and questions to standard error."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from greenroom_http.wire.common import ActionInput, PartType
from greenroom_http.wire.public import Action, Event, Item

from ...client.items import DELTAS, RECONCILED
from ..artifacts import short_id
from ..output import literal, note, one_line, size, to_json, uncoloured, visible, write
from ..reading import UNREADABLE, in_order, tool_input, tool_outcome, tool_title
from ..target import SHORT_ID, Target

PROMPT = "> "
GUTTER = "  │ "
TAIL = 6  # lines of output, for a tool that is over or is no command
TOOL_EVENTS = ("item.tool_call.updated", "item.tool_result.updated")

_MARKS = {"completed": ("✓", "green"), "failed": ("✗", "red"), "cancelled": ("✗", "yellow")}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}

Channel = PartType | Literal["tool"]


@dataclass
class _Tool:
    attributes: dict[str, Any] = field(default_factory=dict)
    output: str = ""  # as last shown
    output_bytes: int = 0
    announced: bool = False
    ended: bool = False


class Display:
    def __init__(self, target: Target, *, as_json: bool) -> None:
        self._target = target
        self._as_json = as_json
        self._open: Channel | None = None  # whose line is unfinished
        self._tools: dict[str, _Tool] = {}
        self._current_tool: _Tool | None = None  # whose heading the last lines stand under
        self._part_id: str | None = None
        self._part_length = 0

    def note(self, text: str, style: str = "dim") -> None:
        self.end_line()
        note(text, style)

    def end_line(self) -> None:
        if self._open:
            self._flow(self._open, "\n")

    def flush(self) -> None:
        self.end_line()

    def finish(self, turn_code: int) -> int:
        """The exit code."""
        return turn_code

    def events(self, events: list[Event]) -> None:
        if self._as_json:
            write("".join(map(to_json, events)))
            return
        for (type, part_id), run in groupby(events, key=lambda event: (event.type, event.content_part_id)):
            if type in DELTAS:
                self._part(DELTAS[type], part_id, "".join([event.data["text"] for event in run]))
                continue
            for event in run:
                self._event(event)

    def history(self, items: Iterable[Item], after: int) -> None:
        """What the Items hold beyond the sequence `after`."""
        for item, part in in_order(items):
            if (part or item).last_sequence <= after or self._as_json:
                continue
            if item.type == "tool_call":
                self._tool(item.session_id, item.id, item.attributes | {"status": item.status}, live=False)
            elif part is None:
                self.note(UNREADABLE, "yellow")
            elif part.type == "input_text":
                self.message(part.text)
            else:
                shown = self._part_length if part.part_id == self._part_id else 0
                self._part(part.type, part.part_id, part.text[shown:])

    def message(self, text: str) -> None:
        self.note(f"\n{PROMPT}{text}", "bold")

    def action(self, action: Action, whole: ActionInput) -> None:
        above = self._current_tool.attributes if self._current_tool else {}
        if above.get("toolCallId") != action.function_call_id:
            self._current_tool, above = None, {}
        if action.kind == "question":
            question = whole.input.get("question") if isinstance(whole.input, dict) else None
            self.note(f"? {question or action.title}", "bold yellow")
            for number, option in enumerate(action.options, 1):
                self.note(f"  {number}. {one_line(option.label)}", "")
                if description := _description(whole.input, number - 1):
                    self.note(f"     {one_line(description)}")
            return
        shown = tool_input(whole.input, [diff.patch for diff in whole.diffs or ()])
        subjects = [above.get("title"), *(diff.path for diff in whole.diffs or ())]
        said = action.title in subjects or f"$ {action.title}" in shown
        subject = action.tool_name if said else action.title
        self.note(f"? Approval needed: {one_line(subject)}", "bold yellow")
        if shown:
            self._quote(literal(shown), "")
        for diff in whole.diffs or ():
            self._quote(literal(diff.path), "bold")
            for line in literal(diff.patch).removesuffix("\n").split("\n"):
                self._quote(line, _DIFF_STYLES.get(line[:1], ""))

    def verdict(self, action: Action) -> None:
        """What became of an Action that was not answered here."""
        if action.state == "decided":
            label = next(option.label for option in action.options if option.id == action.option_id)
            self.note(f"  {action.decided_by} answered elsewhere: {one_line(label)}", "yellow")
        else:
            self.note("  It expired, which counts as a no." if action.state == "expired" else "  Withdrawn.")

    def ending(self, status: str, data: dict[str, Any]) -> None:
        self.end_line()
        if status == "failed":
            self.note(f"The Turn failed. {data.get('message', '')} [{data.get('code')}]", "red")
        elif status == "cancelled":
            self.note("The Turn was cancelled.", "yellow")
        elif data.get("stopReason", "end_turn") != "end_turn":
            self.note(f"The agent stopped early: {data['stopReason']}.", "yellow")

    def _event(self, event: Event) -> None:
        data = event.data
        if event.type in TOOL_EVENTS:
            self._tool(event.session_id, data["itemId"], data, live=True)
        elif event.type == "agent.notice":
            self.note(f"! {data.get('message')} [{data.get('code')}]", "yellow")
        elif event.type == RECONCILED:
            self.note("↺ The agent withdrew its last text. What follows replaces it.", "yellow")
        elif event.type == "environment.provisioning":
            self.note("Starting the agent…")
        elif event.type == "turn.accepted":
            self._tools.clear()

    def _part(self, channel: Channel, part_id: str | None, text: str) -> None:
        if part_id != self._part_id:
            self.end_line()
            self._part_id, self._part_length = part_id, 0
        self._part_length += len(text)
        self._current_tool = None
        self._flow(channel, text)

    def _flow(self, channel: Channel, text: str) -> None:
        if not text:
            return
        if self._open != channel:
            self.end_line()
        if channel == "output_text":
            write(visible(text))
        elif channel == "reasoning":
            note(text, "dim italic", end="")
        else:
            quoted = text[:-1].replace("\n", f"\n{GUTTER}") + text[-1]
            note(quoted if self._open else GUTTER + quoted, "dim", end="")
        self._open = None if text.endswith("\n") else channel

    def _quote(self, text: str, style: str) -> None:
        self.note(GUTTER + text.replace("\n", f"\n{GUTTER}"), style)

    def _tool(self, session_id: str, item_id: str, data: dict[str, Any], *, live: bool) -> None:
        tool = self._tools.setdefault(item_id, _Tool())
        if self._current_tool is tool and tool_title(tool.attributes | data) != tool_title(tool.attributes):
            self._current_tool = None  # some agents learn what a call is about only after they announce it
        attributes = tool.attributes = tool.attributes | data
        status = attributes.get("status", "")
        ends = status in _MARKS and not tool.ended
        # ACP agents send a bare tool name while the model is still writing the call.
        if not tool.announced and (status != "pending" or attributes.get("input")):
            tool.announced = True
            self._heading(tool)
        if live and attributes.get("toolKind") == "execute":
            self._fresh_output(tool)
        elif ends:
            self._tail(tool)
        if ends:
            tool.ended = True
            self._heading(tool)
            mark, style = _MARKS[status]
            self.note(f"  {mark} {tool_outcome(attributes, status)}", style)
        for artifact in data.get("result", {}).get("artifacts", ()):
            if artifact["byte_length"]:
                words = "artifacts", "download", session_id[:SHORT_ID], short_id(artifact["id"])
                length = size(artifact["byte_length"]) + ", partial" * artifact["partial"]
                self.note(f"  {artifact['stream_role']} ({length}): {self._target.command(*words)}")

    def _heading(self, tool: _Tool) -> None:
        if self._current_tool is not tool:
            self._current_tool = tool
            self.note(f"● {one_line(tool_title(tool.attributes))}", "cyan")

    def _fresh_output(self, tool: _Tool) -> None:
        """Each update repeats the end of the output so far."""
        output: str = tool.attributes.get("output", "")
        encoded = output.encode()
        total = tool.attributes.get("outputBytes", len(encoded))
        grown = total - tool.output_bytes
        if output.startswith(tool.output) and total <= len(encoded):
            fresh = output[len(tool.output) :]
        elif 0 < grown <= len(encoded):
            fresh = encoded[-grown:].decode(errors="ignore")
        elif output == tool.output and not grown:
            fresh = ""
        else:
            self._heading(tool)
            self._quote("…", "dim")
            fresh = "".join(output.splitlines(keepends=True)[-TAIL:])
        tool.output, tool.output_bytes = output, total
        if fresh:
            self._heading(tool)
            self._flow("tool", uncoloured(fresh))

    def _tail(self, tool: _Tool) -> None:
        if lines := uncoloured(tool.attributes.get("output", "")).splitlines():
            self._heading(tool)
            self._quote("\n".join(["…"] * (len(lines) > TAIL) + lines[-TAIL:]), "dim")


def _description(question: Any, index: int) -> str:
    """What an agent says of a choice, in the form that Qwen Code's questions have."""
    try:
        return str(question["options"][index]["description"])
    except (LookupError, TypeError):
        return ""
