"""Native journal snapshots: a verified, immutable image of revisions 1..N, with its resources pinned.

The journal never changes, so nothing is copied: a page is generated from its revision and
checked against the digest that publishing recorded.
"""

from collections.abc import Sequence

import msgspec
import trio

from greenroom_storage.database import Database, save
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict, Corrupt, NotFound, Unavailable
from greenroom_storage.queries import discards, journal, resources, retirements
from greenroom_storage.records import Record
from greenroom_storage.records.journal import JournalHead, PageDigest, Revision, Snapshot
from greenroom_storage.records.resources import Reference, Resource, owned_resource
from greenroom_storage.values import digest_of

from . import lines
from .commits import SNAPSHOT, head_conflict
from .documents import (
    NativeSnapshot,
    PublishedSnapshot,
    Ref,
    SessionKey,
    SnapshotPage,
    SnapshotPages,
    canonical,
)
from .writers import Writer, lock_as

FORMAT = "qwen-managed-native-session-snapshot/1"
SLICE = 100
RESOURCES_PER_READ = 128
SLICE_TIME_MS = 300_000

Expected = tuple[int, int, str | None]
"""A head's revision, committed sequence and last commit digest."""


def _place(position: JournalHead | Snapshot) -> Expected:
    return position.revision, position.committed_sequence, position.last_commit_digest


def _damaged() -> Corrupt:
    return Corrupt(
        "managed_session_snapshot_corrupt", "What the snapshot covers is damaged. Restore a backup."
    )


async def publish(
    database: Database, writer: Writer, snapshot_id: str, expected: Expected
) -> PublishedSnapshot:
    """Built in slices with no lock held. It exists only once the last transaction has rechecked the head."""
    session_id = writer.key.session_id
    head = (await database.read(lock_as, writer)).head
    if earlier := await database.read(journal.snapshot, session_id, snapshot_id):
        return _replay(writer.key, earlier, expected)
    if _place(head) != expected or not head.revision:
        raise head_conflict(head)
    pinned: set[str] = set()
    done, page_digest, commit_digest = 0, None, None
    while done < head.revision:
        revisions = await database.read(journal.page, session_id, done, head.revision, SLICE)
        pages = await trio.to_thread.run_sync(
            generate_pages, revisions, range(done + 1, head.revision + 1), page_digest
        )
        if revisions[0].previous_commit_digest != commit_digest:
            raise _damaged()
        refs = {ref for revision in revisions for ref in _refs(revision) if ref.resource_id not in pinned}
        await _verify_resources(database, session_id, list(refs))
        records: list[Record] = [PageDigest(session_id, p.journal_revision, p.resource.digest) for p in pages]
        records += [Reference(session_id, "native_snapshot", snapshot_id, ref.resource_id) for ref in refs]
        await database.write(_pin, writer, snapshot_id, records, first=not done)
        pinned.update(ref.resource_id for ref in refs)
        done, page_digest, commit_digest = (
            done + len(pages),
            pages[-1].resource.digest,
            revisions[-1].commit_digest,
        )
    if page_digest is None or commit_digest != head.last_commit_digest:
        raise _damaged()
    snapshot = Snapshot(
        session_id,
        snapshot_id,
        *expected,
        head.activation_epoch,
        head.checkpoint_id,
        len(pinned),
        page_digest,
    )
    return await database.write(_land, writer, snapshot)


async def _pin(tx: Transaction, writer: Writer, snapshot_id: str, records: list[Record], first: bool) -> None:
    """The pins of a snapshot that never lands are collected."""
    await lock_as(tx, writer)
    session_id = writer.key.session_id
    if not await journal.snapshot(tx, session_id, snapshot_id):
        if not first:
            await _require_pins(tx, session_id, snapshot_id)
        await discards.add(tx, session_id, "snapshot", [snapshot_id], SLICE_TIME_MS)
        await save(tx, records)


async def _require_pins(tx: Transaction, session_id: str, snapshot_id: str) -> None:
    discard = await discards.get(tx, session_id, "snapshot", snapshot_id)
    if discard is None or discard.due_at <= await retirements.now(tx):
        raise Unavailable("storage_unavailable", "Building the snapshot stalled. Publish it again.")


