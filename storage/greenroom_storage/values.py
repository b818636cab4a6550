"""How ids, times, digests and text look once stored. Both databases get the same values."""

import hashlib
import secrets
import time
from typing import Any

MAX_INTEGER = 2**63 - 1


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


def digest_of(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def clean_text(text: str) -> str:
    """Join surrogate pairs, and replace lone surrogates and NUL with U+FFFD.

    PostgreSQL refuses NUL, and UTF-8 cannot carry a surrogate.
    """
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text.replace("\0", "\ufffd")


def clean_json(value: Any) -> Any:
    """Apply `clean_text` to every string in a JSON value, keys included."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict):
        return {clean_text(str(key)): clean_json(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [clean_json(member) for member in value]
    return value


def clip_text(text: str, limit: int) -> str:
    """The longest prefix of clean `text` that fits `limit` bytes of UTF-8."""
    return text[:limit].encode()[:limit].decode(errors="ignore")
