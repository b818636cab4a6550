"""Copying a Session into its fork, which counts as deleted until the copy is whole."""

from msgspec.structs import replace

from ..database import save
from ..drivers import Transaction
from ..records.resources import Reference
from ..records.sessions import Turn
from ..schema.sessions import ACTIONS, TURNS
from . import resources
from .lookup import look_up


async def is_deleted(tx: Transaction, session_id: str) -> bool:
    return bool(await tx.fetch("SELECT 1 FROM sessions WHERE id = $1 AND deleted_at IS NOT NULL", session_id))


async def turns_after(tx: Transaction, session_id: str, sequence: int, limit: int) -> list[Turn]:
    sql = (
        f"{TURNS.select} WHERE session_id = $1 AND accepted_sequence > $2 ORDER BY accepted_sequence LIMIT $3"
    )
    return TURNS.decode(await tx.fetch(sql, session_id, sequence, limit))


async def copy_turns(tx: Transaction, source_id: str, target_id: str, turn_ids: list[str]) -> None:
    """They have all ended, so what they would resume from stays behind."""
    found = TURNS.decode(await look_up(tx, TURNS.select, "id", source_id, turn_ids))
    await save(tx, [replace(turn, session_id=target_id, checkpoint_id=None) for turn in found])


async def copy_actions(tx: Transaction, source_id: str, target_id: str, action_ids: list[str]) -> None:
    """Each with the input that it asked about."""
    found = ACTIONS.decode(await look_up(tx, ACTIONS.select, "id", source_id, action_ids))
    inputs = await resources.by_ids(tx, source_id, [action.resource_id for action in found])
    await save(tx, [replace(record, session_id=target_id) for record in (*found, *inputs.values())])
    await save(tx, [Reference(target_id, "action", action.id, action.resource_id) for action in found])


async def extend_log(tx: Transaction, session_id: str, last_sequence: int) -> None:
    await tx.fetch("UPDATE heads SET last_sequence = $2 WHERE session_id = $1", session_id, last_sequence)
