"""Who can sign in, and what they are granted."""

from typing import Literal

from . import Record

Role = Literal["reader", "operator", "owner"]
CredentialKind = Literal["key", "token", "sign_in", "link", "ticket"]


class Credential(Record, frozen=True):
    """A secret's hash and its reach. It is alive only while its parent and its key are."""

    id: str
    digest: str
    kind: CredentialKind
    tenant: str
    actor: str
    parent_id: str  # a key is its own parent
    key_id: str
    created_at: int
    label: str = ""
    delegate: bool = False  # may mint tokens for the other actors of its tenant
    startup: bool = False  # the administrator's key that the server was started with
    seat: str = ""  # of the node that made that key for itself, on a shared database
    session_id: str | None = None
    read_only: bool = False
    path: str | None = None  # the one route that a ticket opens
    expires_at: int | None = None
    revoked_at: int | None = None


class Grant(Record, frozen=True):
    tenant: str
    actor: str
    workspace_id: str
    role: Role
