"""A Turn while its agent runs: everything an agent of any kind can see and do.

It runs as a child task of the Session actor and writes to the log directly, so a token
passes through no mailbox. After the terminal event every write is refused.
"""

from collections.abc import AsyncIterable, Sequence
from pathlib import Path
from time import monotonic
from typing import Any

import trio

from greenroom_storage.errors import Conflict, Exhausted, GreenroomError, Unavailable
from greenroom_storage.queries import turns
from greenroom_storage.records.events import PartType
from greenroom_storage.records.sessions import EnvironmentState, Turn
from greenroom_storage.values import clean_text, clip_text

from ..catalog import Agent, stricter
from ..diagnostics import logger, private, private_traceback
from ..outputs.capture import keep_output
from ..processes.policy import Place
from ..projection.fold import RECONCILED, TOOL_STATUSES
from ..projection.ids import tool_item_id
from ..supervision.supervisor import sole_error
from .approvals import ALLOW, DENY, SKIP, Approvals, Option, needs_approval
from .family import Launch, follow_turn
from .history import History, Memory, Message, Page, read_memories, read_messages
from .materializer import Coverage
from .progress import Progress
from .state import SessionState
from .tool_calls import OUTPUT_LIMIT, ToolCall, event_data, label
from .usage import Tokens

MAX_DELTA = 32 * 2**10  # characters; longer text becomes several deltas
MAX_MESSAGE = 2048
YIELD_INTERVAL = 0.002
MAX_RESUMES = 5
MAX_CHILDREN = 4  # at once
MAX_FILE_THREADS = 2  # a Turn's own, so that its searches hold up no other

_ENVIRONMENT_EVENTS = {
    "starting": "environment.provisioning",
    "ready": "environment.ready",
    "failed": "environment.failed",
}


