"""The journal writer's side of a publication: reserve, renew, fence, and the receipt.

A reservation holds its whole capture against the quotas. Finishing or fencing shrinks the hold
to the bytes used, which stay charged until the Session is collected.
"""

import msgspec
from msgspec.structs import replace

from greenroom_storage.database import save
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict, Exhausted, Invalid
from greenroom_storage.queries import journal, outputs, turns
from greenroom_storage.queries.journal import LockedHead
from greenroom_storage.records.outputs import Publication
from greenroom_storage.records.resources import Reference, Resource, owned_resource
from greenroom_storage.values import digest_of

from ..journal import commits, lines, writers
from ..journal.documents import Ref, canonical
from ..journal.writers import Writer
from ..options import Quotas
from ..projection.ids import tool_item_id
from . import fencing
from .documents import (
    PROTOCOL,
    FinishedPublication,
    Outcome,
    PublicationBinding,
    PublicationGrant,
    ResultReceipt,
)
from .fencing import CODE

RECEIPT_OPERATION = "recordToolResult"

decode_outcome = msgspec.json.Decoder(Outcome).decode


def quota_exhausted(setting: str) -> Exhausted:
    return Exhausted(
        f"{CODE}quota_exhausted",
        f"The quota artifacts.{setting} is used up. Delete Sessions that you no longer need, or raise it.",
    )


def result_conflict(message: str) -> Conflict:
    return Conflict("managed_tool_result_conflict", message)


async def reserve(
    tx: Transaction,
    writer: Writer,
    binding: PublicationBinding,
    token_digest: str,
    size: int | None,
    quotas: Quotas,
) -> PublicationGrant:
    """A `size` of None asks for as much as the quotas allow."""
    key, encoded = writer.key, canonical(binding)
    if binding.session_key != key:
        raise Invalid("invalid_request", "The binding names another Session.")
    locked = await writers.lock_as(tx, writer)
    if earlier := await outputs.publication(tx, key.session_id, binding.publication_id):
        if (earlier.binding, earlier.token_digest) != (encoded, token_digest) or size not in (
            None,
            earlier.capture_bytes,
        ):
            raise result_conflict("This publication was reserved with another binding, token or size.")
        return _grant(earlier)
    writers.require_unblocked(locked.head)
    expires_at = await _require_evidence(tx, locked, binding)
    item_id = tool_item_id(binding.turn_id, binding.model_call_id)
    if not await turns.get(tx, key.session_id, binding.turn_id):
        raise _no_evidence("the Session has no such Turn")
    if await outputs.call_is_published(tx, key.session_id, binding.execution_call_id, item_id):
        raise result_conflict(
            "This call has had its publication. A call whose outcome is unknown never runs again."
        )
    size = await _hold(tx, key.tenant_id, key.session_id, size, quotas)
    publication = Publication(
        key.session_id,
        binding.publication_id,
        key.tenant_id,
        binding.execution_call_id,
        item_id,
        binding.writer_generation,
        binding.activation_epoch,
        token_digest,
        encoded,
        expires_at,
        size,
    )
    await save(tx, [publication])
    return _grant(publication)


async def _hold(tx: Transaction, tenant: str, session_id: str, size: int | None, quotas: Quotas) -> int:
    session, whole = await outputs.charge(tx, tenant, session_id, 0, 1)
    if whole.captures > quotas.active_captures:
        raise quota_exhausted("active_captures")
    room, setting = min(
        (quotas.execution_bytes, "execution_bytes"),
        (quotas.session_bytes - session.size, "session_bytes"),
        (quotas.tenant_bytes - whole.size, "tenant_bytes"),
    )
    if room < (size or 1):
        raise quota_exhausted(setting)
    await outputs.charge(tx, tenant, session_id, size or room, 0)
    return size or room


async def end(tx: Transaction, publication: Publication) -> None:
    """Save a publication that has just stopped being open, and free what it did not use."""
    unused = publication.capture_bytes - publication.used_bytes
    await outputs.charge(tx, publication.tenant, publication.session_id, -unused, -1)
    await save(tx, [publication])


async def renew(tx: Transaction, writer: Writer, publication_id: str, token_digest: str) -> PublicationGrant:
    locked = await writers.lock_as(tx, writer)
    publication = await fencing.find(tx, writer.key, publication_id)
    fencing.check_token(publication, token_digest)
    fencing.check_granted(locked, publication)
    expires_at = await _require_evidence(tx, locked, fencing.decode_binding(publication.binding))
    publication = replace(publication, expires_at=expires_at)
    await outputs.advance(tx, publication)
    return _grant(publication)


