"""What becomes of the Turn that a Session's last owner left unfinished."""

import msgspec

from greenroom_storage.errors import Corrupt
from greenroom_storage.queries import events
from greenroom_storage.records.events import Deltas, Event
from greenroom_storage.records.sessions import Turn

from ..diagnostics import logger
from ..projection.fold import RECONCILED
from .materializer import Coverage
from .progress import Progress
from .state import SessionState
from .turn import RunningTurn

SCAN_EVENTS = 1024


async def pick_up(state: SessionState, coverage: Coverage) -> RunningTurn | None:
    """The Turn, ready to run on, or None once it has been ended."""
    turn, session, catalog = state.active_turn, state.session, state.context.catalog
    assert turn is not None
    if (
        turn.status == "running"
        and turn.resumes_left > 0
        and catalog.runs_here(session)
        and catalog.agents[session.agent_id].resumable
    ):
        try:
            return await _resume(state, coverage, turn)
        except (Corrupt, msgspec.DecodeError) as error:
            logger.error("cannot resume", session=session.id, turn=turn.id, reason=str(error))
    state.interrupt_turn()
    return None


async def _resume(state: SessionState, coverage: Coverage, turn: Turn) -> RunningTurn:
    progress, covered = Progress(state, turn.id, resumable=True), turn.accepted_sequence
    if turn.checkpoint_id:
        covered = (await progress.restore(turn.checkpoint_id)).covered_sequence
    texts, unsettled = await _input_of(state, turn), await _first_delta(state, covered)
    state.change_turn(resumes_left=turn.resumes_left - 1)
    agent = state.context.catalog.agents[state.session.agent_id]
    running = RunningTurn(state, coverage, turn, agent, texts, progress)
    if unsettled is not None:
        withdrawn = {"fromSequence": unsettled, "throughSequence": state.log.last_sequence}
        running.emit(RECONCILED, {"turnId": turn.id, **withdrawn})
    running.notify("turn_resumed", "The server stopped during this Turn, which now goes on.")
    return running


async def _input_of(state: SessionState, turn: Turn) -> list[str]:
    database = state.context.database
    (accepted,), _ = await database.read(events.read, turn.session_id, turn.accepted_sequence - 1, 1)
    assert isinstance(accepted, Event)
    return [block["text"] for block in accepted.data["input"]]


async def _first_delta(state: SessionState, after: int) -> int | None:
    while entries := (await state.context.database.read(events.read, state.session.id, after, SCAN_EVENTS))[
        0
    ]:
        if delta := next((entry for entry in entries if isinstance(entry, Deltas)), None):
            return delta.sequence
        after = entries[-1].last_sequence
    return None