class RunningTurn:
    def __init__(
        self,
        state: SessionState,
        coverage: Coverage,
        turn: Turn,
        agent: Agent,
        texts: list[str],
        progress: Progress | None = None,
    ) -> None:
        """With `progress`, it is a Turn that an earlier owner began."""
        self.id = turn.id
        self.actor = turn.actor
        self.texts = texts
        self.agent = agent
        self.state = state
        self.approval_mode = stricter(state.session.approval_mode, agent.approval_mode)
        self.launch = Launch.of(state.session)
        self.model = self.launch.model if self.launch else agent.model
        spawned = self.launch is not None and self.launch.child_turn_id == turn.id
        self.parent_turn_id = self.launch.source_turn_id if self.launch and spawned else None
        self.children = trio.Semaphore(MAX_CHILDREN)
        self.file_threads = trio.CapacityLimiter(MAX_FILE_THREADS)
        self.resumed = progress is not None
        self.progress = progress or Progress(state, turn.id, resumable=agent.resumable)
        self.approvals = Approvals(state, turn.id, self.progress)
        self.history = History(self.read_history)
        self.cancelled = False
        self.ended = trio.Event()
        self._log = state.log
        self._coverage = coverage
        self._accepted_sequence = turn.accepted_sequence
        self._scope = trio.CancelScope(shield=True)
        self._open = True
        self._half: tuple[PartType, str] | None = None  # a high surrogate that waits for its partner
        self._round_start: int | None = None  # the first delta since the agent last did something else
        self._tool_calls: set[str] = set()
        self._yield_at = 0.0
        if agent.resumable and not self.resumed:
            state.change_turn(resumes_left=MAX_RESUMES)

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    @property
    def root(self) -> Path:
        """The Session's Workspace or, if it has none, a private scratch directory, which a child shares."""
        session, context = self.state.session, self.state.context
        if session.workspace_id is not None:
            return Path(session.pinned_root or context.catalog.workspaces[session.workspace_id].path)
        owner_id = session.parent_id
        # A child may outlive its parent's files.
        if owner_id is None or not (self.parent_turn_id or context.options.session_dir(owner_id).exists()):
            owner_id = session.id
        scratch = context.options.session_dir(owner_id) / "scratch"
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        return scratch

    @property
    def cwd(self) -> Path:
        return self.root / self.state.session.cwd_relative

    async def place(self) -> Place:
        """Where this Turn's processes run. Refuses if they need a sandbox and there is none."""
        launcher = self.state.context.launcher
        return await launcher.place(self.state.session.id, self.root, self.cwd, self.agent.processes)

    async def run(self) -> None:
        """Run the agent and end the Turn, however that goes. After a crash, that is the successor's job."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._watch)
                await self._run_agent()
                self._open = False
                nursery.cancel_scope.cancel()
        finally:
            self._open, self._round_start = False, None
            self.approvals.wake()
            self.ended.set()

    async def _watch(self) -> None:
        """Pass on the parent's cancel and, once the agent can tell it from a user's, the actor's own."""

        async def has_stopped(parent: Turn) -> bool:
            return parent.status != "running"

        try:
            if (parent_id := self.state.session.parent_id) and self.parent_turn_id:
                await follow_turn(self.state.context, parent_id, self.parent_turn_id, has_stopped)
                self.cancel()
            await trio.sleep_forever()
        finally:
            self.progress.leaving, self._scope.shield = True, False

    async def _run_agent(self) -> None:
        await self._log.wait_durable()
        try:
            with self._scope:
                await self._check_launch()
                await trio.lowlevel.checkpoint_if_cancelled()
                stop_reason = await self.agent.runner(self)
        except KeyboardInterrupt:  # meant for the program that embeds us
            raise
        except BaseException as error:  # supervisors restart on an Exception; any other would end the node
            await trio.lowlevel.checkpoint_if_cancelled()
            cause = _cause_of(error)
            if self.agent.resumable and isinstance(cause, Unavailable):
                raise cause from cause.__cause__  # our outage: the actor restarts, and the Turn with it
            self._flush_half()
            self.state.end_turn("failed", self._describe(cause))
            return
        self._flush_half()
        if not self._scope.cancelled_caught:
            self.state.end_turn("completed", {"stopReason": label(stop_reason or "end_turn")})
        elif self.progress.leaving and self._is_running():
            self.state.suspend_turn()
        else:
            self.state.interrupt_turn()

    async def _check_launch(self) -> None:
        if self.launch and self.launch.endpoint_digest != self.agent.endpoint_digest:
            raise Conflict(
                "child_launch_snapshot_invalid",
                "The agent's model endpoint has changed since this child Session began. Start a new Session.",
            )
        if (parent_id := self.state.session.parent_id) and self.parent_turn_id:
            parent = await self.state.context.database.read(turns.get, parent_id, self.parent_turn_id)
            if parent is None or parent.status != "running":
                self.cancel()

    def _is_running(self) -> bool:
        turn = self.state.turn
        return self._open and turn is not None and (turn.id, turn.status) == (self.id, "running")

    def cancel(self) -> None:
        """Have the Turn end as cancelled, unless it is ending already."""
        if self._is_running():
            self.cancelled = True
            self.state.change_turn(status="cancelling")
            self._log.emit("turn.cancel.requested", self.id, {"turnId": self.id})
            self.stop()

    def stop(self) -> None:
        """Cancel the agent. The Turn ends as interrupted, unless it is `cancelling`."""
        self.approvals.withdraw()
        self._scope.cancel()

    def suspend(self) -> None:
        """This owner is stopping. A resumable Turn stays unfinished, for the next."""
        if self.agent.resumable and self._is_running() and not self._scope.cancel_called:
            self.progress.leaving = True
            self._scope.cancel()
        else:
            self.stop()

    def require_open(self) -> None:
        if not self._open:
            raise turn_ended()

    def _describe(self, error: BaseException) -> dict[str, str]:
        where = {"session": self.state.session.id, "turn": self.id, "agent": self.agent.id}
        if isinstance(error, GreenroomError):
            logger.warning("turn failed", code=error.code, reason=private(error.message), **where)
            return {"code": label(error.code), "message": clip_text(clean_text(error.message), MAX_MESSAGE)}
        # An exception's text may hold secrets, so viewers get its type only.
        logger.error("agent raised", exception=private_traceback(error), **where)
        message = f"The agent raised {type(error).__name__}. The server's log has the traceback."
        return {"code": "agent_error", "message": message}

    async def write(self, part_type: PartType, text: str) -> None:
        """Queue text or reasoning. Waits only while the log is full."""
        if type(text) is not str or self._half or not text.isascii() or "\0" in text:
            text = self._clean(part_type, text)
        if len(text) > MAX_DELTA:
            half, self._half = self._half, None
            for start in range(0, len(text), MAX_DELTA):
                await self.write(part_type, text[start : start + MAX_DELTA])
            self._half = half
            return
        log = self._log
        # A checkpoint for every token would cost more than the token does. One is due only when the
        # agent has kept the loop for a while, and it has not if the committer has had its turn.
        if text:
            if not log.scheduled:
                self._yield_at = monotonic() + YIELD_INTERVAL
            if self._round_start is None:
                self._begin_round()
            log.emit_delta(self.id, part_type, text)
        if log.full or monotonic() > self._yield_at:
            await self.pace()

    async def pace(self) -> None:
        if self._log.full:
            await self._log.wait_room()
        else:
            await trio.lowlevel.checkpoint()
        self._yield_at = monotonic() + YIELD_INTERVAL

    def _clean(self, part_type: PartType, text: str) -> str:
        text = str.__str__(text)  # a subclass cannot be encoded, and any other type fails here, in the agent
        if self._half and self._half[0] == part_type:
            text, self._half = self._half[1] + text, None
        self._flush_half()
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], (part_type, text[-1])
        return clean_text(text)

    def _flush_half(self) -> None:
        if self._half:
            (part_type, half), self._half = self._half, None
            self._begin_round()
            self._log.emit_delta(self.id, part_type, clean_text(half))

    def _begin_round(self) -> None:
        self.require_open()
        self._round_start = self._round_start or self._log.last_sequence + 1

    def emit(self, type: str, data: dict[str, Any], size: int = 0) -> None:
        """Queue an event of this Turn. `data` must be clean JSON."""
        self.require_open()
        self._flush_half()
        self._round_start = None
        self._log.emit(type, self.id, data, size)

    async def retract(self) -> None:
        """Withdraw the text and reasoning since the Turn's last other event, such as a tool call."""
        self._half = None
        if self._round_start is not None:
            withdrawn = {"fromSequence": self._round_start, "throughSequence": self._log.last_sequence}
            self.emit(RECONCILED, {"turnId": self.id, **withdrawn})
        await self.pace()

    async def checkpoint(self, value: Any, remember: Sequence[Any]) -> None:
        """On return it is on disk, and nothing said before it can be withdrawn."""
        self.require_open()
        hold = await self.state.hold_journal()
        self.require_open()
        self._flush_half()
        self.progress.save(hold, value, remember)
        self._round_start = None
        await self._log.wait_durable()

    async def report(self, call: ToolCall) -> None:
        """Show a tool call, or what has changed about it."""
        call_id = label(call.id)
        kind = "tool_call_update" if call_id in self._tool_calls else "tool_call"
        data = {"itemId": tool_item_id(self.id, call_id), "kind": kind, "toolCallId": call_id}
        self.emit("item.tool_call.updated", data | event_data(call), size=OUTPUT_LIMIT)
        self._tool_calls.add(call_id)
        asked = self.state.action
        if self.resumed and asked and asked.call_id == call_id and call.status in TOOL_STATUSES:
            self.approvals.withdraw()  # the agent has ended the call without asking again
        await self.pace()

    async def keep_output(
        self, call: ToolCall, content: AsyncIterable[bytes], *, upstream_truncated: bool = False
    ) -> None:
        """End a tool call with `content` as its artifact. Later reports of that call change nothing."""
        await self.report(call)
        try:
            await keep_output(self.state, self.id, call, content, upstream_truncated=upstream_truncated)
        except Exhausted as error:  # the tool has run already, so the Turn goes on
            self.notify(error.code, f"Output was not kept. {error.message}")

    async def approve(self, call: ToolCall) -> bool:
        """Whether `call` may run: by the approval mode, or else by an operator's durable decision."""
        if not needs_approval(self.approval_mode, call):
            return True
        return await self.approvals.request("permission", call, [ALLOW, DENY]) == ALLOW.id

    async def ask(self, call: ToolCall, choices: Sequence[str]) -> int | None:
        """Put the question in `call.title`, in any approval mode. Returns the chosen index, if any."""
        options = [Option(f"choice_{number}", label(choice)) for number, choice in enumerate(choices, 1)]
        chosen = await self.approvals.request("question", call, [*options, SKIP])
        return next((index for index, option in enumerate(options) if option.id == chosen), None)

    def notify(self, code: str, message: str) -> None:
        """Tell viewers something that is not the agent's own text."""
        self.emit("agent.notice", {"code": code, "message": message})

    def add_usage(self, tokens: Tokens) -> None:
        """Count a model call towards this Turn and its Session."""
        self.require_open()
        self.state.add_usage(tokens)

    def set_environment(self, environment: EnvironmentState, error_code: str | None = None) -> None:
        self.emit(_ENVIRONMENT_EVENTS[environment], {"code": error_code} if error_code else {})
        self.state.change_turn(environment=environment, environment_error=error_code)

    async def read_history(self, forward: bool, cursor: str | None) -> Page[Message]:
        await self._coverage.wait_for(self._accepted_sequence - 1)
        return await self.state.context.database.snapshot(
            read_messages, self.state.session.id, self._accepted_sequence, forward, cursor
        )

    async def read_memory(self, forward: bool, cursor: str | None) -> Page[Memory]:
        return await self.state.context.database.snapshot(
            read_memories, self.state.session.id, forward, cursor
        )


def _cause_of(error: BaseException) -> BaseException:
    """An agent's tasks often meet one fault together. Then the first of them speaks for all."""
    if isinstance(error := sole_error(error), BaseExceptionGroup):
        causes = [_cause_of(member) for member in error.exceptions]
        if all(isinstance(cause, GreenroomError) for cause in causes):
            return causes[0]
    return error


def turn_ended() -> Conflict:
    return Conflict("turn_ended", "This Turn has ended. Finish your tasks before the agent function returns.")
