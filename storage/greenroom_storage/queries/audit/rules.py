"""What must hold between rows at every commit, so that one statement can tell, whoever is writing.

A rule's condition is true of a broken row `t`. It may use the row's Session `s`, head `h` and retirement `r`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...table import Table

# A fork is a deleted Session without events until all of it is copied.
INTACT = (
    "s.id IS NOT NULL AND COALESCE(r.stage, '') NOT IN ('collecting', 'collected')"
    " AND NOT (s.status = 'deleted' AND COALESCE(h.last_sequence, 1) = 0)"
)
KINDS = {
    "message": ["message-parts"],
    "action": ["action-input"],
    "capture": ["managed-tool-input", "managed-tool-outcome"],
}
"""By owner. A journal's writer chooses its own kinds, and a native snapshot pins those."""


class Rule(NamedTuple):
    code: str
    detail: str
    condition: str
    always: bool = False  # also where the Session is not `INTACT`


def session_column(table: Table[Any]) -> str | None:
    return "id" if table.name == "sessions" else "session_id" if "session_id" in table.fields else None


def rows(table: str, also: str = "", session_id: str = "s.id", **key: str) -> str:
    """`FROM` the rows `o` of one Session, by `key`, which is the start of an index.

    Where most Sessions are short, PostgreSQL would take any index on the Session and read all of a long one.
    Asking for the order of the key's last column, as a range, leaves it one choice.
    """
    conditions = [f"o.{column} = {value}" for column, value in {"session_id": session_id, **key}.items()]
    order = ""
    if key:
        column, value = [*key.items()][-1]
        conditions[-1], order = f"o.{column} BETWEEN {value} AND {value}", f" ORDER BY o.{column}"
    return f"FROM {table} o WHERE {' AND '.join(filter(None, [*conditions, also]))}{order}"


def of(table: str, value: str, also: str = "", **key: str) -> str:
    """A value from one of those. For an EXISTS, PostgreSQL might hash the whole table."""
    return f"(SELECT {value} {rows(table, also, **key)} LIMIT 1)"


def _no(table: str, also: str = "", **key: str) -> str:
    return f"{of(table, '1', also, **key)} IS NULL"


def _last(table: str, column: str) -> str:
    return f"COALESCE((SELECT o.{column} {rows(table)} ORDER BY o.{column} DESC LIMIT 1), 0)"


def _sum(table: str, value: str, also: str = "", **key: str) -> str:
    return f"(SELECT COALESCE(SUM(n), 0) FROM (SELECT {value} AS n {rows(table, also, **key)}) AS summed)"


def _undiscarded(kind: str, name: str) -> str:
    return _no("discards", kind=repr(kind), name=name)


def _refers(column: str, table: str, to: str = "id", when: str = "TRUE") -> Rule:
    return Rule(
        "foreign_reference",
        f"Its {column} names none of this Session's {table}.",
        f"t.{column} IS NOT NULL AND {when} AND {_no(table, **{to: f't.{column}'})}",
    )


def _holds(owner_kind: str, when: str = "TRUE") -> Rule:
    missing = _no("resource_references", _SAME_RESOURCE, owner_kind=repr(owner_kind), owner_key="t.id")
    return Rule(
        "missing_reference",
        "It has no reference to its resource, which may therefore be collected.",
        f"t.resource_id IS NOT NULL AND {when} AND {missing}",
    )


def _owner(kind: str, missing: str) -> Rule:
    return Rule("orphan", f"No {kind} of this Session owns it.", f"t.owner_kind = '{kind}' AND {missing}")


def _same_tenant(column: str) -> Rule:
    tenant = f"(SELECT o.tenant FROM sessions o WHERE o.id = t.{column})"
    return Rule(
        "foreign_reference",
        f"Its {column} names no Session of its tenant.",
        f"t.{column} IS NOT NULL AND COALESCE({tenant}, '') <> t.tenant",
        always=True,
    )


_PROJECTED = "h.covered_sequence > 0"  # or a rebuild is clearing the projection
_SAME_RESOURCE = "o.resource_id = t.resource_id"
_KIND = of("resources", "o.kind", id="t.resource_id")
_REVISION = (
    "CASE WHEN LENGTH(t.owner_key) BETWEEN 1 AND 18 AND LTRIM(t.owner_key, '0123456789') = ''"
    " THEN CAST(t.owner_key AS BIGINT) END"
)
_NO_COMMIT = _no(
    "journal",
    "o.last_sequence = t.committed_sequence"
    " AND COALESCE(o.commit_digest, '') = COALESCE(t.last_commit_digest, '')",
    revision="t.revision",
)
STREAM = {"publication_id": "t.publication_id", "stream": "t.stream"}
_IN_ARTIFACT = "o.ordinal < t.segment_count"
_OPEN = "o.state = 'open'"
_TENANT = "FROM output_usage o WHERE o.tenant = t.tenant AND o.session_id <> ''"