async def _verify_resources(database: Database, session_id: str, refs: list[Ref]) -> None:
    async def verify(tx: Transaction, some: list[Ref]) -> None:
        stored = await resources.by_ids(tx, session_id, [ref.resource_id for ref in some])
        if any(
            ref.resource_id not in stored or digest_of(stored[ref.resource_id].body) != ref.digest
            for ref in some
        ):
            raise _damaged()

    for start in range(0, len(refs), RESOURCES_PER_READ):
        await database.read(verify, refs[start : start + RESOURCES_PER_READ])


async def _land(tx: Transaction, writer: Writer, snapshot: Snapshot) -> PublishedSnapshot:
    head = (await lock_as(tx, writer)).head
    if earlier := await journal.snapshot(tx, snapshot.session_id, snapshot.id):
        return _replay(writer.key, earlier, _place(snapshot))
    if _place(head) != _place(snapshot):
        raise head_conflict(head)
    await _require_pins(tx, snapshot.session_id, snapshot.id)
    await discards.remove(tx, snapshot.session_id, "snapshot", snapshot.id)
    await save(tx, [snapshot, *_manifest(writer.key, snapshot)[1]])
    return describe(writer.key, snapshot)


def _replay(key: SessionKey, earlier: Snapshot, expected: Expected) -> PublishedSnapshot:
    if _place(earlier) != expected:
        raise Conflict(
            "managed_session_snapshot_conflict", "This snapshot id covers another revision. Use a new id."
        )
    return describe(key, earlier, replayed=True)


def describe(key: SessionKey, snapshot: Snapshot, *, replayed: bool = False) -> PublishedSnapshot:
    document, (resource, _) = _manifest(key, snapshot)
    return PublishedSnapshot(document, Ref.to(resource), replayed)


def _manifest(key: SessionKey, snapshot: Snapshot) -> tuple[NativeSnapshot, tuple[Resource, Reference]]:
    document = NativeSnapshot(
        format=FORMAT,
        **msgspec.structs.asdict(key),
        snapshot_id=snapshot.id,
        covered_journal_revision=snapshot.revision,
        committed_sequence=snapshot.committed_sequence,
        last_commit_digest=snapshot.last_commit_digest,
        activation_epoch=snapshot.activation_epoch,
        latest_checkpoint_resource_id=snapshot.checkpoint_id,
        page_count=snapshot.revision,
        resource_count=snapshot.resource_count,
        last_page_digest=snapshot.last_page_digest,
    )
    return document, owned_resource(
        key.session_id, SNAPSHOT, canonical(document), "native_snapshot", snapshot.id
    )


async def find(tx: Transaction, writer: Writer, snapshot_id: str) -> Snapshot:
    await lock_as(tx, writer)
    if (snapshot := await journal.snapshot(tx, writer.key.session_id, snapshot_id)) is None:
        raise NotFound("managed_session_snapshot_not_found", "This journal has no such snapshot.")
    return snapshot


async def read_pages(
    database: Database, writer: Writer, snapshot_id: str, after: int, limit: int
) -> SnapshotPages:
    snapshot = await database.read(find, writer, snapshot_id)
    revisions = await database.read(journal.page, snapshot.session_id, after, snapshot.revision, limit)
    digests = await database.read(journal.page_digests, snapshot.session_id, after, after + len(revisions))
    digests[snapshot.revision] = snapshot.last_page_digest
    expected = range(after + 1, snapshot.revision + 1)
    pages = await trio.to_thread.run_sync(generate_pages, revisions, expected, digests.get(after))
    if any(page.resource.digest != digests.get(page.journal_revision) for page in pages):
        raise _damaged()
    return SnapshotPages(pages, after + len(pages), after + len(pages) < snapshot.revision)


def _refs(revision: Revision) -> list[Ref]:
    return msgspec.json.decode(revision.resources, type=list[Ref])


def generate_pages(
    revisions: Sequence[Revision], expected: range, previous: str | None
) -> list[SnapshotPage]:
    try:
        transactions = lines.verified(revisions, expected)
    except Corrupt as error:
        raise _damaged() from error
    pages = []
    for revision, transaction in zip(revisions, transactions, strict=True):
        page = {"journalRevision": revision.revision, "previousPageDigest": previous}
        body = canonical(page | {"transaction": transaction, "resources": _refs(revision)})
        previous = digest_of(body)
        ref = Ref(f"{SNAPSHOT}-page:{previous}", f"{SNAPSHOT}-page", len(body), previous)
        pages.append(SnapshotPage(revision.revision, ref, body))
    return pages
