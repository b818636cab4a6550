"""Tokens and scopes as the index holds them: as digests.

FTS5 and GIN keep a deleted entry until they next merge or vacuum, so no word may stand there as it was
written. Two tokens can share a digest, which is why a hit is checked against its text.
"""

import zlib
from collections.abc import Iterable

from greenroom_storage.values import digest_of


def word_terms(tenant: str, tokens: Iterable[str]) -> list[str]:
    """Each tenant has terms of its own, so what others wrote costs its searches nothing."""
    seed = zlib.crc32(f"{tenant} ".encode())
    return [f"{zlib.crc32(token.encode(), seed):x}" for token in tokens]


def scope_term(tenant: str, scope: str) -> str:
    """Marks the passages of an audience or a Session, so that the index itself skips all others."""
    return "s" + digest_of(f"{tenant} {scope}".encode())[:12]
