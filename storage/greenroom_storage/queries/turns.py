"""Turns, their Actions, and the Operations that commands leave."""

from ..drivers import Transaction
from ..records.sessions import Action, Operation, OperationType, Turn
from ..schema.sessions import ACTIONS, OPERATIONS, TURNS
from .lookup import look_up


async def get(tx: Transaction, session_id: str, turn_id: str) -> Turn | None:
    return TURNS.first(
        await tx.fetch(f"{TURNS.select} WHERE session_id = $1 AND id = $2", session_id, turn_id)
    )


async def page(tx: Transaction, session_id: str, before: int, limit: int) -> list[Turn]:
    """Turns admitted before sequence `before`, newest first."""
    rows = await tx.fetch(
        f"{TURNS.select} WHERE session_id = $1 AND accepted_sequence < $2"
        " ORDER BY accepted_sequence DESC LIMIT $3",
        session_id,
        before,
        limit,
    )
    return TURNS.decode(rows)


async def id_before(tx: Transaction, session_id: str, turn_id: str) -> str | None:
    turn = await get(tx, session_id, turn_id)
    earlier = await page(tx, session_id, turn.accepted_sequence, 1) if turn else []
    return earlier[0].id if earlier else None


async def get_action(tx: Transaction, session_id: str, action_id: str) -> Action | None:
    return ACTIONS.first(
        await tx.fetch(f"{ACTIONS.select} WHERE session_id = $1 AND id = $2", session_id, action_id)
    )


async def decided_actions(tx: Transaction, session_id: str, turn_ids: list[str]) -> list[Action]:
    """Without their previews."""
    select = ACTIONS.select.replace("preview", "''")
    found = ACTIONS.decode(await look_up(tx, select, "turn_id", session_id, turn_ids))
    return [action for action in found if action.state == "decided"]


async def get_operation(tx: Transaction, session_id: str, operation_id: str) -> Operation | None:
    return OPERATIONS.first(
        await tx.fetch(f"{OPERATIONS.select} WHERE id = $2 AND session_id = $1", session_id, operation_id)
    )


async def find_operation(
    tx: Transaction, tenant: str, actor: str, type: OperationType, idempotency_key: str
) -> Operation | None:
    rows = await tx.fetch(
        f"{OPERATIONS.select} WHERE tenant = $1 AND actor = $2 AND type = $3 AND idempotency_key = $4",
        tenant,
        actor,
        type,
        idempotency_key,
    )
    return OPERATIONS.first(rows)
