"""Limits and opaque cursors, for every list."""

import base64
from collections.abc import Callable, Sequence
from typing import Annotated, Generic, TypeVar

import msgspec

from greenroom_storage.errors import Invalid
from greenroom_storage.values import clean_json, digest_of

T = TypeVar("T")

CURSOR_FORMAT = 1
MAX_CURSOR = 4096

Counter = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
"""A number in a cursor. Cursors are not signed, so each field is checked like any input."""


class Page(msgspec.Struct, Generic[T], frozen=True):
    members: list[T]
    next_cursor: str | None


def check_limit(limit: int, most: int = 100, code: str = "invalid_limit") -> None:
    if not 1 <= limit <= most:
        raise Invalid(code, f"limit must be from 1 to {most}.")


def cut_page(found: Sequence[T], limit: int, scope: object, position: Callable[[T], object]) -> Page[T]:
    """`found` holds up to `limit + 1` members; the extra one proves that there is a next page."""
    members = list(found[:limit])
    return Page(members, encode_cursor(scope, position(members[-1])) if len(found) > limit else None)


def encode_cursor(scope: object, position: object) -> str:
    """`scope` is whatever must be the same when the cursor comes back: the list, its filters, its owner."""
    body = msgspec.json.encode((CURSOR_FORMAT, _fingerprint(scope), position))
    return base64.urlsafe_b64encode(body).decode().rstrip("=")


def decode_cursor(cursor: str | None, scope: object, type: type[T], code: str = "invalid_cursor") -> T | None:
    """None for a missing or blank cursor, which means the first page."""
    if cursor is None or not cursor.strip():
        return None
    try:
        if len(cursor) <= MAX_CURSOR:
            body = base64.b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True)
            version, fingerprint, position = msgspec.json.decode(body, type=tuple[int, str, object])
            if (version, fingerprint) == (CURSOR_FORMAT, _fingerprint(scope)):
                return msgspec.convert(clean_json(position), type)
    except (ValueError, RecursionError, msgspec.DecodeError):
        pass
    raise Invalid(code, "The cursor is not from this list. Start again from the first page.")


def _fingerprint(scope: object) -> str:
    return digest_of(msgspec.json.encode(scope))[:16]
