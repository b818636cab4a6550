"""The activation: the right to run the agent's loop. The head caches the last one, so checking it is O(1).

The cache is trusted only while its stamp equals the head's revision. Otherwise `repair` rescans
the journal, outside any lock, and fills it again.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import msgspec
import trio
from msgspec.structs import asdict, replace

from greenroom_storage.database import Database, save
from greenroom_storage.drivers import Transaction
from greenroom_storage.queries import journal
from greenroom_storage.records.journal import JournalHead, Revision
from greenroom_storage.values import MAX_INTEGER

from . import lines
from .documents import Counter, Document, Id, SessionKey, Token
from .writers import lock

CHANGED = "activation.changed"
MAX_DIGITS = 19
SCAN_PAGE = 100


class Activation(msgspec.Struct, frozen=True):
    """The head's columns. All None for an activation that does not fit them."""

    activation_id: str | None = None
    activation_phase: str | None = None
    activation_event_epoch: int | None = None
    activation_expires_at: int | None = None


class _Payload(Document, frozen=True):
    activation_id: Id
    phase: Token
    epoch: Counter
    expires_at: object = None


class StaleStamp(Exception):
    """The head's cache cannot be trusted. Leave the transaction, `repair` it and try again."""


def read_expiry(value: object) -> int | None:
    """An integral number, or a string that spells one. Anything else counts as absent."""
    text = str(value) if isinstance(value, int | float | str) else ""
    if not re.fullmatch(r"[-+]?[0-9]{1,64}(\.[0-9]{1,64})?([eE][-+]?[0-9]{1,9})?", text):
        return None
    number = Decimal(text)
    # Width first: expanding 1e999999999, or its inverse, would take minutes.
    if number.adjusted() >= MAX_DIGITS or int(number.as_tuple().exponent) < -MAX_DIGITS:
        return None
    return int(number) if int(number) == number and abs(int(number)) <= MAX_INTEGER else None


def last_in(events: Sequence[lines.JournalEvent]) -> Activation | None:
    for event in reversed(events):
        if event.kind == CHANGED:
            with suppress(msgspec.ValidationError):
                payload = msgspec.convert(event.payload, _Payload)
                return Activation(
                    payload.activation_id, payload.phase, payload.epoch, read_expiry(payload.expires_at)
                )
            return Activation()
    return None


def cached(head: JournalHead) -> Activation:
    if head.activation_id is None or head.activation_revision != head.revision:
        raise StaleStamp
    return msgspec.convert(head, Activation, from_attributes=True)


def stamped(head: JournalHead, activation: Activation) -> JournalHead:
    stamp = head.revision if activation.activation_id else None
    return replace(head, **asdict(activation), activation_revision=stamp)


def after_commit(head: JournalHead, found: Activation | None) -> JournalHead:
    """`head` has its new revision. A stamp that lagged stays behind, or it would vouch for stale columns."""
    if found is not None:
        return stamped(head, found)
    return (
        replace(head, activation_revision=head.revision)
        if head.activation_revision == head.revision - 1
        else head
    )


async def repair(database: Database, key: SessionKey) -> bool:
    """Whether the journal has an activation that the head can hold."""
    found, scanned = Activation(), 0
    while True:  # again only for what was committed during the scan
        revision = (await database.read(lock, key)).head.revision
        found = await _scan(database, key, scanned, revision) or found
        if await database.write(_backfill, key, revision, found):
            return found.activation_id is not None
        scanned = revision


async def _scan(database: Database, key: SessionKey, after: int, through: int) -> Activation | None:
    def search(revisions: list[Revision], expected: range) -> Activation | None:
        found = (
            last_in(lines.parse(key, transaction)) for transaction in lines.verified(revisions, expected)
        )
        return next(filter(None, found), None)

    while through > after:
        revisions = await database.read(
            journal.page, key.session_id, after, through, SCAN_PAGE, newest_first=True
        )
        if found := await trio.to_thread.run_sync(search, revisions, range(through, after, -1)):
            return found
        through -= len(revisions)
    return None


async def _backfill(tx: Transaction, key: SessionKey, revision: int, found: Activation) -> bool:
    head = (await lock(tx, key)).head
    if head.revision == revision and (filled := stamped(head, found)) != head:
        await save(tx, [filled])
    return head.revision == revision
