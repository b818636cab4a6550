"""The error envelope, and the status that goes with each kind of refusal."""

from greenroom_actors.diagnostics import logger
from greenroom_actors.supervision.supervisor import sole_error
from greenroom_storage import errors
from greenroom_storage.errors import GreenroomError

_STATUSES: dict[type[GreenroomError], int] = {
    errors.Invalid: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.Busy: 429,
    errors.Unavailable: 503,
    errors.Exhausted: 507,
}
RETRYABLE = (429, 503)


class HttpError(GreenroomError):
    """A refusal that only makes sense in HTTP's terms."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(code, message)
        self.status = status
        self.headers = headers or {}


def describe(
    raised: BaseException, request_id: str, session_id: str | None = None
) -> tuple[int, dict[str, object]]:
    """The status and the envelope's `error` member. Anything that is our fault is logged."""
    error = sole_error(raised)
    status = error.status if isinstance(error, HttpError) else _STATUSES.get(type(error), 500)  # type: ignore[arg-type]
    if status == 500:
        logger.error("request failed", request_id=request_id, session=session_id, exc_info=raised)
    if not isinstance(error, GreenroomError):
        error = GreenroomError("internal_error", "The server hit a fault. Its log has this request id.")
    members = {"code": error.code, "message": error.message, "request_id": request_id, **error.details}
    return status, members | ({"retryable": True} if status in RETRYABLE else {})