_RULES: dict[str, list[Rule]] = {
    "sessions": [
        Rule("missing_row", "It has no head.", "h.session_id IS NULL", always=True),
        Rule(
            "scope_mismatch",
            "Its audience is neither its Workspace nor its creator.",
            "t.audience <> COALESCE('workspace:' || t.workspace_id, 'actor:' || t.creator)",
            always=True,
        ),
        Rule(
            "state_mismatch",
            "It must have a retirement if it is deleted, and only then.",
            "(t.status = 'deleted') <> (r.session_id IS NOT NULL)",
            always=True,
        ),
        _same_tenant("parent_id"),
        _same_tenant("forked_session_id"),
        _refers("latest_turn_id", "turns"),
        Rule(
            "count_mismatch",
            "Its queue's length or size is not that of its queued inputs.",
            f"t.queue_length <> {_sum('queued_inputs', '1')}"
            f" OR t.queue_size <> {_sum('queued_inputs', 'o.size')}",
        ),
        Rule(
            "missing_row",
            "It has stored output, and is not charged for it.",
            f"NOT {_no('segments')} AND {_no('output_usage', 'o.tenant = t.tenant')}",
        ),
    ],
    "heads": [
        Rule(
            "log_gap",
            "The log does not end where its head says.",
            f"t.last_sequence <> {_last('events', 'last_sequence')}",
        ),
        _refers("active_sequence", "turns", "accepted_sequence"),
    ],
    "events": [
        Rule(
            "log_gap",
            "The events just before this row are missing.",
            f"t.first_sequence > 1 AND {_no('events', last_sequence='t.first_sequence - 1')}",
        )
    ],
    "turns": [
        Rule(
            "state_mismatch",
            "It must be the head's active Turn if it is unfinished, and only then.",
            "(t.completed_at IS NULL) <> (t.accepted_sequence = COALESCE(h.active_sequence, 0))",
        ),
        _refers("action_id", "actions"),
        _refers("checkpoint_id", "resources", when="t.completed_at IS NULL"),
    ],
    "actions": [_refers("resource_id", "resources"), _holds("action")],
    "items": [
        _refers("resource_id", "resources", when=_PROJECTED),
        _holds("message", _PROJECTED),
        Rule(
            "message_mismatch",
            "It reaches past what has been projected.",
            f"{_PROJECTED} AND t.last_sequence > h.covered_sequence",
        ),
    ],
    "chunks": [
        Rule(
            "orphan",
            "No Item is made of it.",
            _no(
                "items",
                "o.parts IS NULL AND o.resource_id IS NULL AND o.last_sequence >= t.last_sequence",
                id="t.item_id",
            ),
        )
    ],
    "resources": [
        Rule(
            "orphan",
            "Nothing refers to it, and it is not waiting to be collected.",
            f"{_no('resource_references', resource_id='t.id')} AND {_undiscarded('resource', 't.id')}",
        )
    ],
    "resource_references": [
        _refers("resource_id", "resources"),
        *(
            Rule(
                "unknown_kind",
                f"Its resource is of a kind that no {owner} owns.",
                f"t.owner_kind = '{owner}' AND {_KIND} NOT IN ({', '.join(map(repr, kinds))})",
            )
            for owner, kinds in KINDS.items()
        ),
        _owner("message", _no("items", _SAME_RESOURCE, id="t.owner_key")),
        _owner("action", _no("actions", _SAME_RESOURCE, id="t.owner_key")),
        _owner("journal", _no("journal", "LENGTH(o.resources) > 2", revision=_REVISION)),
        _owner(
            "native_snapshot",
            f"{_no('snapshots', id='t.owner_key')} AND {_undiscarded('snapshot', 't.owner_key')}",
        ),
        # A call's input is stored with its intent, before it has a publication.
        _owner(
            "capture",
            _no("publications", id="t.owner_key")
            + " AND "
            + _no("journal", operation="'recordToolIntent'", command_id="t.owner_key"),
        ),
    ],
    "journal_heads": [
        Rule(
            "journal_gap",
            "The journal does not end with the commit that its head names.",
            f"t.revision <> {_last('journal', 'revision')} OR (t.revision > 0 AND {_NO_COMMIT})",
        ),
        _refers("checkpoint_id", "resources"),
    ],
    "journal": [
        Rule("orphan", "The journal has no head.", _no("journal_heads")),
        Rule(
            "journal_gap",
            "The revision before it is missing.",
            f"t.revision <> 1 AND {_no('journal', revision='t.revision - 1')}",
        ),
        Rule(
            "journal_chain",
            "It does not follow from the revision before it.",
            of(
                "journal",
                "COALESCE(o.commit_digest, '') <> COALESCE(t.previous_commit_digest, '')"
                " OR o.last_sequence + 1 <> t.first_sequence",
                revision="t.revision - 1",
            ),
        ),
    ],
    "snapshots": [
        Rule(
            "snapshot_mismatch",
            "The journal lacks the commit or the page that it ends with.",
            f"{_NO_COMMIT} OR " + _no("page_digests", "o.digest = t.last_page_digest", revision="t.revision"),
        ),
        Rule(
            "snapshot_mismatch",
            "It does not pin its manifest and as many resources as that says.",
            "t.resource_count + 1 <> "
            + _sum("resource_references", "1", owner_kind="'native_snapshot'", owner_key="t.id"),
        ),
    ],
    "page_digests": [
        _refers("revision", "journal", "revision"),
        Rule(
            "snapshot_mismatch",
            "The page before it is missing.",
            f"t.revision <> 1 AND {_no('page_digests', revision='t.revision - 1')}",
        ),
    ],
    "publications": [
        Rule(
            "length_mismatch",
            "Its segments do not add up to what it has used.",
            f"t.used_bytes <> {_sum('segments', 'o.size', publication_id='t.id')}",
        ),
        Rule(
            "missing_row",
            "It was delivered, and lacks its tool result or an artifact.",
            f"t.delivered AND s.status <> 'deleted' AND ({_no('tool_results', item_id='t.item_id')}"
            f" OR {_sum('artifacts', '1', publication_id='t.id')} <> 2)",
        ),
    ],
    # A fork has its own copy of the artifacts, and no publications behind them.
    "segments": [
        Rule(
            "orphan",
            "It belongs to no publication or artifact.",
            f"{_no('publications', id='t.publication_id')} AND {_no('artifacts', **STREAM)}",
        )
    ],
    "artifacts": [
        _refers("publication_id", "publications", when="s.forked_session_id IS NULL"),
        Rule(
            "length_mismatch",
            "Its segments do not add up to it.",
            f"t.segment_count <> {_sum('segments', '1', _IN_ARTIFACT, **STREAM)}"
            f" OR t.size <> {_sum('segments', 'o.size', _IN_ARTIFACT, **STREAM)}",
        ),
    ],
    "tool_results": [_refers("item_id", "publications", "item_id", when="s.forked_session_id IS NULL")],
    "producer_operations": [_refers("publication_id", "publications")],
    "output_usage": [
        Rule(
            "usage_mismatch",
            "It is not what the Session stores and has reserved.",
            f"t.size <> {_sum('segments', 'o.size')}"
            f" + {_sum('publications', 'o.capture_bytes - o.used_bytes', _OPEN)}"
            f" OR t.captures <> {_sum('publications', '1', _OPEN)}",
        ),
        Rule(
            "usage_mismatch",
            "It is not the sum of the tenant's Sessions.",
            "t.session_id = '' AND"
            f" (SELECT COALESCE(SUM(o.size), 0) <> t.size"
            f" OR COALESCE(SUM(o.captures), 0) <> t.captures {_TENANT})",
            always=True,
        ),
    ],
    "occupants": [
        Rule(
            "owner_mismatch",
            "An exclusive Workspace that is in use must have exactly one holder.",
            "(SELECT COUNT(*) FROM occupants o WHERE o.workspace_id = t.workspace_id AND o.holder) <> 1",
            always=True,
        )
    ],
}

