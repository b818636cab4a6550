"""A Session's statuses. Nothing reopens one, and each move is a single commit.

active ──close──> closed <──archive, unarchive──> archived        any of them ──delete──> deleted
"""

from typing import NamedTuple

from greenroom_storage.errors import Conflict, NotFound
from greenroom_storage.records.sessions import OperationType, SessionStatus


class Move(NamedTuple):
    sources: tuple[SessionStatus, ...]
    target: SessionStatus
    events: tuple[str, ...]


MOVES: dict[OperationType, Move] = {
    "rename": Move(("active",), "active", ("session.update.requested", "session.updated")),
    "close": Move(("active",), "closed", ("session.close.requested", "session.closed")),
    "archive": Move(("closed",), "archived", ("session.archived",)),
    "unarchive": Move(("archived",), "closed", ("session.unarchive.requested", "session.unarchived")),
    "delete": Move(
        ("active", "closed", "archived"), "deleted", ("session.delete.requested", "session.deleted")
    ),
}


def move_for(type: OperationType, status: SessionStatus) -> Move:
    move = MOVES[type]
    if status not in move.sources:
        raise Conflict(
            "session_state_conflict",
            f"To {type} a Session it must be {' or '.join(move.sources)}; it is {status}.",
        )
    return move


def session_not_found() -> NotFound:
    return NotFound("session_not_found", "No such Session, or you may not read it.")