async def fence(tx: Transaction, writer: Writer, publication_id: str) -> PublicationGrant:
    await writers.lock_as(tx, writer)
    return _grant(await fence_locked(tx, await fencing.find(tx, writer.key, publication_id)))


async def fence_locked(tx: Transaction, publication: Publication) -> Publication:
    if publication.state == "open":
        publication = replace(publication, state="fenced")
        await end(tx, publication)
    return publication


async def _require_evidence(tx: Transaction, locked: LockedHead, binding: PublicationBinding) -> int:
    """Prove the intent, in two journal statements at any depth. A fenced caller costs none."""
    expires_at = fencing.check_standing(locked, binding)
    head = locked.head
    revision = await journal.holding(tx, head.session_id, binding.intent_sequence)
    if revision is None or not revision.first_sequence <= binding.intent_sequence or not revision.event_count:
        raise _no_evidence("the journal has no event at intentSequence")
    if await journal.count_after(tx, head.session_id, revision.revision) != head.revision - revision.revision:
        raise lines.corrupt(revision.revision + 1)
    (transaction,) = lines.verified([revision], range(revision.revision, revision.revision + 1))
    event = lines.parse(binding.session_key, transaction)[binding.intent_sequence - revision.first_sequence]
    if (event.kind, event.payload.get("executionCallId")) != ("tool.intent", binding.execution_call_id):
        raise _no_evidence("the event at intentSequence is not this call's tool.intent")
    args = event.payload.get("argsRef")
    if not isinstance(args, dict) or not msgspec.to_builtins(binding.args_ref).items() <= args.items():
        raise _no_evidence("the intent has another argsRef")
    if (revision.writer_generation, revision.activation_epoch) != (
        binding.writer_generation,
        binding.activation_epoch,
    ):
        raise _no_evidence("the intent is from another writer or activation")
    return expires_at


def _no_evidence(reason: str) -> Conflict:
    return Conflict(f"{CODE}evidence_missing", f"The binding is not backed by the journal: {reason}.")


def _grant(publication: Publication) -> PublicationGrant:
    return PublicationGrant(
        PROTOCOL,
        publication.id,
        digest_of(publication.binding),
        "FENCED" if publication.state == "fenced" else "OPEN",
        publication.expires_at,
        publication.capture_bytes,
    )


def terminal_of(publication: Publication) -> tuple[Resource, Reference]:
    if publication.outcome is None:
        raise result_conflict("The publication has not been finished.")
    return owned_resource(
        publication.session_id, "managed-tool-outcome", publication.outcome, "capture", publication.id
    )


async def finished(tx: Transaction, writer: Writer, publication_id: str) -> FinishedPublication:
    await writers.lock_as(tx, writer)
    publication = await fencing.find(tx, writer.key, publication_id)
    terminal, _ = terminal_of(publication)
    binding = fencing.decode_binding(publication.binding)
    return FinishedPublication(
        publication.id, binding, decode_outcome(terminal.body).result, Ref.to(terminal)
    )


async def commit_receipt(tx: Transaction, checked: commits.Checked, publication_id: str) -> ResultReceipt:
    """The `tool.receipt` and the publication's last state commit together."""
    request, key = checked.request, checked.writer.key
    locked = await writers.lock(tx, key)
    publication = await fencing.find(tx, key, publication_id)
    terminal, _ = terminal_of(publication)
    call_id = publication.execution_call_id
    events = [(event.kind, event.payload.get("executionCallId")) for event in checked.events]
    if (request.operation, request.command_id, request.content_digest, events) != (
        RECEIPT_OPERATION,
        call_id,
        terminal.digest,
        [("tool.receipt", call_id)],
    ):
        raise result_conflict(
            f"A receipt is one tool.receipt of this call, with operation {RECEIPT_OPERATION}, "
            "the executionCallId as commandId and the terminal's digest as contentDigest."
        )
    receipt = await commits.commit(tx, checked, locked)
    await outputs.advance(tx, replace(publication, state="referenced"))
    complete = decode_outcome(terminal.body).result.capture.capture_status == "complete"
    return ResultReceipt("committed" if complete else "blocked", receipt.journal_revision, Ref.to(terminal))
