"""What becomes of the Turn that a Session's last owner left unfinished."""

from .materializer import Coverage
from .state import SessionState
from .turn import RunningTurn


async def pick_up(state: SessionState, coverage: Coverage) -> RunningTurn | None:
    """The Turn, ready to run on, or None once it has been ended."""
    state.interrupt_turn()
    return None
