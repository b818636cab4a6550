"""The nodes that share a database, and the commands that they pass to each other."""

from . import Record


class Node(Record, frozen=True):
    """One run of one server. Its row lingers past its lease, so that a restart changes no catalog."""

    id: str
    seat: str  # the same in the server's next run, which therefore need not wait for this lease
    lease_until: int
    offer: bytes  # JSON: its agents and Workspaces


class Letter(Record, frozen=True):
    """A command for another node. The sender deletes it with the verdict, or on giving up."""

    id: str
    recipient: str
    expires_at: int
    body: bytes
    verdict: bytes | None = None
