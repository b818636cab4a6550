"""What `ask` returns: the answer of one Turn, as it is written."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TYPE_CHECKING, Any

from greenroom_http.wire.common import ActionInput
from greenroom_http.wire.public import Action, Event

from .errors import ApiError, TurnFailed
from .events import last_sequence
from .items import ENDINGS, RECONCILED
from .queued import Waiting
from .streams import AsyncStream
from .transport import resolve

if TYPE_CHECKING:
    from .api import Api

Decision = bool | str | None
"""Allow or deny, an option's id, or None to leave the Action to someone else. A bool skips a question."""
Approver = Decision | Callable[[Action, ActionInput], Decision | Awaitable[Decision]]

TOO_LATE = ("action_already_resolved", "action_cancelled", "action_expired")


def option_for(action: Action, decision: bool | str) -> str:
    if isinstance(decision, str):
        return decision
    return "allow" if decision is True and action.kind == "permission" else "deny"


class AsyncReply(AsyncStream[str]):
    """Gives the answer's text in pieces, then raises `TurnFailed` unless the Turn completed.

    Actions are answered while it is read. Leaving it early does not cancel the Turn.
    """

    def __init__(self, api: "Api", session_id: str, turn_id: str, after: int, approve: Approver) -> None:
        super().__init__(self._read)
        self.session_id = session_id
        self.turn_id = turn_id
        self._api = api
        self._start = self._cursor = after
        self._approve = approve
        self._begun = False
        self._waiting = Waiting(turn_id)
        self._pieces: list[tuple[int, str]] = []  # by sequence, less what was retracted
        self._part_id: str | None = None
        self._action_id: str | None = None  # seen, and not yet put to the approver
        self._ending: tuple[str, dict[str, Any]] | None = None

    async def text(self) -> str:
        """Wait for the whole answer. Unlike the pieces, it leaves out text that the agent retracted."""
        self._ended = False  # it may have been left early
        while await self.next_batch():
            pass
        return self._so_far()

    def _so_far(self) -> str:
        return "".join([text for _, text in self._pieces])

    async def _read(self) -> AsyncGenerator[list[str]]:
        while self._ending is None:
            try:
                async with self._api.follow(self.session_id, self._cursor, runs=True) as events:
                    while self._ending is None:
                        await self._answer()
                        if self._waiting.stalled:
                            await self._look_at_queue()
                        yield self._take(await events.next_batch())
            except ApiError as error:
                if error.code != "cursor_expired":
                    raise
                if self._begun or not await self._skip_to_floor():
                    yield [await self._recover()]
        status, data = self._ending
        if status != "completed":
            code, message = data.get("code") or f"turn_{status}", data.get("message")
            raise TurnFailed(code, message or f"The Turn ended as {status}.", turn_id=self.turn_id)

    def _take(self, events: list[Event]) -> list[str]:
        fresh = []
        for event in events:
            if event.turn_id != self.turn_id:
                if dropped := self._waiting.notice(event):
                    raise dropped
                if self._begun and event.type == "action.updated":  # it names no Turn
                    self._action_id = event.data["actionId"] if event.data["state"] == "requested" else None
            elif event.type == "item.output_text.delta":
                texts = event.data["texts"]
                if event.content_part_id != self._part_id:
                    self._part_id, texts[0] = event.content_part_id, "\n\n" * bool(self._pieces) + texts[0]
                self._pieces.append((event.sequence, "".join(texts)))  # a retraction takes whole Parts
                fresh += texts
            elif event.type == "turn.accepted":
                self._begun = True
            elif event.type == RECONCILED:
                self._pieces = [piece for piece in self._pieces if piece[0] < event.data["fromSequence"]]
            elif event.type in ENDINGS:
                self._ending = ENDINGS[event.type], event.data
                break
        self._cursor = last_sequence(events[-1])
        return fresh

    async def _answer(self) -> None:
        api, decision = self._api, self._approve
        if self._action_id and decision is not None:
            action = await api.action(self.session_id, self._action_id)
            if callable(decision):
                decision = await resolve(decision(action, await api.action_input(action)))
            try:
                if decision is not None:
                    await api.answer(action, decision)
            except ApiError as error:
                if error.code not in TOO_LATE:
                    raise
        self._action_id = None

    async def _look_at_queue(self) -> bool:
        """Whether the input waits. A pause counts only if it lasts: its event may be old news."""
        queue = await self._api.queue(self.session_id)
        waits = any(entry.turn_id == self.turn_id for entry in queue.data)
        if waits and queue.paused:
            raise self._waiting.paused()
        self._waiting.stalled = False
        return waits

    async def _skip_to_floor(self) -> bool:
        """While input waits, the floor can pass the Turns before it. False if its own has ended too."""
        floor = (await self._api.session(self.session_id)).replay_floor_sequence
        waits = self._waiting.in_queue = await self._look_at_queue()
        try:
            if not waits and (await self._api.turn(self.session_id, self.turn_id)).completed_at:
                return False
        except ApiError as error:
            raise self._waiting.dropped("withdrawn") if error.code == "turn_not_found" else error from None
        self._cursor = floor
        return True

    async def _recover(self) -> str:
        """The rest of the text, from the Items. The replay floor passes a Turn only once it has ended."""
        turn = await self._api.turn(self.session_id, self.turn_id)
        text = ""
        async with self._api.items(self.session_id, after=self._start) as items:
            async for item in items:
                if (item.turn_id, item.role, item.type) == (self.turn_id, "assistant", "message"):
                    text = "\n\n".join(part.text for part in item.content if part.type == "output_text")
                    break
        given, self._pieces = self._so_far(), [(self._start, text)]
        self._ending = turn.status, {"code": turn.error_code}
        return text.removeprefix(given)
