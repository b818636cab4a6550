"""A chat's one loop: wait for the next thing to happen, be it an event or a typed line, and handle it."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import groupby
from typing import Any, Literal, NamedTuple

import trio

from greenroom_actors.supervision.supervisor import sole_error
from greenroom_http.wire.public import Action, Event, Session, Transcript
from greenroom_storage.errors import GreenroomError

from ...client import ApiError, AsyncClient
from ...client.items import ENDINGS
from ...client.queued import QUEUE_UPDATED, Waiting
from ...client.replies import TOO_LATE
from ..output import one_line
from ..queue import paused_hint
from ..target import SHORT_ID, Target
from ..turns import spent
from .display import PROMPT, Display
from .keyboard import Keyboard

PATIENCE = 120.0  # outlasts a restart of the server
HISTORY = 20
TITLE_LENGTH = 60
MAX_HELD = 10_000

FAILED, UNASKED, CANCELLED = 1, 3, 130

_STEERING = {"turn.accepted", "action.updated", "session.closed", "session.deleted", *ENDINGS}
_NONE_WAITING = (0, "")
_WORDS = {"y": "allow", "yes": "allow", "n": "deny", "no": "deny"}

Step = Callable[[], Awaitable[None]]


class NewSession(NamedTuple):
    """It is created with its first message, so that leaving at once leaves nothing behind."""

    agent: str
    workspace: str | None


class Conversation:
    def __init__(
        self,
        target: Target,
        display: Display,
        keyboard: Keyboard,
        approvals: Literal["ask", "deny", "allow", "wait"],
        *,
        queue: bool,
    ) -> None:
        self._target = target
        self._display = display
        self._keyboard = keyboard
        self._approvals = approvals
        self._client = AsyncClient(data_dir=target.folder, patience=PATIENCE, on_outage=self._outage)
        self._post, self._steps = trio.open_memory_channel[Step | list[Event]](0)
        self._held: list[Event] = []  # output that would push an open question off the screen
        self._seen = 0  # the last sequence shown
        self._turn_id: str | None = None  # the running Turn
        self._own_turn_id: str | None = None  # the last that we started
        self._own_began = False
        self._may_queue = queue
        self._queued: dict[str, Waiting] = {}  # what we sent that has yet to start, by its Turn
        self._action: Action | None = None  # shown, and not answered by us
        self._shown_action_id: str | None = None
        self._waiting = _NONE_WAITING
        self._asking = self._prompting = self._interrupted = self._unasked = False
        self._exit_code: int | None = None

    async def run(self, place: Session | NewSession, message: str | None) -> int:
        """With a `message` it lasts for that Turn. Returns the exit code."""
        self._place, self._once = place, message is not None
        token = trio.lowlevel.current_trio_token()
        self._keyboard.on_interrupt = lambda: token.run_sync_soon(self._interrupt)
        try:
            async with self._client, trio.open_nursery() as self._nursery:
                if message is not None:
                    await self._send(message, queue=self._may_queue)
                elif isinstance(place, Session):
                    await self._attach(place)
                while self._exit_code is None:
                    for step in await self._next_steps():
                        await step()
                self._nursery.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise sole_error(group) from None
        finally:
            self._keyboard.on_interrupt = lambda: None
            self._display.flush()
        if isinstance(self._place, Session) and self._writable and (self._turn_id or not self._once):
            command = self._target.command("chat", "--session", self._session.id[:SHORT_ID])
            self._display.note(f"{'The Turn goes on. ' * bool(self._turn_id)}Come back with: {command}")
        return CANCELLED if self._exit_code is None else self._exit_code

    @property
    def _session(self) -> Session:
        assert isinstance(self._place, Session)
        return self._place

    @property
    def _writable(self) -> bool:
        return isinstance(self._place, NewSession) or self._place.capabilities.workspace_turns

    async def _next_steps(self) -> list[Step]:
        """Whatever needs the screen takes the prompt off it first."""
        steps: list[Step] = []

        async def read(prompt: str, handle: Callable[[str], Awaitable[None]], question: bool) -> None:
            self._display.end_line()
            self._prompting = True
            line = await (self._keyboard.ask if question else self._keyboard.read)(prompt)
            steps.insert(0, self._leave if line is None else lambda: handle(line))
            race.cancel_scope.cancel()

        async def overhear() -> None:
            line = await self._keyboard.overhear()
            steps.insert(0, self._leave if line is None else partial(self._say, line, queue=True))
            race.cancel_scope.cancel()

        async with trio.open_nursery() as race:
            if self._action and self._asking:
                choices = len(self._action.options)
                prompt = "Allow? [y/n] " if self._action.kind == "permission" else f"Choose 1-{choices}: "
                race.start_soon(read, prompt, self._choose, True)
            elif self._turn_id is None and self._writable:
                race.start_soon(read, PROMPT, self._say, False)
            elif self._writable and not self._once:
                race.start_soon(overhear)
            while isinstance(arrived := await self._steps.receive(), list) and self._hold(arrived):
                pass
            steps.append(partial(self._take, arrived) if isinstance(arrived, list) else arrived)
            race.cancel_scope.cancel()
        self._prompting = False
        return steps

    def _hold(self, events: list[Event]) -> bool:
        holding = self._action is not None and self._asking and len(self._held) < MAX_HELD
        if holding := holding and not any(event.type in _STEERING for event in events):
            self._held += events
        return holding

    def _show(self, events: list[Event]) -> None:
        held, self._held = self._held, []
        if events := held + events:
            self._display.events(events)
            self._seen = events[-1].sequence
            self._watch_queue(events)

    def _later(self, step: Step) -> None:
        self._nursery.start_soon(self._post.send, step)

    # What the user does.

    async def _leave(self) -> None:
        self._exit_code = CANCELLED if self._once else 0

    async def _say(self, line: str, *, queue: bool = False) -> None:
        try:
            if line.strip():
                await self._send(line, queue=queue)
        except ApiError as error:
            self._display.note(f"{error.message} [{error.code}]", "red")

    async def _send(self, text: str, *, queue: bool) -> None:
        if isinstance(self._place, NewSession):
            agent, workspace = self._place
            title = one_line(text.strip().partition("\n")[0])
            title = title if len(title) <= TITLE_LENGTH else f"{title[: TITLE_LENGTH - 1]}…"
            self._place = await self._client.create_session(agent, text, workspace=workspace, title=title)
            assert self._place.latest_turn is not None
            self._turn_id = self._own_turn_id = self._place.latest_turn.id
            self._nursery.start_soon(self._follow, 0)
            return
        admission = await self._client.submit(self._session.id, text, queue=queue)
        if queue:
            self._queued[admission.turn_id] = Waiting(admission.turn_id)
        if admission.queued:
            self._display.note("Queued.")
        if self._once or not queue:
            self._turn_id = self._own_turn_id = admission.turn_id
        if self._once:
            self._nursery.start_soon(self._follow, self._session.last_event_id)

    async def _choose(self, line: str) -> None:
        assert self._action is not None
        options = {str(number): option.id for number, option in enumerate(self._action.options, 1)}
        if chosen := (_WORDS if self._action.kind == "permission" else options).get(line.strip().lower()):
            await self._answer(self._action, chosen)
        elif line.strip():
            self._display.note("That is not one of the answers, and was not sent.", "yellow")

    async def _answer(self, action: Action, decision: bool | str) -> None:
        self._asking = False
        try:
            await self._client.answer(action, decision)
            self._action = None
        except ApiError as error:
            if error.code not in TOO_LATE:  # the stream is about to say what became of it
                raise

    def _interrupt(self) -> None:
        """The first Ctrl-C cancels the Turn. A second waits for nothing, not even a server that is down."""
        if self._interrupted or self._turn_id is None or not self._session.capabilities.cancel:
            self._nursery.cancel_scope.cancel()
        elif not self._nursery.cancel_scope.cancel_called:
            self._interrupted = True
            self._later(self._cancel)

    async def _cancel(self) -> None:
        if self._turn_id:
            self._asking = False
            self._display.note("Cancelling… Ctrl-C again leaves.")
            await self._client.cancel(self._session.id, self._turn_id)

    # What the server says.

    def _outage(self, error: GreenroomError | None) -> None:
        text = "Lost the server. Reconnecting…" if error else "Reconnected."

        async def tell() -> None:
            self._display.note(text, "yellow")

        if self._prompting:
            self._later(tell)
        else:  # a step may be what is waiting for the server
            self._display.note(text, "yellow")

    async def _attach(self, session: Session) -> None:
        self._display.note(f"{one_line(session.title or session.id)}, with {session.agent_id}")
        transcript = await self._client.transcript(session.id, limit=HISTORY)
        await self._load(transcript)
        if transcript.events and (last := transcript.events[-1]).type in ENDINGS:
            self._display.ending(ENDINGS[last.type], last.data)
        if session.status != "active":
            self._display.note(f"This Session is {session.status}.")
            self._exit_code = 0
        elif session.queue and session.queue.paused:
            self._display.note(paused_hint(self._target, session.id), "yellow")
        if session.status == "active" and not self._writable:
            self._display.note("You may only watch this Session. Ctrl-C leaves.")
        self._nursery.start_soon(self._follow, transcript.covered_sequence)

    async def _follow(self, after: int) -> None:
        async def resync(_: str, transcript: Transcript) -> None:
            await self._post.send(partial(self._load, transcript))

        self._seen = after
        async with self._client.subscribe({self._session.id: after}, on_resync=resync) as events:
            while batch := await events.next_batch():
                await self._post.send(batch)

    async def _load(self, transcript: Transcript) -> None:
        client, session_id = self._client, self._session.id
        self._show([])
        if transcript.has_more and transcript.items[0].first_sequence > self._seen:
            self._display.note(f"Earlier messages: {self._target.command('export', session_id[:SHORT_ID])}")
        items = [item for item in transcript.items if not self._once or item.turn_id == self._own_turn_id]
        self._display.history([item for item in items if not self._own(item.turn_id, item.role)], self._seen)
        self._seen = transcript.covered_sequence
        waits = self._queued and self._turn_id in [e.turn_id for e in (await client.queue(session_id)).data]
        if (
            self._turn_id
            and not waits
            and (turn := await client.turn(session_id, self._turn_id)).completed_at
        ):
            self._end_turn(turn.id, turn.status, {"code": turn.error_code})
        if not self._once and (active := (session := await client.session(session_id)).active_turn):
            self._turn_id = active.id
            self._waiting = (session.last_event_id, active.pending_action_id or "")
            await self._open_waiting()

    async def _open_waiting(self) -> None:
        """A transcript lags the log, so an Action found beside it is shown once the stream has caught up."""
        sequence, action_id = self._waiting
        if action_id and self._seen >= sequence:
            self._waiting = _NONE_WAITING
            await self._open_action(action_id)

    def _own(self, turn_id: str | None, role: str = "user") -> bool:
        """Whether this is a message that was typed here, and so is on the screen already."""
        return role == "user" and turn_id == self._own_turn_id

    async def _take(self, events: list[Event]) -> None:
        for steering, run in groupby(events, key=lambda event: event.type in _STEERING):
            for group in ([event] for event in run) if steering else [list(run)]:
                if self._exit_code is not None:
                    return
                if self._once and not self._begun(group[0]):
                    self._watch_queue(group)
                    continue
                if self._hold(group):
                    continue
                self._show(group)
                if steering:
                    await self._steer(group[0])
        await self._open_waiting()

    def _watch_queue(self, events: list[Event]) -> None:
        for event in (event for event in events if event.type == QUEUE_UPDATED):
            for waiting in self._queued.values():
                if setback := waiting.notice(event) or (self._once and waiting.stalled and waiting.paused()):
                    self._display.note(f"{setback.message} [{setback.code}]", "yellow")
                    if self._once:
                        self._turn_id = None
                        self._exit_code = CANCELLED if setback.code == "input_withdrawn" else FAILED
            if event.data["change"] == "paused":
                self._display.note(paused_hint(self._target, event.session_id), "yellow")

    def _begun(self, event: Event) -> bool:
        """A single message is not concerned with the Turn before it."""
        self._own_began = self._own_began or event.turn_id == self._own_turn_id
        return self._own_began

    async def _steer(self, event: Event) -> None:
        data = event.data
        if event.type == "action.updated":
            self._waiting = _NONE_WAITING  # the stream itself says what is open from here on
        if event.type == "turn.accepted":
            self._turn_id = event.turn_id
            if not self._own(event.turn_id):
                self._display.message("\n".join(block["text"] for block in data["input"]))
            if self._queued.pop(data["turnId"], None):
                self._own_turn_id = event.turn_id
        elif event.type in ENDINGS:
            self._end_turn(event.turn_id, ENDINGS[event.type], data)
        elif event.type != "action.updated":
            self._display.note(f"This Session was {event.type.removeprefix('session.')}.", "yellow")
            self._exit_code, self._session.capabilities.workspace_turns = 0, False
        elif data["state"] == "requested":
            await self._open_action(data["actionId"])
        elif self._action and self._action.id == data["actionId"]:
            self._action = None
            self._display.verdict(await self._client.action(event.session_id, data["actionId"]))

    def _end_turn(self, turn_id: str | None, status: str, data: dict[str, Any]) -> None:
        self._display.ending(status, data)
        if turn_id == self._turn_id:
            self._turn_id, self._action, self._interrupted = None, None, False
        if not self._once:
            if usage := data.get("usage"):
                self._display.note(spent(usage["inputTokens"], usage["outputTokens"], usage["durationMs"]))
            self._display.note("")
        elif turn_id == self._own_turn_id:
            self._exit_code = {"completed": UNASKED * self._unasked, "cancelled": CANCELLED}.get(
                status, FAILED
            )

    async def _open_action(self, action_id: str) -> None:
        if action_id == self._shown_action_id:
            return
        self._shown_action_id = action_id
        action = self._action = await self._client.action(self._session.id, action_id)
        self._display.action(action, await self._client.action_input(action))
        # What we were told about approvals covers our own Turns only, and answers no question.
        told = action.turn_id == self._own_turn_id and action.kind == "permission"
        policy = self._approvals if told or self._approvals == "wait" else "ask"
        self._asking = False
        if action.state != "requested":
            return
        if policy == "wait" or not self._session.capabilities.answer_actions:
            self._display.note("  Waiting for someone else to answer…")
        elif policy != "ask":
            self._display.note(f"  Answering {policy}, as --approvals says.")
            await self._answer(action, policy)
        elif self._keyboard.present:
            self._asking = True
        else:
            self._unasked = True
            self._display.note("  Declined: there is no terminal to ask. See --approvals.", "yellow")
            await self._answer(action, False)
