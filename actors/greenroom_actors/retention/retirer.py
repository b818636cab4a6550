"""Stage 2 of a deletion: fence the Session's writers for good, and take its children along.

Stage 1 is the delete command itself, which hides the Session and queues it here.
"""

from contextlib import suppress

from msgspec.structs import replace

from greenroom_storage.database import Database, save
from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import NotFound
from greenroom_storage.queries import leases, occupants, outputs, retirements
from greenroom_storage.records.sessions import Operation, OperationType, Session
from greenroom_storage.values import new_id, now_ms

from ..journal import writers
from ..outputs import grants
from ..sessions.commands import Transition
from ..sessions.context import Ask

CHILDREN_PER_READ = 64


async def retire(database: Database, ask: Ask, session_id: str) -> None:
    # A child holds what its parent told it, so it goes too, unless someone has gone on in it.
    # One that is still in its Turn refuses, and we come back.
    after = ""
    while children := await database.read(retirements.children, session_id, after, CHILDREN_PER_READ):
        after = children[-1][0].id
        for child, continued in children:
            if not continued:
                with suppress(NotFound):  # another node was first
                    await ask(child.id, transition(child, "delete"))
    await database.write(_fence, session_id)


def transition(session: Session, type: OperationType) -> Transition:
    """A command that the server gives in the name of the Session's creator."""
    id = new_id("op")
    return Transition(Operation(id, session.tenant, session.creator, type, id, "", session.id, now_ms()))


async def _fence(tx: Transaction, session_id: str) -> None:
    await leases.lock(tx, session_id)
    retirement = await retirements.get(tx, session_id)
    if retirement is None or retirement.stage != "hidden":
        return
    if retirement.deleted_at > await retirements.now(tx) or await occupants.is_frozen(tx, session_id):
        return
    head = (await writers.lock_any(tx, session_id)).head
    for publication in await outputs.undelivered_of(tx, session_id):  # a quota bounds them
        await grants.fence_locked(tx, publication)
        await outputs.mark_delivered(tx, session_id, publication.id)
    await save(
        tx,
        [
            replace(head, barred="retired", sealed=True, token_digest="", lease_until=0, owner_epoch=None),
            replace(retirement, stage="retired", protected=head.recovery_block is not None, failure=None),
        ],
    )
