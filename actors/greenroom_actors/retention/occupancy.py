"""An exclusive Workspace as a Session's own actor sees it: moving in, freezing, and moving out."""

from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from greenroom_storage.database import save
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict
from greenroom_storage.queries import occupants, outputs
from greenroom_storage.records.retention import Occupant
from greenroom_storage.records.sessions import Session
from greenroom_storage.values import now_ms

from ..journal import writers

if TYPE_CHECKING:
    from ..sessions.materializer import Coverage
    from ..sessions.state import SessionState

OCCUPIED = "workspace_occupied"


async def move_in(state: "SessionState") -> None:
    """Before a Session is created or takes input. Refuses if its Workspace is another Session's."""
    session, database = state.session, state.context.database
    workspace = state.context.catalog.workspaces.get(session.workspace_id or "")
    if workspace is None or not workspace.exclusive or session.status != "active":
        return
    if not state.log.new:
        if not await database.read(occupants.includes, workspace.id, session.id):
            await database.write(_occupy, workspace.id, session)
        return
    # A new Session and its place commit together. Looking first spares all but a race a failed commit.
    await database.read(_place_for, workspace.id, session)
    state.log.run_step(partial(_occupy, workspace_id=workspace.id, session=session))


async def _place_for(tx: Transaction, workspace_id: str, session: Session) -> Occupant:
    holder = await occupants.lock_holder(tx, workspace_id)
    if holder and not (
        session.parent_id
        and await occupants.includes(tx, workspace_id, session.parent_id)
        and not await occupants.is_frozen(tx, holder.session_id)
    ):
        raise _occupied(workspace_id)
    return Occupant(workspace_id, session.id, holder is None, now_ms())


async def _occupy(tx: Transaction, workspace_id: str, session: Session) -> None:
    if not await occupants.add(tx, await _place_for(tx, workspace_id, session)):
        raise _occupied(workspace_id)


def _occupied(workspace_id: str) -> Conflict:
    return Conflict(
        OCCUPIED,
        f"The Workspace {workspace_id!r} is exclusive, and another Session holds it. "
        f"When that one is done, run `greenroom release {workspace_id}`.",
    )


async def freeze(state: "SessionState", coverage: "Coverage") -> None:
    """From here on nothing changes the Session, which must be past its last Turn."""
    assert state.session.status != "active" and not state.active_turn
    await state.log.wait_durable()
    await coverage.wait_for(state.log.last_sequence)
    await state.context.database.write(_bar_writers, state.session.id)
    state.log.move_head(frozen=True)


async def _bar_writers(tx: Transaction, session_id: str) -> None:
    locked = await writers.lock_any(tx, session_id)
    if locked.head.barred:
        return
    if writers.is_held(locked) or await outputs.undelivered_of(tx, session_id):
        raise Conflict(
            "managed_session_writer_active",
            "A worker is still writing to the Session. Release it once that has sealed the journal, "
            "or its lease has run out.",
        )
    await save(tx, [replace(locked.head, barred="frozen")])


def thaw(state: "SessionState", vacate: bool) -> None:
    """With `vacate`, it gives up its place in the same commit."""
    session = state.session

    async def unbar(tx: Transaction) -> None:
        if (head := (await writers.lock_any(tx, session.id)).head).barred == "frozen":
            await save(tx, [replace(head, barred=None)])
        if vacate and session.workspace_id:
            await occupants.remove(tx, session.workspace_id, session.id)

    if vacate and not state.log.head.frozen:
        raise Conflict("release_interrupted", "Another release of this Workspace came between. Try again.")
    state.log.run_step(unbar)
    state.log.move_head(frozen=False)
