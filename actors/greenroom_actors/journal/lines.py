"""The journal's line format: writing a transaction, and the one pass that reads and checks one.

Revision 1 is one header line. Every other is one line for each event, then a marker line.
"""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import msgspec

from greenroom_storage.errors import Corrupt, Invalid, TooLarge
from greenroom_storage.records.journal import JournalHead, Revision
from greenroom_storage.values import digest_of, new_id, now_ms

from .documents import (
    Commit,
    Counter,
    Document,
    Id,
    JournalTransaction,
    Marker,
    SessionKey,
    StoredTransaction,
    canonical,
)

GENESIS = "session.create"
HEADER = "managed_session_header_v1"
EVENT = "managed_session_event_v1"
MARKER = "managed_session_commit_v1"

MAX_EVENTS = 256
MAX_LINES_SIZE = 8 * 2**20
MAX_LINE = 2**20
MAX_DEPTH = 64


class _Line(Document, frozen=True):
    subtype: str
    managed_session: dict[str, Any]


class _Header(Document, frozen=True):
    format_version: Literal[1]
    session_key: SessionKey


class JournalEvent(Document, frozen=True):
    v: Literal[1]
    sequence: Counter
    event_id: Id
    session_key: SessionKey
    kind: Id
    payload: dict[str, Any]


def malformed(reason: str) -> Invalid:
    return Invalid("invalid_managed_session_store_request", f"The transaction is refused: {reason}.")


def too_large(what: str) -> TooLarge:
    return TooLarge("managed_session_payload_too_large", f"A transaction may hold at most {what}.")


def corrupt(revision: int) -> Corrupt:
    return Corrupt(
        "managed_session_journal_corrupt", f"The journal is damaged at revision {revision}. Restore a backup."
    )


def compose(
    key: SessionKey,
    head: JournalHead,
    operation: str,
    command_id: str,
    events: Sequence[tuple[str, Any]],
    **fields: Any,
) -> Commit:
    """The next transaction of `head`'s writer. `events` are (kind, payload); the genesis has none."""
    first = head.committed_sequence + 1
    bodies = [
        {"v": 1, "sequence": sequence, "eventId": new_id("evt"), "sessionKey": key, "kind": kind}
        | {"occurredAt": now_ms(), "payload": payload}
        for sequence, (kind, payload) in enumerate(events, first)
    ]
    events_digest = digest_of(canonical(bodies))
    marker = Marker(
        transaction_id=new_id("txn"),
        operation=operation,
        command_id=command_id,
        content_digest=fields.pop("content_digest", events_digest),
        first_sequence=first if events else 0,
        last_sequence=first + len(events) - 1,
        event_count=len(events),
        events_digest=events_digest if events else None,
        previous_commit_digest=head.last_commit_digest,
    )
    lines: list[tuple[str, object]] = [*((EVENT, body) for body in bodies), (MARKER, _marker_json(marker))]
    if not events:
        lines = [(HEADER, _Header(1, key))]
    data = b"".join(
        canonical({"subtype": subtype, "managedSession": body}) + b"\n" for subtype, body in lines
    )
    return Commit(
        **msgspec.structs.asdict(marker),
        commit_digest=digest_of(canonical(_marker_json(marker))) if events else None,
        activation_epoch=fields.pop("activation_epoch", head.activation_epoch),
        record_bytes_base64=data,
        record_digest=digest_of(data),
        workspace_id=key.workspace_id,
        writer_id=head.writer_id,
        writer_generation=head.writer_generation,
        expected_journal_revision=head.revision,
        expected_committed_sequence=head.committed_sequence,
        record_count=len(lines),
        **fields,
    )