_UNSETTLED: dict[str, list[Rule]] = {
    "heads": [Rule("unsettled", "A Turn is unfinished.", "t.active_sequence IS NOT NULL")],
    "journal_heads": [
        Rule(
            "unsettled",
            "A worker holds the journal.",
            "NOT t.sealed AND t.barred IS NULL AND t.owner_epoch IS NULL AND t.lease_until > {now}",
        )
    ],
    "publications": [Rule("unsettled", "Its result is not delivered yet.", "NOT t.delivered")],
}


def rules_for(table: Table[Any], *, settled: bool) -> list[Rule]:
    own = _RULES.get(table.name, []) + (_UNSETTLED.get(table.name, []) if settled else [])
    return [*_declared(table), *own]


def _declared(table: Table[Any]) -> Iterator[Rule]:
    """Those that follow from a table's columns, and so cover a new table too."""
    if "session_id" not in table.fields:
        return
    yield Rule("orphan", "There is no such Session.", "t.session_id <> '' AND s.id IS NULL", always=True)
    for column in ("tenant", "workspace_id"):
        if column in table.fields:
            differs = f"s.id IS NOT NULL AND t.{column} <> COALESCE(s.{column}, '')"
            yield Rule("scope_mismatch", f"Its {column} is not its Session's.", differs, always=True)
    if table.collected:
        yield Rule("leftover", "Its Session was collected.", "r.stage = 'collected'", always=True)
        if "turn_id" in table.fields and table.name != "queued_inputs":  # whose Turn is still to come
            yield _refers("turn_id", "turns")
