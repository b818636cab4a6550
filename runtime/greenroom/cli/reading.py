"""Items in the order they happened. A Turn has one assistant message, whose Parts surround its tool calls."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

from .output import to_json

if TYPE_CHECKING:
    from greenroom_http.wire.public import Item, Part

UNREADABLE = "A message that is too large for a page lies below the replay floor, so its text is left out."

_PATCH_HEADER = re.compile(r"\AIndex: .*\n=+\n")  # OpenCode's input holds a patch of its own


def in_order(items: Iterable["Item"]) -> Iterator[tuple["Item", "Part | None"]]:
    """Each Part with its Item, and each Item that has none."""
    for _, turn in groupby(items, key=lambda item: item.turn_id):
        steps: list[tuple[Item, Part | None]] = []
        for item in turn:
            steps += [(item, part) for part in item.content] or [(item, None)]
        yield from sorted(steps, key=lambda step: (step[1] or step[0]).first_sequence)


def tool_title(attributes: dict[str, Any]) -> str:
    return str(attributes.get("title") or attributes.get("name") or "tool")


def tool_outcome(attributes: dict[str, Any], status: str) -> str:
    exit_code = attributes.get("exitCode", attributes.get("result", {}).get("exit_code"))
    return status.replace("_", " ") if exit_code is None else f"exit code {exit_code}"


def tool_input(value: object, patches: Iterable[str]) -> str:
    """With a command or a file's text as it would be typed. Only what `patches` show is left out."""
    if not isinstance(value, dict):
        return "" if value is None else _spelt(value)
    patched = {text for patch in patches for line in patch.split("\n") for text in (line, line[1:])}
    lines = []
    for name, member in value.items():
        if name != "command" and _repeats(member, patched):
            continue
        label = "$ " if name == "command" else f"{name}: "
        lines.append(label + _spelt(member).replace("\n", "\n" + " " * min(len(label), 4)))
    return "\n".join(lines)


def _repeats(member: object, patched: set[str]) -> bool:
    """Whether this is several lines, all of which are in a patch."""
    if not (patched and isinstance(member, str) and "\n" in member):
        return False
    return patched.issuperset(_PATCH_HEADER.sub("", member).rstrip("\n").split("\n"))


def _spelt(value: object) -> str:
    return value if isinstance(value, str) else to_json(value, 0).rstrip()
