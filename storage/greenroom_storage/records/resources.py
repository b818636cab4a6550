"""Immutable bytes that belong to a Session, and the references that keep them."""

from typing import Literal

from ..values import digest_of
from . import Record

OwnerKind = Literal["message", "action", "journal", "native_snapshot", "capture"]


class Resource(Record, frozen=True):
    session_id: str
    id: str
    kind: str
    digest: str
    size: int
    body: bytes


class Reference(Record, frozen=True):
    """A resource is kept for as long as one of these names it."""

    session_id: str
    owner_kind: OwnerKind
    owner_key: str
    resource_id: str


def owned_resource(
    session_id: str, kind: str, body: bytes, owner_kind: OwnerKind, owner_key: str
) -> tuple[Resource, Reference]:
    """A resource named by its content, with its first reference. Save both together."""
    digest = digest_of(body)
    resource = Resource(session_id, f"{kind}:{digest}", kind, digest, len(body), body)
    return resource, Reference(session_id, owner_kind, owner_key, resource.id)
