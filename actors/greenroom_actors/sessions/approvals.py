"""Actions: the questions that a Turn puts to its operators, one at a time.

requested ──> decided | expired | cancelled        once; anything but `decided` is a denial
"""

from collections.abc import Sequence
from itertools import count

import msgspec
import trio

from greenroom_storage.errors import Conflict, GreenroomError, Invalid, NotFound, TooLarge
from greenroom_storage.queries import turns
from greenroom_storage.records.resources import owned_resource
from greenroom_storage.records.sessions import Action, ActionKind, ApprovalMode
from greenroom_storage.values import digest_of, new_id, now_ms

from ..supervision.signals import Signal
from .commands import Answer
from .progress import Progress, stable_id
from .state import SessionState
from .tool_calls import ToolCall, label, to_json

INPUT_REVISION = 1  # an Action's input never changes
POLICY_REVISION = "hosted-tool-approval/1"
PREVIEW_LIMIT = 8192
INPUT_LIMIT = 16 * 2**20


class Option(msgspec.Struct, frozen=True):
    id: str
    label: str


ALLOW = Option("allow", "Allow")
DENY = Option("deny", "Deny")
SKIP = Option("deny", "Skip")

decode_options = msgspec.json.Decoder(list[Option]).decode


def needs_approval(mode: ApprovalMode, call: ToolCall) -> bool:
    return mode == "default" or (mode == "auto-edit" and call.kind != "edit")


def action_not_found() -> NotFound:
    return NotFound("action_not_found", "This Session has no such Action.")


def refusal_of(action: Action, answer: Answer) -> GreenroomError | None:
    option_ids = [option.id for option in decode_options(action.options)]
    expected = (action.kind, INPUT_REVISION, POLICY_REVISION)
    if (answer.kind, answer.input_revision, answer.policy_revision) != expected:
        return Invalid("invalid_action_response", "The kind and both revisions must be those of the Action.")
    if answer.option_id not in option_ids:
        return Invalid("invalid_action_response", f"The option must be one of: {', '.join(option_ids)}.")
    if action.state == "decided":
        return Conflict("action_already_resolved", f"{action.decided_by} has already answered this Action.")
    if action.state == "cancelled":
        return Conflict("action_cancelled", "This Action was withdrawn before it was answered.")
    if action.state == "expired" or action.expires_at <= now_ms():
        return Conflict("action_expired", "This Action expired, which counted as a denial.")
    return None


class Approvals:
    def __init__(self, state: SessionState, turn_id: str, progress: Progress) -> None:
        self._state = state
        self._turn_id = turn_id
        self._progress = progress
        self._asking = trio.StrictFIFOLock()
        self._decided = Signal()
        self._decision: Action | None = None

    async def request(self, kind: ActionKind, call: ToolCall, options: Sequence[Option]) -> str | None:
        """The id of the chosen option once the decision is on disk, or None if nobody answered in time."""
        action = await self.put(kind, call, options)
        return action.option_id if action else None

    async def put(self, kind: ActionKind, call: ToolCall, options: Sequence[Option]) -> Action | None:
        """Like `request`, but it returns the decided Action."""
        state, shown = self._state, _whole_input(call)
        async with self._asking:
            if self._turn_is_running():
                await state.hold_journal()
            action_id, action = await self._identify(call, options, shown)
            if not self._turn_is_running():
                return None
            if action is None:
                self.withdraw()  # a resumed agent may not come back to what it had asked
                action = self._open(action_id, kind, call, options, shown)
            elif action is not state.action:
                return action if action.state == "decided" else None
            self._decision = None
            patience = trio.move_on_after(max(action.expires_at - now_ms(), 0) / 1000)
            try:
                with patience:
                    while state.action is action:
                        await self._decided.wait()
            finally:
                if state.action is action and not self._progress.leaving:
                    state.close_action("expired" if patience.cancelled_caught else "cancelled")
            await state.log.wait_durable()
            return self._decision

    async def _identify(
        self, call: ToolCall, options: Sequence[Option], shown: bytes
    ) -> tuple[str, Action | None]:
        """The Action's id, and the Action if this call has asked it before, with exactly this input."""
        if not self._progress.resumable:
            return new_id("tool_approval"), None
        state, question = self._state, (self._turn_id, call.id, call.title, options, digest_of(shown))
        for attempt in count():
            action_id = stable_id("tool_approval", question, attempt)
            if state.action and state.action.id == action_id:
                return action_id, state.action
            await state.log.wait_durable()
            earlier = await state.context.database.read(turns.get_action, state.session.id, action_id)
            if earlier is None or earlier.state != "cancelled":
                return action_id, earlier
        raise AssertionError("unreachable")

    def _turn_is_running(self) -> bool:
        turn = self._state.turn
        return turn is not None and (turn.id, turn.status) == (self._turn_id, "running")

    def decide(self, option_id: str, actor: str) -> None:
        self._decision = self._state.close_action(
            "decided", option_id=option_id, decided_by=actor, decided_at=now_ms()
        )
        self.wake()

    def withdraw(self) -> None:
        """Close the open Action, so that no answer to it can follow a cancel."""
        if self._state.action:
            self._state.close_action("cancelled")
            self.wake()

    def wake(self) -> None:
        """Release a request whose Action has been closed, as the Turn's end does to a stray task's."""
        self._decided.notify()

    def _open(
        self, action_id: str, kind: ActionKind, call: ToolCall, options: Sequence[Option], shown: bytes
    ) -> Action:
        session_id, now, timeout = (
            self._state.session.id,
            now_ms(),
            self._state.context.options.action_timeout,
        )
        resource, reference = owned_resource(session_id, "action-input", shown, "action", action_id)
        action = Action(
            session_id=session_id,
            id=action_id,
            turn_id=self._turn_id,
            kind=kind,
            state="requested",
            call_id=label(call.id),
            tool_name=label(call.name or "tool"),
            tool_kind=label(call.kind or "other"),
            title=label(call.title or call.name or "tool"),
            options=msgspec.json.encode(options),
            preview=shown[:PREVIEW_LIMIT].decode(errors="ignore"),
            input_size=len(shown),
            resource_id=resource.id,
            created_at=now,
            expires_at=now + int(timeout * 1000),
        )
        self._state.log.save(resource, reference)
        self._state.open_action(action)
        return action


def _whole_input(call: ToolCall) -> bytes:
    document = {"toolName": call.name or "tool", "input": call.input}
    encoded = msgspec.json.encode(to_json(document | ({"diffs": call.diffs} if call.diffs else {})))
    if len(encoded) > INPUT_LIMIT:
        raise TooLarge("action_too_large", "A tool's input of over 16 MiB cannot be shown for approval.")
    return encoded
