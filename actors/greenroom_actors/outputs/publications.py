"""Tool publication, for producers in the node and outside it.

A producer's call is authorized, does its slow part (writing or rehashing blobs) in a thread with
no transaction open, and is authorized again in the transaction that records it. A blob is
announced before it is written, so that a crash leaves none that the collectors do not know of.
"""

import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec
import trio
from msgspec.structs import asdict, replace

from greenroom_storage.blobs import Blobs
from greenroom_storage.database import Database, save
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict, GreenroomError, Invalid, NotFound, Unavailable
from greenroom_storage.queries import discards, outputs
from greenroom_storage.records.outputs import STREAMS, ProducerOperation, Publication, Segment, StreamId
from greenroom_storage.values import digest_of

from ..journal import activation, commits, writers
from ..journal.documents import Commit, Ref, SessionKey, canonical
from ..journal.writers import Writer
from ..options import Quotas
from . import fencing, grants, segments
from .documents import (
    MAX_ORDINAL,
    ExecutionResult,
    Extent,
    Finished,
    FinishedPublication,
    Outcome,
    Prefix,
    ProducerStatus,
    PublicationBinding,
    PublicationGrant,
    ResultReceipt,
    SegmentReceipt,
)
from .fencing import CODE, Producer
from .grants import result_conflict

T = TypeVar("T")
Recorder = Callable[[Transaction, Publication], Awaitable[T]]

UPLOAD_TIME_MS = 300_000  # after this, a blob that was announced and never recorded counts as abandoned

_decode_seals = msgspec.json.Decoder(dict[StreamId, Extent]).decode


def _digest_mismatch(message: str) -> Invalid:
    return Invalid("managed_tool_result_digest_mismatch", message)


