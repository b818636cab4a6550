"""The WebSocket's messages: one JSON object a text frame, told apart by `type`."""

from typing import Any, Literal

from .common import Error, EventCursor
from .webshell import Camel, ShellEvent, ShellResync, ShellSession

Id = int | str
"""Chosen by the client, and echoed in the one `response` or `error` that answers it."""


class Numbered(Camel):
    id: Id | None = None


class Auth(Camel, tag="auth"):
    """The first message, unless the handshake carried an Authorization header."""

    token: str


class Request(Camel, tag="request"):
    """`method` is a WebShell route less its prefix, such as `turns/submit`, and `params` its body."""

    id: Id
    method: str
    params: dict[str, Any] = {}  # noqa: RUF012


class Subscribe(Camel, tag="subscribe"):
    """Replaces this connection's subscription to the Session: what follows the response is the new one's."""

    id: Id
    session_id: str
    after_sequence: EventCursor = 0
    store_id: str | None = None  # as in the `ready` before the cursor. After a restore it brings a resync
    runs: bool = False  # consecutive deltas share an Event, which has `texts` for `text`


class Unsubscribe(Camel, tag="unsubscribe"):
    id: Id
    session_id: str


class WatchSessions(Camel, tag="watch_sessions"):
    id: Id


ClientMessage = Auth | Request | Subscribe | Unsubscribe | WatchSessions


class Ready(Camel, tag="ready"):
    tenant: str
    actor: str
    admin: bool
    heartbeat_ms: int
    store_id: str


class Heartbeat(Camel, tag="heartbeat"):
    pass


class Response(Camel, tag="response"):
    id: Id
    result: Any


class Refusal(Camel, tag="error"):
    id: Id | None
    status: int
    error: Error


class Events(Camel, tag="events"):
    session_id: str
    events: list[ShellEvent]


class Ended(Camel, tag="ended"):
    """A subscription is over. Subscribing again tells a lasting reason from a passing one."""

    session_id: str
    reason: Literal["deleted", "revoked", "shutdown", "unavailable"]


class Sessions(Camel, tag="sessions"):
    """Changes to the Session list. With `reload`, as in the first such message, query it again."""

    changed: list[ShellSession]
    removed: list[str]
    reload: bool


ServerMessage = Ready | Heartbeat | Response | Refusal | Events | ShellResync | Ended | Sessions
