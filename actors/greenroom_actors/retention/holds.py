"""What keeps the collectors off a Session. They and the administrator's view ask the same functions."""

from greenroom_storage.drivers import Transaction
from greenroom_storage.queries import discards, leases, occupants
from greenroom_storage.records.retention import Blocker, Retirement


async def blockers(tx: Transaction, retirement: Retirement, through: int) -> list[Blocker]:
    """`through` is the latest deletion whose grace period is over."""
    session_id, waiting = retirement.session_id, retirement.position is None
    found: dict[Blocker, bool] = {
        "session_frozen": retirement.stage != "collected" and await occupants.is_frozen(tx, session_id),
        "session_not_retired": retirement.stage == "hidden",
        "recovery_protected": retirement.protected,
        "grace_period": waiting and retirement.deleted_at > through,
        "reader_active": waiting and await leases.cover(tx, session_id),
        "put_unresolved": waiting and await discards.uploading(tx, session_id),
    }
    return [blocker for blocker, holds in found.items() if holds]
