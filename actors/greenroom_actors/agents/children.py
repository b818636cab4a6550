"""A task for a child Session: freeze the launch, start it once, relay its questions, await its answer."""

import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import msgspec
import trio
from msgspec.structs import replace

from greenroom_storage.errors import Conflict, GreenroomError, Unavailable
from greenroom_storage.queries import heads, turns
from greenroom_storage.records.sessions import Operation, OperationType, Session, Turn, TurnStatus
from greenroom_storage.values import MAX_INTEGER, clean_text, new_id, now_ms

from ..journal import owner
from ..sessions import commands
from ..sessions.approvals import INPUT_REVISION, POLICY_REVISION, decode_options
from ..sessions.family import Launch, follow_turn
from ..sessions.history import History, Message, Page, read_messages
from ..sessions.progress import stable_id
from ..sessions.tool_calls import Diff, ToolCall, ToolStatus
from ..sessions.turn import RunningTurn
from ..supervision.supervisor import sole_error
from ..usecases import inputs

T = TypeVar("T")

TOOL_NAME = "delegate_task"
OPERATION = "launchChild"
TITLE_LENGTH = 80
RETRY_INTERVAL = 0.5
COVERAGE_INTERVAL = 0.05
CANCEL_GRACE = 5.0  # to tell a child; after it, the child finds out from the parent's Turn


class ChildResult(msgspec.Struct, frozen=True):
    session_id: str
    status: TurnStatus  # completed, failed or cancelled
    text: str  # all that the child said
    error_code: str | None = None


class _Shown(msgspec.Struct):
    input: Any
    diffs: list[Diff] | None = None


async def spawn(turn: RunningTurn, text: str, title: str | None, call_id: str | None) -> ChildResult:
    if turn.launch is not None:
        raise Conflict("child_depth_exceeded", "A child Session cannot start children of its own.")
    text = clean_text(text)
    inputs.check_texts([text])
    words = " ".join(clean_text(title or text)[: 4 * TITLE_LENGTH].split())
    title = "".join(filter(str.isprintable, words))[:TITLE_LENGTH] or "Child Session"
    with turn.progress.step(call_id, TOOL_NAME, text) as call_id:
        call = ToolCall(call_id, TOOL_NAME, title, "other", "pending", {"task": text})
        child = _Child(turn, call)
        await turn.report(call)
        try:
            async with turn.children:
                return await child.run(text, title)
        except trio.Cancelled:
            if not turn.progress.leaving:
                await child.cancel()
                await turn.report(ToolCall(call_id, status="cancelled", output=""))
            raise
        except GreenroomError as error:
            await turn.report(ToolCall(call_id, status="failed", output=error.message))
            raise


