"""Reading ACP's description of a tool call, with the ways in which real agents extend it. Pure."""

from typing import Any, NamedTuple, get_args

from ...sessions.tool_calls import Diff, ToolCall, ToolStatus
from .connection import Message, dig, members


class Spill(NamedTuple):
    """A file in which the agent says it left the output that it did not send."""

    path: str
    via_terminal: bool  # whose scrollback may have lost the beginning


def read_call(call_id: str, update: Message) -> ToolCall:
    """Whatever is absent or misshapen is None. Slow if it holds a diff."""
    raw = update.get("rawOutput")
    exit_code = _first(int, dig(raw, "exitCode"), dig(raw, "metadata", "exit"))
    status = update.get("status") if update.get("status") in get_args(ToolStatus) else None
    texts = [dig(block, "content", "text") for block in members(update.get("content"))]
    output = "\n".join(text for text in texts if isinstance(text, str)) or None
    if dig(raw, "type") == "shell_result":  # Qwen Code's `content` is what it tells its model
        output = _first(str, dig(raw, "output") or None, output)
    return ToolCall(
        call_id,
        name=_first(str, dig(update, "_meta", "toolName")),
        title=_first(str, update.get("title")),
        kind=_first(str, update.get("kind")),
        status="failed" if exit_code and status == "completed" else status,
        input=update.get("rawInput") or None,
        output=output,
        diffs=[Diff.between(*change) for change in file_changes(update)] or None,
        exit_code=exit_code,
    )


def file_changes(update: Message) -> list[tuple[str, str, str]]:
    """(path, old text, new text)"""
    return [
        (str(block.get("path")), str(block.get("oldText") or ""), str(block.get("newText") or ""))
        for block in members(update.get("content"))
        if block.get("type") == "diff"
    ]


def spill_of(update: Message) -> Spill | None:
    match update.get("rawOutput"):
        case {"outputFiles": [str(path), *_]}:
            return Spill(path, via_terminal=True)
        case {"metadata": {"outputPath": str(path)}}:
            return Spill(path, via_terminal=False)
    return None


def was_cut(update: Message) -> bool:
    """Whether the agent sent less than the whole output."""
    raw = update.get("rawOutput")
    return bool(dig(raw, "truncated") or dig(raw, "metadata", "truncated") or spill_of(update))


def _first(wanted: type, *values: Any) -> Any:
    return next((value for value in values if type(value) is wanted), None)
