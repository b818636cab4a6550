"""A Session's Turns on the command line: what each used, and forking from one."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from typer import Option

from .output import ago, note, table, to_json, write
from .target import SHORT_ID, AsJson, SessionId, Target, pick, targeted

if TYPE_CHECKING:
    from greenroom_http.wire.public import Session, Usage

PREFIX = "turn_"


def short_id(turn_id: str) -> str:
    return turn_id.removeprefix(PREFIX)[:SHORT_ID]


def pick_turn(turn_ids: Iterable[str], given: str, hint: str) -> str:
    return pick(turn_ids, lambda id: id.removeprefix(PREFIX), given.removeprefix(PREFIX), "Turn", hint)


def spent(input_tokens: int, output_tokens: int, duration_ms: int) -> str:
    return f"{input_tokens:,} tokens in, {output_tokens:,} out, {duration_ms / 1000:,.1f} s"


def _figures(usage: "Usage") -> list[str]:
    counts = usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.reasoning_tokens
    return [*(f"{count:,}" if any(counts) else "-" for count in counts), f"{usage.duration_ms / 1000:,.1f} s"]


@targeted
def turns(
    target: Target,
    session: SessionId,
    limit: Annotated[int, Option(min=0, help="How many at most; 0 for all.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List a Session's Turns, newest first, with the tokens and time of each."""
    found = target.session(session)
    shown = list(islice(target.client.turns(found.id), limit or None))
    if as_json:
        write(to_json(shown, 2))
        return
    rows = [[short_id(turn.id), turn.status, ago(turn.created_at), *_figures(turn.usage)] for turn in shown]
    total = [["total", "", "", *_figures(found.usage)]] * bool(rows)
    headings = ("id", "status", "started", "input", "cached", "output", "reasoning", "time")
    table(headings, rows + total, empty="This Session has no Turns.")


@targeted
def fork(
    target: Target,
    session: SessionId,
    turn: Annotated[
        str | None,
        Option(metavar="ID", help="Keep the history to the end of this Turn.", show_default="the latest"),
    ] = None,
    agent: Annotated[str | None, Option("--agent", "-a", help="Go on with another agent.")] = None,
    title: Annotated[str | None, Option(help="One line.", show_default="the same")] = None,
    as_json: AsJson = False,
) -> None:
    """Start a new Session with this one's history, and print its id. Files are not rewound."""
    session_id = target.session_id(session)
    if turn is not None:
        hint = f"`{target.command('sessions', 'turns', session)}` lists them."
        turn = pick_turn((found.id for found in target.client.turns(session_id)), turn, hint)
    forked = target.client.fork_session(session_id, turn, agent=agent, title=title)
    write(to_json(forked, 2) if as_json else f"{forked.id}\n")
    note_files(target, forked)
    note(f"Go on with: {target.command('chat', '--session', forked.id[:SHORT_ID])}", "dim")


def note_files(target: Target, forked: "Session") -> None:
    """The server's own words on what a new fork does about files."""
    for event in target.client.events(forked.id, forked.last_event_id - 1):
        if event.type == "session.forked":
            note(event.data["message"], "yellow")
