"""What the client raises. Each is a `GreenroomError`, with a stable `code` and a `message`."""

from typing import Any

import msgspec

from greenroom_http.wire.common import Error, ErrorEnvelope
from greenroom_storage.errors import GreenroomError

PASSING = (429, 502, 503, 504)


class ApiError(GreenroomError):
    """The server refused. `details` has the other members of its error, `request_id` among them."""

    def __init__(self, status: int, code: str, message: str, **details: Any) -> None:
        super().__init__(code, message, **details)
        self.status = status

    @classmethod
    def from_error(cls, status: int, error: Error) -> "ApiError":
        return cls(status, **msgspec.to_builtins(error))

    @classmethod
    def from_body(cls, url: str, status: int, body: bytes) -> "ApiError":
        try:
            return cls.from_error(status, msgspec.json.decode(body, type=ErrorEnvelope).error)
        except msgspec.DecodeError:
            message = f"{url} answered {status}, but not as Greenroom does. Check the URL and any proxy."
            return cls(status, "unexpected_response", message)


class Unreachable(GreenroomError):
    """No answer came. Unless the code is `server_not_running`, a command may still have taken effect."""


class TurnFailed(GreenroomError):
    """The Turn did not complete. The code is the Turn's, `turn_cancelled`, or why it did not start."""


def passing(error: GreenroomError) -> bool:
    """Whether trying again may help."""
    return isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.status in PASSING)


def connection_lost(url: str, reason: object = "it closed the stream") -> Unreachable:
    return Unreachable("connection_lost", f"Lost the connection to {url}: {reason}.")


def not_running(url: str, reason: object) -> Unreachable:
    message = f"Cannot connect to {url}: {reason}. Check the URL, or start the server with `greenroom serve`."
    return Unreachable("server_not_running", message)
