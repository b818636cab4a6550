"""`greenroom search`."""

import re
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from .output import ago, console, note, one_line, to_json, visible, write
from .target import SHORT_ID, AsJson, Target, targeted

if TYPE_CHECKING:
    from greenroom_http.wire.search import SearchHit


@targeted
def search(
    target: Target,
    words: Annotated[list[str], Argument(help="A message must hold all of them.")],
    session: Annotated[str | None, Option(help="Only in this Session: its id, or the start of it.")] = None,
    limit: Annotated[int, Option(min=0, help="How many at most; 0 for all.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Find messages in all Sessions that you may read, newest first."""
    found = target.client.search(" ".join(words), session_id=session and target.session_id(session))
    shown = list(islice(found, limit or None))
    if as_json:
        write(to_json(shown, 2))
    elif not shown:
        note("No message matches.")
    else:
        for hit in shown:
            _show(hit)
    if next(found, None):
        note(f"These are the newest {limit}. Pass --limit 0 for all.", "dim")


def _show(hit: "SearchHit") -> None:
    from rich.text import Text

    edges = [0, *(edge for span in hit.highlights for edge in (span.start, span.end)), len(hit.snippet)]
    snippet = Text("  ")
    for number, (start, end) in enumerate(pairwise(edges)):
        piece = visible(re.sub(r"\s+", " ", hit.snippet[start:end]))
        snippet.append(piece, "bold yellow" if number % 2 else "")
    heading = Text.assemble(
        (f"{hit.session_id[:SHORT_ID]}  {one_line(hit.session_title or 'Untitled')}", "bold"),
        (f"  {hit.role}, {ago(hit.created_at)}", "dim"),
    )
    console(stderr=False).print(heading, snippet, sep="\n", soft_wrap=True)
