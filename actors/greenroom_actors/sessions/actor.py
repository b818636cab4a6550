"""The Session actor: a Session's only writer.

It takes one command at a time and answers once the result is on disk. Its Turn and its
materializer are child tasks. Any fault ends all three; the successor starts from the database.
"""

from functools import partial

import trio

from greenroom_storage.errors import Conflict, GreenroomError, NotFound
from greenroom_storage.queries import outputs, retirements, turns
from greenroom_storage.records.sessions import Operation
from greenroom_storage.values import now_ms

from ..journal.writers import session_frozen
from ..outputs import results
from ..retention import occupancy
from ..supervision.mailbox import Letter, Mailbox
from . import commands, resumption
from .approvals import action_not_found, refusal_of
from .feed import Feed
from .lifecycle import move_for, session_not_found
from .log import session_restarting
from .materializer import Coverage, Materializer
from .queue import Queue, decode_texts
from .state import SessionState
from .turn import RunningTurn


def turn_not_found() -> NotFound:
    return NotFound("turn_not_found", "This Session has no such Turn.")


class SessionActor:
    def __init__(
        self, state: SessionState, mailbox: Mailbox[commands.Command], feed: Feed, coverage: Coverage
    ) -> None:
        self._state = state
        self._log = state.log
        self._context = state.context
        self._mailbox = mailbox
        self._coverage = coverage
        self._materializer = Materializer(state.context.database, state.log, feed, coverage)
        self._queue = Queue(state)
        self._waiting = trio.CancelScope()  # for a letter
        self._running: RunningTurn | None = None
        state.on_events = self._materializer.notice

    async def run(self) -> None:
        """Returns when idle or when the mailbox closes, with everything committed and projected."""
        try:
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._log.wait_broken)
                self._nursery.start_soon(self._materializer.run)
                if self._state.active_turn and (
                    turn := await resumption.pick_up(self._state, self._coverage)
                ):
                    self._start(turn)
                while letter := await self._next_letter():
                    await self.answer(letter)
                await self._wind_down()
                self._nursery.cancel_scope.cancel()
        finally:
            self._log.close()

    async def _next_letter(self) -> Letter[commands.Command] | None:
        while True:
            await self._advance_queue()
            # An actor with nothing to do is kept for the next Turn, if there can be one on this node.
            session = self._state.session
            able = self._context.catalog.runs_here(session) or self._state.active_turn is not None
            expects_more = session.status == "active" and able and not self._log.new
            with trio.move_on_after(self._context.options.idle_timeout * expects_more) as self._waiting:
                return await self._mailbox.receive()
            if not (self._state.active_turn or self._queue.due):
                return None

    async def _advance_queue(self) -> None:
        while self._queue.due and not self._mailbox.closed:
            upcoming = await self._queue.peek()
            if not self._mailbox.closed and self._queue.take(upcoming):
                self._begin(upcoming.entry.turn_id, upcoming.entry.actor, decode_texts(upcoming.entry.texts))

    async def _wind_down(self) -> None:
        if self._running:
            self._running.suspend()
            await self._running.ended.wait()
        await self._log.wait_durable()
        await self._coverage.wait_for(self._log.last_sequence)

    async def answer(self, letter: Letter[commands.Command]) -> None:
        """Outside `run`, only for a command that starts no Turn and waits for no projection."""
        try:
            try:
                await self._carry_out(letter.message)
            except GreenroomError as refusal:
                letter.answer(refusal)
            await self._log.wait_durable()
            letter.answer()
        except GreenroomError as failure:
            letter.answer(failure)
            raise
        finally:
            letter.answer(session_restarting())

    async def _carry_out(self, command: commands.Command) -> None:
        """Each handler refuses before it changes anything."""
        if isinstance(command, commands.Freeze):
            await occupancy.freeze(self._state, self._coverage)
            return
        if isinstance(command, commands.Thaw):
            occupancy.thaw(self._state, command.vacate)
            return
        if self._state.session.status == "deleted":
            raise session_not_found()
        if self._log.head.frozen:
            raise session_frozen()
        if isinstance(command, commands.Create | commands.Submit | commands.ResumeQueue):
            self._context.catalog.require_here(self._state.session)
            await occupancy.move_in(self._state)
        match command:
            case commands.Create(operation, texts):
                if texts:
                    self._check_room()
                self._state.change_session()
                self._log.emit("session.created", None, {"sessionId": operation.session_id})
                if texts:
                    self._submit(commands.Submit(operation, texts))
            case commands.Submit(operation):
                self._submit(command)
            case commands.Withdraw(operation):
                await self._withdraw(operation)
            case commands.ResumeQueue(operation):
                if self._state.session.queue_length and not self._state.active_turn:
                    self._check_room()
                self._queue.resume()
            case commands.Cancel(operation):
                await self._cancel(operation)
            case commands.Respond(operation, answer):
                await self._respond(operation, answer)
            case commands.Rename(operation, title):
                self._rename(operation, title)
            case commands.Transition(operation):
                await self._transition(operation)
            case commands.Deliver(delivery):
                await self._deliver(delivery)
                return
            case commands.Rebuild():
                await self._materializer.rebuild()
                return
            case commands.Unveil():
                await self._coverage.wait_for(self._log.last_sequence)
                self._state.change_session()
                return
        self._log.save(operation)

    def _submit(self, command: commands.Submit) -> None:
        session, operation = self._state.session, command.operation
        if session.status != "active":
            raise Conflict("session_not_active", f"The Session is {session.status}. Start a new one.")
        assert operation.turn_id is not None
        if operation.may_wait and (self._state.active_turn or session.queue_length):
            self._queue.add(command)
        else:
            self._refuse_during_turn()
            self._check_room()
            self._begin(operation.turn_id, operation.actor, command.texts)

    def _check_room(self) -> None:
        self._context.running_turns.check(self._state.session.tenant)

    def _begin(self, turn_id: str, actor: str, texts: list[str]) -> None:
        agent = self._context.catalog.agents[self._state.session.agent_id]
        turn = self._state.begin_turn(turn_id, actor, texts)
        self._start(RunningTurn(self._state, self._coverage, turn, agent, texts))

    def _start(self, turn: RunningTurn) -> None:
        self._running = turn
        self._context.running_turns.add(self._state.session.tenant)
        self._nursery.start_soon(self._run_turn, turn)

    async def _run_turn(self, turn: RunningTurn) -> None:
        try:
            await turn.run()
        finally:
            self._context.running_turns.release(self._state.session.tenant)
        if self._queue.due:
            self._waiting.cancel()

    async def _withdraw(self, operation: Operation) -> None:
        assert operation.turn_id is not None
        if await self._queue.withdraw(operation.turn_id):
            return
        if await self._context.database.read(turns.get, operation.session_id, operation.turn_id):
            raise Conflict("turn_started", "This input has started already. You can cancel its Turn.")
        raise NotFound("queued_input_not_found", "No such input waits in this Session's queue.")

    async def _cancel(self, operation: Operation) -> None:
        assert operation.turn_id is not None
        turn = self._state.active_turn
        if turn is None or turn.id != operation.turn_id:
            if await self._queue.withdraw(operation.turn_id):
                return
            if not await self._context.database.read(turns.get, operation.session_id, operation.turn_id):
                raise turn_not_found()
        else:
            assert self._running is not None
            self._running.cancel()

    async def _respond(self, operation: Operation, answer: commands.Answer) -> None:
        assert operation.action_id is not None
        if self._state.session.status != "active":
            raise Conflict("session_inactive", f"The Session is {self._state.session.status}.")
        action = self._state.action
        if action is None or action.id != operation.action_id:
            await self._log.wait_durable()
            action = await self._context.database.read(
                turns.get_action, operation.session_id, operation.action_id
            )
            if action is None or action.state == "requested":  # asked after this command came
                raise action_not_found()
        if refusal := refusal_of(action, answer):
            raise refusal
        assert self._running is not None
        self._running.approvals.decide(answer.option_id, operation.actor)

    async def _deliver(self, delivery: results.Delivery) -> None:
        await self._log.wait_durable()
        session_id, publication_id = self._state.session.id, delivery.binding.publication_id
        publication = await self._context.database.read(outputs.publication, session_id, publication_id)
        if publication and not publication.delivered:
            results.deliver(self._log, delivery)

    def _rename(self, operation: Operation, title: str) -> None:
        requested, updated = move_for("rename", self._state.session.status).events
        self._state.change_session(title=title, folded_title=title.casefold())
        self._log.emit(requested, None, {"sessionId": operation.session_id})
        self._log.emit(updated, None, {"sessionId": operation.session_id, "metadata": {"title": title}})

    async def _transition(self, operation: Operation) -> None:
        move = move_for(operation.type, self._state.session.status)
        self._refuse_during_turn()
        await self._log.wait_durable()  # a deleted Session's journal would refuse the last Turn's end
        self._queue.discard()
        if move.target == "deleted":
            self._log.run_step(partial(retirements.enqueue, session_id=operation.session_id))
        also = {"deleted_at": now_ms()} if move.target == "deleted" else {"shown_status": move.target}
        self._state.change_session(status=move.target, **also)
        for event in move.events:
            self._log.emit(event, None, {"sessionId": operation.session_id, "operationId": operation.id})

    def _refuse_during_turn(self) -> None:
        if turn := self._state.active_turn:
            raise Conflict("turn_active", f"Turn {turn.id} is still running. Wait for it, or cancel it.")
        if self._queue.due:
            raise Conflict("turn_active", "Queued input is about to start. Wait for it, or withdraw it.")
