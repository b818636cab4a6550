"""Sessions as their views show them. One statement assembles any number of summaries."""

from typing import Any, Literal

import msgspec

from ..drivers import Transaction
from ..records.sessions import Summary
from ..schema.heads import HEADS
from ..schema.sessions import LISTED, SESSIONS, TURNS

ArchiveState = Literal["all", "unarchived", "archived"]

# Up to here a list merges one index range for each audience. Past it, it walks the tenant's.
MAX_RANGES = 32

_HEAD_AT = len(SESSIONS.fields)
_TURN_AT = _HEAD_AT + len(HEADS.fields)
_TYPES = (*SESSIONS.types, *HEADS.types, *TURNS.types, str, str)
_SUMMARIES = f"""
SELECT {SESSIONS.columns_of("s")}, {HEADS.columns_of("h")}, {TURNS.columns_of("t")},
    (SELECT role FROM grants WHERE tenant = s.tenant AND actor = $1 AND workspace_id = s.workspace_id),
    (SELECT role FROM grants WHERE tenant = s.tenant AND actor = s.creator AND workspace_id = s.workspace_id)
FROM {{sessions}} AS s
JOIN heads h ON h.session_id = s.id
LEFT JOIN turns t ON t.session_id = s.id AND t.id = s.latest_turn_id"""
_NEWEST_FIRST = "ORDER BY created_at DESC, id DESC"


class Listing(msgspec.Struct, frozen=True):
    tenant: str
    audiences: list[str] | None  # None: the whole tenant
    archive_state: ArchiveState
    folded_title: str
    before: tuple[int, str]
    limit: int
    only_session: str | None = None


async def _fetch(tx: Transaction, sql: str, *args: Any) -> list[Summary]:
    rows = await tx.fetch_wide(_TYPES, sql, *args)
    nested = [
        {
            "session": row[:_HEAD_AT],
            "head": row[_HEAD_AT:_TURN_AT],
            "turn": row[_TURN_AT:-2] if row[_TURN_AT] else None,
            "granted": row[-2],
            "creator_granted": row[-1],
        }
        for row in rows
    ]
    return msgspec.convert(nested, list[Summary], strict=False)


async def by_ids(tx: Transaction, actor: str, session_ids: list[str]) -> list[Summary]:
    """Summaries, deleted Sessions included, each with what `actor` is granted on its Workspace."""
    sql = _SUMMARIES.format(sessions="sessions") + " WHERE s.id = ANY($2)"
    return await _fetch(tx, sql, actor, session_ids)


async def get(tx: Transaction, actor: str, session_id: str) -> Summary | None:
    return next(iter(await by_ids(tx, actor, [session_id])), None)


async def page(tx: Transaction, actor: str, listing: Listing) -> list[Summary]:
    """The newest summaries that match, with grants as in `by_ids`."""
    args: list[Any] = [actor, listing.tenant, *listing.before, listing.limit]

    def bind(value: object) -> str:
        args.append(value)
        return f"${len(args)}"

    where = f"{LISTED} AND tenant = $2 AND (created_at, id) < ($3, $4)"
    if listing.archive_state != "all":
        where += f" AND status {'=' if listing.archive_state == 'archived' else '<>'} 'archived'"
    if listing.folded_title:
        escaped = listing.folded_title.replace("!", "!!").replace("%", "!%").replace("_", "!_")
        where += f" AND folded_title LIKE {bind(f'%{escaped}%')} ESCAPE '!'"
    if listing.only_session:
        where += f" AND id = {bind(listing.only_session)}"
    if listing.audiences is None:
        ranges = [where]
    elif len(listing.audiences) > MAX_RANGES:
        ranges = [f"{where} AND audience = ANY({bind(listing.audiences)})"]
    else:
        ranges = [f"{where} AND audience = {bind(audience)}" for audience in listing.audiences]
    merged = " UNION ALL ".join(
        f"SELECT * FROM ({SESSIONS.select} WHERE {condition} {_NEWEST_FIRST} LIMIT $5) AS one_range"
        for condition in ranges
    )
    newest = f"(SELECT * FROM ({merged}) AS merged {_NEWEST_FIRST} LIMIT $5)"
    sql = _SUMMARIES.format(sessions=newest) + " ORDER BY s.created_at DESC, s.id DESC"
    return await _fetch(tx, sql, *args)