class Publications:
    def __init__(self, database: Database, blobs: Blobs, quotas: Quotas) -> None:
        self._database = database
        self._quotas = quotas
        self._running: dict[tuple[str, str], str] = {}  # each publication's one operation
        self.blobs = blobs
        self.on_change: Callable[[], None] = lambda: None  # a publication may need delivering, now or later

    async def reserve(
        self, writer: Writer, binding: PublicationBinding, token_digest: str, size: int | None
    ) -> PublicationGrant:
        write = partial(
            self._database.write, grants.reserve, writer, binding, token_digest, size, self._quotas
        )
        try:
            return await self._repairing(writer.key, write)
        finally:
            self.on_change()

    async def renew(self, writer: Writer, publication_id: str, token_digest: str) -> PublicationGrant:
        return await self._repairing(
            writer.key, partial(self._database.write, grants.renew, writer, publication_id, token_digest)
        )

    async def fence(self, writer: Writer, publication_id: str) -> PublicationGrant:
        grant = await self._database.write(grants.fence, writer, publication_id)
        self.on_change()
        return grant

    async def finished(self, writer: Writer, publication_id: str) -> FinishedPublication:
        return await self._database.read(grants.finished, writer, publication_id)

    async def commit_receipt(self, writer: Writer, publication_id: str, request: Commit) -> ResultReceipt:
        checked = await trio.to_thread.run_sync(commits.check, writer, request)
        receipt = await self._database.write(grants.commit_receipt, checked, publication_id)
        self.on_change()
        return receipt

    async def verify_dispatch(self, producer: Producer, execution_call_id: str, args_digest: str) -> None:
        """The last check before the side effect: this call, with these arguments, may run now."""
        publication = await self._repairing(
            producer.key, partial(self._database.read, fencing.authorize, producer)
        )
        _require_open(publication)
        binding = fencing.decode_binding(publication.binding)
        if (binding.execution_call_id, binding.args_ref.digest) != (execution_call_id, args_digest):
            raise _digest_mismatch("That is not the call, or not the arguments, that the journal approved.")

    async def publish(
        self,
        producer: Producer,
        operation_id: str,
        stream: StreamId,
        ordinal: int,
        data: bytes,
        claimed: str | None = None,
    ) -> SegmentReceipt:
        """Store one segment. A slot is written once; the same bytes again change nothing."""
        digest, checksum = await trio.to_thread.run_sync(lambda: (digest_of(data), zlib.crc32(data)))
        if not data:
            raise Invalid("invalid_request", "A segment holds at least one byte.")
        if claimed not in (None, digest):
            raise _digest_mismatch(
                "The segment does not have the digest that was sent with it. Send it again."
            )
        segment = Segment(
            producer.key.session_id, producer.publication_id, stream, ordinal, len(data), digest, checksum
        )
        receipt = SegmentReceipt(stream, ordinal, len(data), digest)
        session_id, name = segment.blob_key
        announced = False

        async def announce(tx: Transaction) -> None:
            await fencing.authorize(tx, producer)
            await discards.add(tx, session_id, "upload", [name], UPLOAD_TIME_MS)

        async def store(publication: Publication) -> Recorder[SegmentReceipt]:
            nonlocal announced
            if taken := await self.segments(publication, stream, ordinal, ordinal):
                if taken != [segment]:
                    raise result_conflict("This ordinal holds other bytes.")
                return partial(_unchanged, receipt)
            if stream in _decode_seals(publication.seals):
                raise result_conflict("This stream is sealed.")
            if publication.used_bytes + len(data) > publication.capture_bytes:
                raise grants.quota_exhausted("execution_bytes")
            await self._repairing(producer.key, partial(self._database.write, announce))
            announced = True
            await trio.to_thread.run_sync(self._put, segment, data)
            return record

        async def record(tx: Transaction, publication: Publication) -> SegmentReceipt:
            await save(tx, [segment, replace(publication, used_bytes=publication.used_bytes + len(data))])
            await discards.remove(tx, session_id, "upload", name)
            return receipt

        try:
            return await self._operate(producer, operation_id, receipt, SegmentReceipt, store)
        except BaseException:
            if announced:  # the upload is over, so a collector need not wait for it
                with suppress(GreenroomError):
                    await self._database.write(discards.add, session_id, "upload", [name])
            raise

    def _put(self, segment: Segment, data: bytes) -> None:
        self.blobs.put(segment.blob_key, data)
        if (stored := self.blobs.get(segment.blob_key)) is None or bytes(stored) != data:
            raise Unavailable("storage_unavailable", "The segment did not read back as it was written.")

    async def prefix(self, producer: Producer, stream: StreamId) -> Prefix:
        """Where a producer that lost track of a stream can go on from."""
        authorize = partial(
            self._repairing, producer.key, partial(self._database.read, fencing.authorize, producer)
        )
        extent = await self.rehash(await authorize(), stream)
        return Prefix(**asdict(extent), sealed=stream in _decode_seals((await authorize()).seals))

    async def seal(self, producer: Producer, operation_id: str, stream: StreamId, claimed: Extent) -> Extent:
        async def verify(publication: Publication) -> Recorder[Extent]:
            beyond = await self.segments(publication, stream, claimed.segment_count)
            if beyond or await self.rehash(publication, stream) != claimed:
                raise _digest_mismatch(
                    "The stored stream has another count, length or digest. Ask for its prefix."
                )
            return record

        async def record(tx: Transaction, publication: Publication) -> Extent:
            seals = _decode_seals(publication.seals) | {stream: claimed}
            await save(tx, [replace(publication, seals=canonical(seals))])
            return claimed

        return await self._operate(producer, operation_id, (stream, claimed), Extent, verify)

    async def finish(self, producer: Producer, operation_id: str, result: ExecutionResult) -> Finished:
        async def verify(publication: Publication) -> Recorder[Finished]:
            seals = _decode_seals(publication.seals)
            if result.capture.capture_status == "complete" and len(seals) < len(STREAMS):
                raise result_conflict("A complete capture has both streams sealed.")
            contents = {stream: await self.rehash(publication, stream) for stream in STREAMS}
            if not seals.items() <= contents.items():
                raise _digest_mismatch("The stored bytes have changed since they were sealed.")
            return partial(record, canonical(Outcome(result, contents)))

        async def record(outcome: bytes, tx: Transaction, publication: Publication) -> Finished:
            publication = replace(publication, state="finished", outcome=outcome)
            terminal, reference = grants.terminal_of(publication)
            await save(tx, [terminal, reference])
            await grants.end(tx, publication)
            return Finished("FINISHED", Ref.to(terminal))

        return await self._operate(producer, operation_id, result, Finished, verify)

    async def status(self, producer: Producer, operation_id: str) -> ProducerStatus:
        """It answers a fenced producer too, which needs to learn what it got done."""

        async def read(tx: Transaction) -> ProducerOperation | None:
            await writers.lock(tx, producer.key)
            fencing.check_token(
                await fencing.find(tx, producer.key, producer.publication_id), producer.token_digest
            )
            return await outputs.operation(tx, *slot, operation_id)

        slot = (producer.key.session_id, producer.publication_id)
        pending = self._running.get(slot) == operation_id
        if done := await self._database.read(read):
            return ProducerStatus("SUCCEEDED", msgspec.Raw(done.receipt))
        if not pending:
            raise NotFound(f"{CODE}operation_unknown", "That operation has had no effect. Send it again.")
        return ProducerStatus("PENDING")

    async def segments(
        self, publication: Publication, stream: StreamId, first: int = 0, last: int = MAX_ORDINAL
    ) -> list[Segment]:
        return await self._database.read(
            outputs.segments, publication.session_id, publication.id, stream, first, last
        )

    async def rehash(self, publication: Publication, stream: StreamId) -> Extent:
        stored = await self.segments(publication, stream)
        return await trio.to_thread.run_sync(segments.rehash, self.blobs, stored, abandon_on_cancel=True)

    async def _operate(
        self,
        producer: Producer,
        operation_id: str,
        request: object,
        receipt_type: type[T],
        prepare: Callable[[Publication], Awaitable[Recorder[T]]],
    ) -> T:
        slot = (producer.key.session_id, producer.publication_id)
        digest = digest_of(canonical(request))

        async def begin(tx: Transaction) -> tuple[Publication, ProducerOperation | None]:
            return await fencing.authorize(tx, producer), await outputs.operation(tx, *slot, operation_id)

        async def conclude(tx: Transaction, begun: Publication, record: Recorder[T]) -> T:
            current = await fencing.authorize(tx, producer)
            # Another node may have run an operation meanwhile.
            if _progress(current) != _progress(begun) or await outputs.operation(tx, *slot, operation_id):
                raise _busy()
            receipt = await record(tx, current)
            await save(tx, [ProducerOperation(*slot, operation_id, digest, canonical(receipt))])
            return receipt

        if slot in self._running:
            raise _busy()
        self._running[slot] = operation_id
        try:
            publication, earlier = await self._repairing(producer.key, partial(self._database.read, begin))
            if earlier:
                if earlier.digest != digest:
                    raise result_conflict("This operation id was used for another request.")
                return msgspec.json.decode(earlier.receipt, type=receipt_type)
            _require_open(publication)
            record = await prepare(publication)
            return await self._repairing(
                producer.key, partial(self._database.write, conclude, publication, record)
            )
        finally:
            del self._running[slot]

    async def _repairing(self, key: SessionKey, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except activation.StaleStamp:
                if not await activation.repair(self._database, key):
                    raise fencing.activation_fenced() from None


def _busy() -> Conflict:
    return Conflict(f"{CODE}busy", "A publication runs one operation at a time. Wait for the last one.")


def _progress(publication: Publication) -> tuple[str, int, bytes]:
    return publication.state, publication.used_bytes, publication.seals


def _require_open(publication: Publication) -> None:
    if publication.state != "open":
        raise result_conflict("The publication is finished.")


async def _unchanged(receipt: T, tx: Transaction, publication: Publication) -> T:
    return receipt
