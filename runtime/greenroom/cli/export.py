"""`greenroom export`: a whole Session, a page at a time."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from .output import note, one_line, to_json, uncoloured, visible
from .reading import UNREADABLE, in_order, tool_input, tool_outcome, tool_title
from .target import SessionId, Target, targeted

if TYPE_CHECKING:
    from greenroom_http.wire.public import Item, Session


class Format(StrEnum):
    jsonl = "jsonl"
    markdown = "markdown"
    events = "events"


@targeted
def export(
    target: Target,
    session: SessionId,
    format: Annotated[
        Format | None,
        Option(
            "--format",
            "-f",
            help="JSON Lines of Items, Markdown, or JSON Lines of the event log.",
            show_default="markdown for a .md file, else jsonl",
        ),
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", help="The file to write.", show_default="standard output")
    ] = Path("-"),
) -> None:
    """Write out a Session as JSON Lines or Markdown."""
    found = target.session(session)
    items = _noting_gaps(target.client.items(found.id))
    pieces: Iterable[str]
    match format or (Format.markdown if output.suffix.lower() == ".md" else Format.jsonl):
        case Format.markdown:
            pieces = (f"{visible(block)}\n\n" for block in _markdown(found, items))
        case Format.jsonl:
            pieces = map(to_json, items)
        case Format.events:
            pieces = map(to_json, target.client.events(found.id))
    with nullcontext(sys.stdout) if str(output) == "-" else output.open("w", encoding="utf-8") as file:
        file.writelines(pieces)
        file.flush()


def _noting_gaps(items: Iterable["Item"]) -> Iterator["Item"]:
    for item in items:
        if "unreadable" in item.attributes:
            note(UNREADABLE, "yellow")
        yield item


def _markdown(session: "Session", items: Iterable["Item"]) -> Iterator[str]:
    began = datetime.fromtimestamp(session.created_at, UTC)
    yield f"# {one_line(session.title or 'Untitled Session')}"
    yield f"Session `{session.id}` with `{session.agent_id}`, begun {began:%Y-%m-%d %H:%M} UTC."
    role = None
    for item, part in in_order(items):
        if item.role != role or (item.role == "user" and part is item.content[0]):
            role = item.role
            yield "## User" if role == "user" else f"## {session.agent_id}"
        if part is None:
            yield from _tool(item) if item.type == "tool_call" else [f"*{UNREADABLE}*"]
            continue
        yield re.sub(r"(?m)^", "> ", part.text.strip()) if part.type == "reasoning" else part.text.strip("\n")
        if part is item.content[-1] and item.status != "completed":
            yield f"*({item.status.replace('_', ' ')})*"


def _tool(item: "Item") -> Iterator[str]:
    attributes = item.attributes
    yield f"**Tool:** {one_line(tool_title(attributes))} ({tool_outcome(attributes, item.status)})"
    patches = [diff["patch"] for diff in attributes.get("diffs", ())]
    if shown := tool_input(attributes.get("input"), patches):
        yield _fenced(shown, "text")
    for patch in patches:
        yield _fenced(patch, "diff")
    if output := attributes.get("output"):
        yield _fenced(uncoloured(output), "text")
    if attributes.get("truncated"):
        yield "*(shortened)*"
    for artifact in attributes.get("result", {}).get("artifacts", ()):
        if artifact["byte_length"]:
            yield f"Full {artifact['stream_role']}: `{artifact['id']}`"


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
