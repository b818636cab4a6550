"""What is waiting to be freed, and what holds it back. Times are on the database's clock."""

from typing import Literal

from . import Record

Stage = Literal["hidden", "retired", "collecting", "collected"]
DiscardKind = Literal["resource", "upload", "snapshot"]
Blocker = Literal[
    "session_frozen",
    "session_not_retired",
    "recovery_protected",
    "grace_period",
    "reader_active",
    "put_unresolved",
]


class Retirement(Record, frozen=True):
    """A deleted Session's place in the collectors' queue. It commits with the deletion.

    hidden ──> retired ──> collecting ──> collected

    Until `collecting` the Session's content is whole. From then on any of it may be gone.
    """

    session_id: str
    deleted_at: int
    stage: Stage = "hidden"
    protected: bool = False  # its recovery was blocked, so its bytes are evidence
    position: int | None = None  # counts the collections begun, in commit order
    failure: str | None = None  # why the last attempt stopped


class ReadLease(Record, frozen=True):
    """While this row exists, no collection of the Session begins. Collectors drop it once it has expired."""

    session_id: str
    id: str
    expires_at: int


class Discard(Record, frozen=True):
    """Something of a Session's that may have no owner. It is freed unless it has one by then.

    `name` is the id of a resource that lost a reference, the name of a blob whose upload has
    begun, or the id of a native snapshot that has begun to pin resources.
    """

    session_id: str
    kind: DiscardKind
    name: str
    due_at: int


class Occupant(Record, frozen=True):
    """A Session that may use an exclusive Workspace: its one holder, or a child of that."""

    workspace_id: str
    session_id: str
    holder: bool
    since: int
