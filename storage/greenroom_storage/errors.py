"""Every refusal has a stable code and a message that says what to do next.

The class says whose move it is; the HTTP layer maps classes to status codes.
"""

from typing import Any


class GreenroomError(Exception):
    """A named refusal. `details` are extra members of the error envelope."""

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details


class Invalid(GreenroomError):
    """The request is malformed. Sending it again cannot help."""


class Unauthenticated(GreenroomError):
    """We do not know who is asking."""


class Forbidden(GreenroomError):
    """The caller may see this but not do that. What it may not see is `NotFound`."""


class NotFound(GreenroomError):
    """Absent, deleted or unreadable; the caller cannot tell which."""


class Conflict(GreenroomError):
    """Well-formed, but not in the current state."""


class TooLarge(GreenroomError):
    """Past a stated size limit."""


class Busy(GreenroomError):
    """The caller has too much going on at once. Retryable."""


class Unavailable(GreenroomError):
    """We cannot serve it just now. Retryable; a write's outcome may be unknown."""


class Exhausted(GreenroomError):
    """A quota or the disk is full."""


class Corrupt(GreenroomError):
    """Stored data contradicts itself or a constraint."""


class SetupError(GreenroomError):
    """The operator must change something before the server can start."""
