"""The row that every write to a Session locks first."""

from . import Record


class Head(Record, frozen=True):
    """Where a Session's event log and its projection stand, and who may move them."""

    session_id: str
    epoch: int
    last_sequence: int = 0
    covered_sequence: int = 0
    projection_version: int = 1
    replay_floor: int = 0
    active_sequence: int | None = None  # `turn.accepted` of the unfinished Turn
    queued: bool = False  # an input waits to start
    frozen: bool = False  # nothing may change the Session: its exclusive Workspace is being released
    owner: str | None = None  # the node, on a shared database. It owns the Session while its lease lasts
    appends: int = 0  # so far, which tells whether a commit of unknown outcome landed
    failed: bool = False  # its actor keeps crashing, and rests until the next claim
