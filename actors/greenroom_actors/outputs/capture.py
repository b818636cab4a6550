"""The producer for tools that run in the node. It goes through the same publication steps as a worker."""

import hashlib
import secrets
from collections.abc import AsyncIterable
from functools import partial

import msgspec
import trio

from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Exhausted, Unavailable
from greenroom_storage.records.outputs import STREAMS, StreamId
from greenroom_storage.records.resources import owned_resource
from greenroom_storage.values import new_id

from ..diagnostics import logger
from ..journal import owner
from ..journal.documents import CommitReceipt, Ref
from ..sessions.state import SessionState
from ..sessions.tool_calls import ToolCall, label, to_json
from . import fencing, grants, results
from .documents import (
    MAX_ORDINAL,
    PROTOCOL,
    CaptureReason,
    CaptureReport,
    ExecutionResult,
    ExecutionStatus,
    Extent,
    PublicationBinding,
)
from .fencing import Producer

SEGMENT_SIZE = 4 * 2**20
INTENT_OPERATION = "recordToolIntent"


class _Stream:
    def __init__(self) -> None:
        self.buffer = bytearray()
        self.digest = hashlib.sha256()
        self.count = self.size = 0


class Capture:
    """When storing fails, it keeps what it has, drops the rest, and finishes as partial."""

    def __init__(
        self, state: SessionState, binding: PublicationBinding, producer: Producer, room: int
    ) -> None:
        self._state = state
        self._publications = state.context.publications
        self._binding = binding
        self._producer = producer
        self._room = room
        self._streams = {stream: _Stream() for stream in STREAMS}
        self._publishing = trio.Lock()
        self._broken = False
        self._reason: CaptureReason | None = None

    @classmethod
    async def open(
        cls, state: SessionState, turn_id: str, call: ToolCall, execution_id: str | None = None
    ) -> "Capture":
        """On return the intent is on disk and the call may run, once."""
        hold = await state.hold_journal()
        call_id, name = execution_id or new_id("exec"), label(call.name or "tool")
        document = msgspec.json.encode(to_json({"toolName": name, "input": call.input}))
        args, reference = owned_resource(state.session.id, "managed-tool-input", document, "capture", call_id)
        receipts: list[CommitReceipt] = []

        async def journal_intent(tx: Transaction) -> None:
            intent = {"executionCallId": call_id, "argsRef": Ref.to(args), "outcomeSource": "runtime"}
            receipts.append(
                await owner.append(
                    tx, hold.writer, INTENT_OPERATION, call_id, [("tool.intent", intent)], [Ref.to(args)]
                )
            )

        state.log.save(args, reference)
        state.log.run_step(journal_intent)
        await state.log.wait_durable()
        assert hold.writer.id is not None and hold.writer.generation is not None
        binding = PublicationBinding(
            publication=PROTOCOL,
            publication_id=call_id,
            session_key=hold.writer.key,
            turn_id=turn_id,
            execution_call_id=call_id,
            model_call_id=label(call.id),
            tool_name=name,
            args_ref=Ref.to(args),
            writer_id=hold.writer.id,
            writer_generation=hold.writer.generation,
            activation_id=hold.activation_id,
            activation_epoch=hold.activation_epoch,
            intent_sequence=receipts[-1].last_sequence,
        )
        producer = Producer(hold.writer.key, call_id, secrets.token_hex(32))
        publications = state.context.publications
        grant = await publications.reserve(hold.writer, binding, producer.token_digest, None)
        capture = cls(state, binding, producer, grant.capture_bytes)
        try:
            await publications.verify_dispatch(producer, call_id, args.digest)
        except trio.Cancelled:
            # Left open, it would hold its quota to the Turn's end, and then count as lost.
            with trio.CancelScope(shield=True):
                await capture.finish("cancelled", None)
            raise
        return capture

    async def write(self, stream: StreamId, data: bytes) -> None:
        if len(data) > self._room:
            data, self._reason = data[: self._room], self._reason or "quota_exhausted"
        if not self._broken:
            self._room -= len(data)
            self._streams[stream].buffer += data
            while len(self._streams[stream].buffer) >= SEGMENT_SIZE:
                await self._publish(stream)

    async def flush(self) -> None:
        for stream in STREAMS:
            await self._publish(stream)

    async def _publish(self, name: StreamId) -> None:
        stream = self._streams[name]
        async with self._publishing:
            data = bytes(memoryview(stream.buffer)[:SEGMENT_SIZE])
            del stream.buffer[:SEGMENT_SIZE]
            if not data or self._broken:
                return
            if stream.count > MAX_ORDINAL:
                self._broken, self._reason = True, "size_limit"
                return
            try:
                await self._publications.publish(
                    self._producer, f"{name}-{stream.count}", name, stream.count, data
                )
            except (Exhausted, Unavailable) as error:
                logger.warning("output not stored", session=self._state.session.id, reason=error.message)
                self._broken, self._reason = True, "storage_failed"
                return
            stream.count, stream.size = stream.count + 1, stream.size + len(data)
            await trio.to_thread.run_sync(stream.digest.update, data)

    async def finish(
        self,
        status: ExecutionStatus,
        exit_code: int | None,
        *,
        upstream_truncated: bool = False,
        kept: bytes | None = None,
    ) -> None:
        """On return the receipt and the result's event are on disk. `recall` will give back `kept`."""
        publications, producer, state = self._publications, self._producer, self._state
        await self.flush()
        if self._reason is None:
            for name, stream in self._streams.items():
                await publications.seal(
                    producer,
                    f"seal-{name}",
                    name,
                    Extent(stream.count, stream.size, stream.digest.hexdigest()),
                )
        report = CaptureReport("partial" if self._reason else "complete", self._reason, upstream_truncated)
        finished = await publications.finish(producer, "finish", ExecutionResult(status, report, exit_code))
        publication = await state.context.database.read(fencing.find, producer.key, producer.publication_id)
        assert publication.outcome is not None
        delivery = await results.prepare(
            publications, publication, grants.decode_outcome(publication.outcome)
        )
        # Without the hold, the Turn has ended meanwhile and the courier delivers.
        if (hold := state.journal_hold) and hold.activation_id == self._binding.activation_id:
            call_id, refs = producer.publication_id, {"toolOutcomeRef": finished.terminal}
            if kept is not None:
                resource, _ = owned_resource(
                    state.session.id, "managed-command-result", kept, "journal", call_id
                )
                state.log.save(resource)  # the journal's commit adds the reference
                refs["resultRef"] = Ref.to(resource)
            state.log.run_step(partial(_journal_receipt, hold=hold, call_id=call_id, refs=refs))
            results.deliver(state.log, delivery)
            await state.log.wait_durable()