def parse(key: SessionKey, transaction: JournalTransaction) -> list[JournalEvent]:
    """The events, once every line and digest agrees with the transaction's fields and with `key`."""
    data = transaction.record_bytes_base64
    if len(data) > MAX_LINES_SIZE or transaction.event_count > MAX_EVENTS:
        raise too_large(f"{MAX_EVENTS} events in 8 MiB")
    if digest_of(data) != transaction.record_digest:
        raise malformed("recordDigest is not the SHA-256 of the records")
    *raw_lines, rest = data.split(b"\n", MAX_EVENTS + 1)
    if rest or len(raw_lines) != transaction.event_count + 1:
        raise malformed("there must be one line for each event and one more, each ending in a newline")
    if max(map(len, raw_lines)) > MAX_LINE:
        raise too_large("1 MiB a line")
    try:
        lines = [msgspec.convert(_load(line), _Line) for line in raw_lines]
        return (
            _parse_genesis(key, transaction, lines[0])
            if len(lines) == 1
            else _parse_events(key, transaction, lines)
        )
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise malformed(f"a line has an unknown version or shape ({str(error)[:200]})") from None


def _parse_genesis(key: SessionKey, transaction: JournalTransaction, line: _Line) -> list[JournalEvent]:
    chain = (transaction.events_digest, transaction.previous_commit_digest, transaction.commit_digest)
    if transaction.operation != GENESIS or line.subtype != HEADER or transaction.last_sequence or any(chain):
        raise malformed(f"only {GENESIS} has no events; it is one {HEADER} line, with no sequence or chain")
    if msgspec.convert(line.managed_session, _Header).session_key != key:
        raise malformed("the header names another Session")
    return []


def _parse_events(key: SessionKey, transaction: JournalTransaction, lines: list[_Line]) -> list[JournalEvent]:
    if [line.subtype for line in lines] != [EVENT] * transaction.event_count + [MARKER]:
        raise malformed(f"the lines must be {EVENT}, and the last {MARKER}")
    *bodies, marker = (line.managed_session for line in lines)
    events = msgspec.convert(bodies, list[JournalEvent])
    if any(event.session_key != key for event in events):
        raise malformed("an event names another Session")
    sequences = [event.sequence for event in events]
    if (
        sequences != [transaction.first_sequence + n for n in range(len(events))]
        or sequences[-1] != transaction.last_sequence
    ):
        raise malformed("the events must run from firstSequence to lastSequence")
    if digest_of(canonical(bodies)) != transaction.events_digest:
        raise malformed("eventsDigest is not the SHA-256 of the canonical events")
    if marker != _marker_json(transaction) or digest_of(canonical(marker)) != transaction.commit_digest:
        raise malformed("the marker must repeat the transaction's fields, and hash to commitDigest")
    return events


def _marker_json(marker: Marker) -> dict[str, Any]:
    names = zip(Marker.__struct_encode_fields__, Marker.__struct_fields__, strict=True)
    return {wire_name: getattr(marker, name) for wire_name, name in names}


def _load(line: bytes) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) != len(pairs):
            raise ValueError("duplicate key")
        return members

    value = json.loads(line.decode(), object_pairs_hook=unique)
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            member
            for outer in level
            for member in (
                outer.values() if isinstance(outer, dict) else outer if isinstance(outer, list) else ()
            )
            if isinstance(member, dict | list)
        ]
    if level:
        raise ValueError(f"nested deeper than {MAX_DEPTH}")
    return value


def verified(revisions: Sequence[Revision], expected: range) -> list[StoredTransaction]:
    """Stored revisions as they were sent. They must be the first of `expected`, undamaged and chained."""
    if expected and not revisions:
        raise corrupt(expected[0])
    for revision, number in zip(revisions, expected, strict=False):
        if revision.revision != number or digest_of(revision.lines) != revision.record_digest:
            raise corrupt(number)
    ascending = revisions[:: expected.step]
    for earlier, later in pairwise(ascending):
        if later.previous_commit_digest != earlier.commit_digest:
            raise corrupt(later.revision)
    return [
        StoredTransaction(
            **{name: getattr(revision, name) for name in Marker.__struct_fields__},
            commit_digest=revision.commit_digest,
            activation_epoch=revision.activation_epoch,
            latest_checkpoint_resource_id=revision.checkpoint_id,
            record_bytes_base64=revision.lines,
            record_digest=revision.record_digest,
            journal_revision=revision.revision,
            writer_generation=revision.writer_generation,
            byte_length=revision.size,
        )
        for revision in revisions
    ]
