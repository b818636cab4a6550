"""Credentials and grants. Times are in epoch milliseconds and lifetimes in seconds."""

from typing import Annotated

from msgspec import Meta

from greenroom_storage.records.access import CredentialKind

from .common import Id, Role, Wire
from .public import Page
from .webshell import ShellSessionRequest

Lifetime = Annotated[int, Meta(ge=1, le=24 * 3600)]
ArtifactId = Annotated[str, Meta(pattern="^artifact_[0-9a-f]{64}$")]


class Credential(Wire):
    id: str
    kind: CredentialKind
    tenant: str
    actor: str
    key_id: str
    created_at: int
    label: str = ""
    delegate: bool = False
    session_id: str | None = None
    read_only: bool = False
    expires_at: int | None = None


class CredentialPage(Page, tag="list"):
    data: list[Credential]


class Issued(Wire):
    """The secret is shown this once."""

    secret: str
    credential: Credential
    url: str | None = None  # of a link or a ticket, with the secret in it


class Identity(Wire):
    tenant: str
    actor: str
    admin: bool
    credential: Credential | None = None  # absent for a signed request


class CreateKey(Wire):
    tenant: str
    actor: str
    label: Annotated[str, Meta(max_length=128)] = ""
    delegate: bool = False


class CreateToken(Wire, forbid_unknown_fields=True):
    """A misspelt restriction would widen the token, so unknown fields are refused."""

    actor: str | None = None
    expires_in: Lifetime = 900
    session_id: Id | None = None
    read_only: bool = False


class CreateTicket(Wire):
    artifact_id: ArtifactId | None = None  # without it, the ticket is for the event stream


class ShellCreateTicket(ShellSessionRequest):
    artifact_id: ArtifactId | None = None


class SignIn(Wire):
    secret: Annotated[str, Meta(max_length=1024)]  # a link's code, or a key


class Grant(Wire):
    tenant: str
    actor: str
    workspace_id: str
    role: Role


class GrantPage(Page, tag="list"):
    data: list[Grant]


class PutGrant(Wire):
    actor: str
    role: Role
    tenant: str | None = None  # default: the caller's


class Rebuilding(Wire):
    session_id: str


class Task(Wire):
    """A child of the node, in the supervision tree."""

    name: str
    running: bool
    restarts: int  # its own, and those of what it supervises
    tasks: int  # that it has started


class LiveSession(Wire):
    id: str
    mailbox_depth: int
    projection_lag: int  # in events
    running_turn: str | None
    failed: bool


class Cluster(Wire):
    node_id: str
    leased: bool
    peers: list[str]


class Status(Wire):
    version: str
    url: str
    session_actors: int
    viewers: int
    shared: bool  # a second actor can sign in, so commands must be sandboxed
    running_turns: int
    connections: int
    tasks: list[Task]  # in the order that they start
    sessions: list[LiveSession]  # the 20 most in need of attention
    cluster: Cluster | None = None  # on PostgreSQL