async def _journal_receipt(tx: Transaction, hold: owner.Hold, call_id: str, refs: dict[str, Ref]) -> None:
    events, terminal = [("tool.receipt", {"executionCallId": call_id, **refs})], refs["toolOutcomeRef"]
    checked = await owner.prepare(
        tx,
        hold.writer,
        grants.RECEIPT_OPERATION,
        call_id,
        events,
        [*refs.values()],
        content_digest=terminal.digest,
    )
    await grants.commit_receipt(tx, checked, call_id)


async def recall(tx: Transaction, hold: owner.Hold, execution_id: str) -> tuple[bool, bytes | None]:
    """Whether a call was ever let run, and what its receipt kept."""
    receipt = await owner.recall(tx, hold, grants.RECEIPT_OPERATION, execution_id)
    if receipt and (ref := receipt.get("resultRef")):
        return True, await owner.resource(tx, hold.writer.key.session_id, ref["resourceId"])
    return await owner.recall(tx, hold, INTENT_OPERATION, execution_id) is not None, None


async def keep_output(
    state: SessionState,
    turn_id: str,
    call: ToolCall,
    content: AsyncIterable[bytes],
    *,
    upstream_truncated: bool,
) -> None:
    """Store the output of a tool that an agent ran by itself."""
    capture = await Capture.open(state, turn_id, call)
    async for piece in content:
        await capture.write("stdout", piece)
    statuses: dict[str | None, ExecutionStatus] = {"failed": "error", "cancelled": "cancelled"}
    exit_code = call.exit_code if call.exit_code is not None and abs(call.exit_code) < 2**31 else None
    await capture.finish(
        statuses.get(call.status, "success"), exit_code, upstream_truncated=upstream_truncated
    )
