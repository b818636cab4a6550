"""`greenroom queue`: messages that wait for a Session's running Turn."""

from typing import Annotated

from typer import Argument, Typer

from .output import ago, note, report, table, to_json, write
from .target import SHORT_ID, AsJson, SessionId, Target, targeted
from .turns import pick_turn, short_id

app = Typer(help="Add, list and withdraw messages that wait for a running Turn.", no_args_is_help=True)


@app.command()
@targeted
def add(
    target: Target,
    session: SessionId,
    words: Annotated[list[str], Argument(metavar="MESSAGE")],
    as_json: AsJson = False,
) -> None:
    """Send a message that starts when those before it are done, and do not wait for its answer."""
    admitted = target.client.submit(target.session_id(session), " ".join(words), queue=True)
    outcome = "Queued" if admitted.queued else "Started"
    report(admitted, f"{outcome} {short_id(admitted.turn_id)}.", as_json=as_json)


@app.command("list")
@targeted
def list_queue(target: Target, session: SessionId, as_json: AsJson = False) -> None:
    """List the messages that wait, the next one first."""
    session_id = target.session_id(session)
    queue = target.client.queue(session_id)
    if as_json:
        write(to_json(queue, 2))
        return
    rows = [
        (short_id(entry.turn_id), entry.actor, ago(entry.created_at), " ".join(b.text for b in entry.input))
        for entry in queue.data
    ]
    table(("turn", "from", "sent", "message"), rows, empty="Nothing waits.")
    if queue.paused:
        note(paused_hint(target, session_id), "yellow")


@app.command()
@targeted
def withdraw(
    target: Target,
    session: SessionId,
    turn: Annotated[str, Argument(help="Its id in the list, or the start of it.")],
    as_json: AsJson = False,
) -> None:
    """Take a message out of the queue."""
    session_id = target.session_id(session)
    hint = f"`{target.command('queue', 'list', session)}` lists those that wait."
    ids = [entry.turn_id for entry in target.client.queue(session_id).data]
    turn_id = pick_turn(ids, turn, hint)
    report(target.client.withdraw(session_id, turn_id), f"Withdrew {short_id(turn_id)}.", as_json=as_json)


@app.command()
@targeted
def resume(target: Target, session: SessionId, as_json: AsJson = False) -> None:
    """Let the queue run on after a cancel or a failure has paused it."""
    done = target.client.resume_queue(target.session_id(session))
    report(done, f"Resumed the queue of {done.session_id}.", as_json=as_json)


def paused_hint(target: Target, session_id: str) -> str:
    return f"The queue is paused. Go on with: {target.command('queue', 'resume', session_id[:SHORT_ID])}"
