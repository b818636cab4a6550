"""Reading everything, a bounded slice of one table at a time, with the verdicts of `rules`."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from ...drivers import Transaction
from ...schema import TABLES
from ...table import Row, Table
from .rules import INTACT, STREAM, Rule, of, rules_for, session_column

MAX_ROWS = 1000
MAX_BYTES = 2 * 2**20

_JOINS = (
    " LEFT JOIN sessions s ON s.id = t.{0} LEFT JOIN heads h ON h.session_id = t.{0}"
    " LEFT JOIN retirements r ON r.session_id = t.{0}"
)
_SCOPE = ["s.tenant", "s.workspace_id"]
_BESIDE = {
    "events": ["h.covered_sequence", "h.projection_version"],
    "publications": _SCOPE,
    "journal": [*_SCOPE, *(of("page_digests", "o.digest", revision=f"t.revision - {n}") for n in (1, 0))],
    "snapshots": _SCOPE,
    "segments": [
        of("artifacts", f"o.{column}", "o.segment_count = t.ordinal + 1", **STREAM)
        for column in ("id", "digest")
    ],
}
"""What the checks of a row's content need of other rows."""


class Scanned(NamedTuple):
    session_id: str
    key: Row
    values: Row
    intact: bool
    broken: list[Rule]
    beside: Row


def tables(*, one_session: bool) -> list[Table[Any]]:
    """For one Session, those in which its rows can be found without reading everyone's."""
    every = sorted(TABLES.values(), key=lambda table: table.name)
    return [table for table in every if not one_session or session_column(table) in table.key.split(", ")]


async def scan(
    tx: Transaction, table: Table[Any], session_id: str | None, after: Row, *, settled: bool
) -> tuple[list[Scanned], bool]:
    """The rows whose keys follow `after`, and whether more do. Run it in a snapshot."""
    key, owner = table.key.split(", "), session_column(table)
    fixed = [] if session_id is None else [owner]
    args = [session_id] * len(fixed) + [v for name, v in zip(key, after, strict=False) if name not in fixed]
    order = ", ".join(f"t.{name}" for name in key if name not in fixed)
    conditions = [f"t.{owner} = $1"] * len(fixed)
    if after:
        conditions.append(f"({order}) > ({', '.join(f'${n + 1}' for n in range(len(fixed), len(args)))})")
    rest = f"WHERE {' AND '.join(conditions) or 'TRUE'}{order and ' ORDER BY '}{order} LIMIT ${len(args) + 1}"

    sized = await tx.fetch(f"SELECT {_weight(table)} FROM {table.name} t {rest}", *args, MAX_ROWS)
    if not sized:
        return [], False
    count = min(len(sized), bisect([*accumulate(size for (size,) in sized)], MAX_BYTES) + 1)

    rules, beside = rules_for(table, settled=settled), _BESIDE.get(table.name, [])
    verdicts = " + ".join(
        f"CASE WHEN {rule.condition} THEN {1 << n} ELSE 0 END" for n, rule in enumerate(rules)
    )
    facts = [f"COALESCE(t.{owner}, '')", INTACT, verdicts] if owner else ["''", "TRUE", "0"]
    columns = ", ".join([*facts, table.columns_of("t"), *beside])
    joins = _JOINS.format(owner) if owner else ""
    rows = await tx.fetch(f"SELECT {columns} FROM {table.name} t{joins} {rest}", *args, count)

    places, end = [3 + table.fields.index(name) for name in key], 3 + len(table.fields)
    scanned = [
        Scanned(
            row[0],
            tuple([row[place] for place in places]),
            row[3:end],
            bool(row[1]),
            _broken(rules, row[2], row[1]) if row[2] else [],
            row[end:],
        )
        for row in rows
    ]
    return scanned, count < len(sized) or count == MAX_ROWS


def _weight(table: Table[Any]) -> str:
    """A row's bytes, with those of its blob. Measuring a column of bytes does not load it."""
    large = [c.name for c in table.layout if c.type is bytes or c.name in ("text", "terms")]
    blob = ["CAST(t.size AS BIGINT) / 8"] if table.name == "segments" else []
    return " + ".join(["0", *(f"COALESCE(LENGTH(t.{name}), 0)" for name in large), *blob])


def _broken(rules: Sequence[Rule], verdicts: int, intact: bool) -> list[Rule]:
    return [rule for n, rule in enumerate(rules) if verdicts >> n & 1 and (intact or rule.always)]


async def standing(tx: Transaction, session_ids: list[str]) -> dict[str, tuple[bool, str | None]]:
    """Of those that exist: whether each is `INTACT`, and its retirement's stage."""
    sql = f"SELECT t.id, {INTACT}, r.stage FROM sessions t{_JOINS.format('id')} WHERE t.id = ANY($1)"
    return {id: (bool(intact), stage) for id, intact, stage in await tx.fetch(sql, session_ids)}


async def intact(tx: Transaction, session_id: str) -> bool:
    return (await standing(tx, [session_id])).get(session_id, (False, None))[0]
