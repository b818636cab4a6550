"""Forking: a copy of a Session's history, made in slices beside its mailbox.

The copy shares nothing with its source, and keeps its sequences and its Turn, Item and artifact ids.
Items are not copied but projected, like any Session's. Until its last transaction the fork is a deleted
Session whose retirement each slice puts off, so a copy that is cut short is never seen, and is collected.

Each slice ends by checking that the source is not deleted. Collection only follows deletion, so all
that was read by then was whole.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import trio
from msgspec.structs import replace

from greenroom_storage.database import save
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict, Unavailable
from greenroom_storage.queries import events, forks, heads, leases, memories, outputs, retirements, turns
from greenroom_storage.records.events import Entry, Event, entries_between
from greenroom_storage.records.heads import Head
from greenroom_storage.records.outputs import Artifact, Segment, ToolResult
from greenroom_storage.records.sessions import Operation, Session, Turn
from greenroom_storage.values import MAX_INTEGER, now_ms

from ..outputs import results
from ..outputs.grants import quota_exhausted
from . import commands
from .actor import turn_not_found
from .context import Context
from .lifecycle import session_not_found
from .log import MAX_PENDING_EVENTS

T = TypeVar("T")

FORKED = "session.forked"
PATIENCE_MS = 600_000  # for the next slice, before the copy counts as abandoned
EVENTS_PER_SLICE = 4096
ACTIONS_PER_SLICE = 8  # an Action's input can be megabytes
ARTIFACTS_PER_SLICE = 32
SEGMENTS_PER_SLICE = 64


async def fork(
    context: Context, source: Session, turn_id: str | None, draft: Session, operation: Operation
) -> None:
    """Store `draft` with the history of `source`, up to the end of a Turn: by default the latest end."""
    turn, through = await context.database.snapshot(_find_point, source.id, turn_id)
    draft = replace(draft, forked_session_id=source.id, forked_turn_id=turn.id, latest_turn_id=turn.id)
    await _Copy(context, source, draft, through, operation).run()
    with suppress(Unavailable):  # the fork exists, and its next owner will project it
        await context.post.ask(draft.id, commands.Unveil())


async def _find_point(tx: Transaction, session_id: str, turn_id: str | None) -> tuple[Turn, int]:
    """The Turn, and the last event before the next one: a tool's result can come after its Turn's end."""
    if turn_id is None:
        latest = await turns.page(tx, session_id, MAX_INTEGER, 2)
        if (turn := next((turn for turn in latest if turn.finished), None)) is None:
            raise Conflict("turn_required", "A fork starts from the end of a Turn, and none has ended yet.")
    elif (turn := await turns.get(tx, session_id, turn_id)) is None:
        raise turn_not_found()
    elif not turn.finished:
        raise Conflict("turn_active", f"Turn {turn.id} is still running. Fork an earlier one, or wait.")
    if following := await forks.turns_after(tx, session_id, turn.accepted_sequence, 1):
        return turn, following[0].accepted_sequence - 1
    return turn, (await heads.get(tx, session_id)).last_sequence


class _Copy:
    def __init__(
        self, context: Context, source: Session, draft: Session, through: int, operation: Operation
    ) -> None:
        self._context = context
        self._database = context.database
        self._source = source
        self._draft = draft
        self._through = through
        self._operation = operation
        self._output_size = 0

    async def run(self) -> None:
        source_id, draft = self._source.id, self._draft
        await self._slice(save, [Head(draft.id, 1), replace(draft, status="deleted", deleted_at=now_ms())])
        after = 0
        while after < self._through:
            after, action_ids = await self._slice(self._copy_events, after)
            for some in _batches(action_ids, ACTIONS_PER_SLICE):
                await self._slice(forks.copy_actions, source_id, draft.id, some)
        before = (self._through + 1, "")
        while found := await self._database.read(outputs.artifacts, source_id, before, ARTIFACTS_PER_SLICE):
            await self._copy_artifacts(found)
            before = (found[-1].sequence, found[-1].stream)
        if draft.agent_id == self._source.agent_id:  # only the agent that wrote them can read them
            while await self._slice(memories.copy_slice, source_id, draft.id, self._through):
                pass
        await self._slice(self._finish)

    async def _slice(self, query: Callable[..., Awaitable[T]], *args: Any) -> T:
        async def guarded(tx: Transaction) -> T:
            own = self._operation
            if await turns.find_operation(tx, own.tenant, own.actor, own.type, own.idempotency_key):
                raise Conflict("idempotency_raced", "Another node has finished this fork first.")
            await leases.lock(tx, self._draft.id)
            if not await retirements.enqueue(tx, self._draft.id, PATIENCE_MS):
                raise Unavailable("fork_abandoned", "The copy stalled and was given up. Fork again.")
            result = await query(tx, *args)
            if await forks.is_deleted(tx, self._source.id):
                raise session_not_found()
            return result

        await trio.lowlevel.checkpoint()
        return await self._database.write(guarded)

    async def _copy_events(self, tx: Transaction, after: int) -> tuple[int, list[str]]:
        """With the Turns and tool results among them. Returns how far it came, and the Actions to copy."""
        fork_id = self._draft.id
        found, _ = await events.read(tx, self._source.id, after, min(EVENTS_PER_SLICE, self._through - after))
        if not found:
            raise session_not_found()
        entries = [_inherited(entry, fork_id) for entry in found]
        last = entries[-1].last_sequence
        starts = range(after, last, MAX_PENDING_EVENTS)
        await save(
            tx, [events.to_row(fork_id, entries_between(entries, s, s + MAX_PENDING_EVENTS)) for s in starts]
        )

        def data_of(type: str) -> list[dict[str, Any]]:
            return [entry.data for entry in entries if isinstance(entry, Event) and entry.type == type]

        await forks.copy_turns(
            tx, self._source.id, fork_id, [data["turnId"] for data in data_of("turn.accepted")]
        )
        await save(
            tx,
            [
                ToolResult(fork_id, data["itemId"], msgspec.json.encode(data["result"]))
                for data in data_of(results.EVENT)
            ],
        )
        return last, [data["actionId"] for data in data_of("action.updated") if data["state"] == "requested"]

    async def _copy_artifacts(self, artifacts: list[Artifact]) -> None:
        for segments in _batches(await self._database.read(_segments_of, artifacts), SEGMENTS_PER_SLICE):
            copies = [replace(segment, session_id=self._draft.id) for segment in segments]
            for segment, copy in zip(segments, copies, strict=True):
                # Bytes that the source has lost are lost to the fork too, and a download names the damage.
                await trio.to_thread.run_sync(
                    self._context.publications.blobs.copy, segment.blob_key, copy.blob_key
                )
                self._output_size += segment.size
            await self._slice(save, copies)
        await self._slice(save, [replace(artifact, session_id=self._draft.id) for artifact in artifacts])

    async def _finish(self, tx: Transaction) -> None:
        draft = self._draft
        if self._output_size:
            _, whole = await outputs.charge(tx, draft.tenant, draft.id, self._output_size, 0)
            if whole.size > self._context.options.quotas.tenant_bytes:
                raise quota_exhausted("tenant_bytes")
        data = {"sessionId": draft.id, "fromSessionId": self._source.id, "fromTurnId": draft.forked_turn_id}
        forked = Event(self._through + 1, now_ms(), FORKED, None, data | {"message": _about_files(draft)})
        await save(tx, [events.to_row(draft.id, [forked]), draft, self._operation])
        await forks.extend_log(tx, draft.id, forked.sequence)
        await retirements.withdraw(tx, draft.id)


def _inherited(entry: Entry, fork_id: str) -> Entry:
    if not isinstance(entry, Event) or entry.type == "action.updated":
        return entry
    if entry.type == "session.created":
        return replace(entry, data=entry.data | {"sessionId": fork_id})
    if (
        entry.turn_id is None
    ):  # about the source alone, such as its title or its queue; the sequence must stay
        return replace(entry, type="session.inherited", data={})
    if entry.type == results.EVENT:
        own = {"session_id": fork_id}
        artifacts = [artifact | own for artifact in entry.data["result"]["artifacts"]]
        return replace(
            entry, data=entry.data | {"result": entry.data["result"] | own | {"artifacts": artifacts}}
        )
    return entry


async def _segments_of(tx: Transaction, artifacts: list[Artifact]) -> list[Segment]:
    found = []
    for artifact in artifacts:
        if artifact.segment_count:
            found += await outputs.segments(
                tx,
                artifact.session_id,
                artifact.publication_id,
                artifact.stream,
                0,
                artifact.segment_count - 1,
            )
    return found


def _about_files(fork: Session) -> str:
    if fork.workspace_id is None:
        return "Files are not rewound or copied: this fork starts with an empty scratch directory."
    return "Files are not rewound: this fork shares the Workspace as it is now."


def _batches(members: list[T], size: int) -> Sequence[list[T]]:
    return [members[start : start + size] for start in range(0, len(members), size)]