class _Child:
    """Its ids follow from the call's, so every entry of the parent's Turn means the same child."""

    def __init__(self, parent: RunningTurn, call: ToolCall) -> None:
        self._parent = parent
        self._context = parent.state.context
        self._call_id = call.id
        self._turn_id = stable_id("turn", parent.id, call.id, call.input)
        self._id = str(uuid.UUID(stable_id("", self._turn_id)[1:], version=4))

    async def run(self, text: str, title: str) -> ChildResult:
        await _insisting(partial(self._start, await self._freeze(), text, title))
        await self._parent.report(ToolCall(self._call_id, status="in_progress", child_session_id=self._id))
        while action_id := (turn := await self._next_change(None)).action_id:
            await self._relay(action_id)
        answer = await _insisting(self._read_answer)
        failure = f"\n[The child Session failed: {turn.error_code}.]" if turn.status == "failed" else ""
        status = cast(ToolStatus, turn.status)  # it has ended
        await self._parent.report(
            ToolCall(self._call_id, status=status, output=(answer + failure).lstrip("\n"))
        )
        return ChildResult(self._id, turn.status, answer, turn.error_code)

    async def _freeze(self) -> Launch:
        parent, state = self._parent, self._parent.state
        hold, session = await state.hold_journal(), state.session
        await state.log.wait_durable()
        if earlier := await self._context.database.read(owner.recall, hold, OPERATION, self._id):
            return msgspec.convert(earlier["launch"], Launch)
        launch = Launch(
            parent.id,
            self._turn_id,
            parent.approval_mode,
            parent.model,
            parent.agent.endpoint_digest,
            session.workspace_id,
            session.workspace_id and str(parent.root),
            session.cwd_relative,
        )
        events = [("child.launched", {"childSessionId": self._id, "launch": launch})]
        parent.require_open()
        state.log.run_step(lambda tx: owner.append(tx, hold.writer, OPERATION, self._id, events))
        await state.log.wait_durable()
        return launch

    async def _start(self, launch: Launch, text: str, title: str) -> None:
        if await self._context.database.read(turns.get, self._id, self._turn_id):
            return
        parent, operation = self._parent.state.session, self._operation("create_session", self._id)
        draft = Session(
            id=self._id,
            tenant=parent.tenant,
            creator=parent.creator,
            audience=parent.audience,
            agent_id=parent.agent_id,
            approval_mode=launch.approval_mode,
            created_at=operation.created_at,
            updated_at=operation.created_at,
            title=title,
            folded_title=title.casefold(),
            workspace_id=launch.workspace_id,
            pinned_root=launch.root,
            cwd_relative=launch.cwd_relative,
            parent_id=parent.id,
            launch=msgspec.json.encode(launch).decode(),
        )
        await self._context.post.ask(self._id, commands.Create(operation, [text]), draft)

    async def _next_change(self, action_id: str | None) -> Turn:
        """The child's Turn, once it has ended or waits on anything but `action_id`."""

        async def has_changed(turn: Turn) -> bool:
            asked = self._parent.state.action
            if (
                asked
                and asked.call_id.startswith(self._id)
                and asked.call_id != f"{self._id}:{turn.action_id}"
            ):
                self._parent.approvals.withdraw()  # answered in the child, perhaps while we were down
            return turn.finished or turn.action_id != action_id

        return await follow_turn(self._context, self._id, self._turn_id, has_changed)

    async def _relay(self, action_id: str) -> None:
        """Ask the child's question in the parent too, where its user is. The first answer counts."""
        waiting = f"Child Session {self._id} is waiting for your answer."
        await self._parent.report(ToolCall(self._call_id, output=waiting))
        self._parent.notify("child_waiting", waiting)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_insisting, partial(self._ask_for, action_id))
                await self._next_change(action_id)
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            await trio.lowlevel.checkpoint_if_cancelled()
            raise sole_error(group) from None
        await self._parent.report(ToolCall(self._call_id, output=""))

    async def _ask_for(self, action_id: str) -> None:
        database = self._context.database
        theirs = await database.read(turns.get_action, self._id, action_id)
        assert theirs is not None
        body = await database.read(owner.resource, self._id, theirs.resource_id)
        shown = msgspec.json.decode(body, type=_Shown)
        call = ToolCall(
            f"{self._id}:{action_id}",
            theirs.tool_name,
            theirs.title,
            theirs.tool_kind,
            input=shown.input,
            diffs=shown.diffs,
        )
        if ours := await self._parent.approvals.put(theirs.kind, call, decode_options(theirs.options)):
            assert ours.option_id is not None and ours.decided_by is not None
            operation = replace(
                self._operation("action_response", action_id),
                actor=ours.decided_by,
                turn_id=None,
                action_id=action_id,
            )
            answer = commands.Answer(theirs.kind, ours.option_id, INPUT_REVISION, POLICY_REVISION)
            with suppress(Conflict):  # answered in the child meanwhile
                await self._context.post.ask(self._id, commands.Respond(operation, answer))

    async def _read_answer(self) -> str:
        database = self._context.database
        end = (head := await database.read(heads.get, self._id)).last_sequence
        while head.covered_sequence < end:
            await trio.sleep(COVERAGE_INTERVAL)
            head = await database.read(heads.get, self._id)
        async for message in History(self._read_messages):
            if message.turn_id != self._turn_id:
                break
            if message.role == "assistant":
                return message.text
        return ""

    async def _read_messages(self, forward: bool, cursor: str | None) -> Page[Message]:
        return await self._context.database.snapshot(read_messages, self._id, MAX_INTEGER, forward, cursor)

    async def cancel(self) -> None:
        with trio.move_on_after(CANCEL_GRACE, shield=True), suppress(GreenroomError):
            await self._context.post.ask(self._id, commands.Cancel(self._operation("cancel", new_id("try"))))

    def _operation(self, type: OperationType, key: str) -> Operation:
        # A client's idempotency key has no space, so none can meet this one.
        tenant, actor = self._parent.state.session.tenant, self._parent.actor
        operation_id = stable_id("op", key)
        return Operation(
            operation_id, tenant, actor, type, f"child {key}", "", self._id, now_ms(), self._turn_id
        )


async def _insisting(attempt: Callable[[], Awaitable[T]]) -> T:
    """Ride out a restart of the child, of its node or of the database."""
    while True:
        with suppress(Unavailable):
            return await attempt()
        await trio.sleep(RETRY_INTERVAL)
