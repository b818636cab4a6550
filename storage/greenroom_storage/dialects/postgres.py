"""PostgreSQL rewrites expressions, differently in each version and again in a dump.

So the running server spells both the declared one and the stored one, through EXPLAIN. That needs no
scratch table and no privilege, and runs nothing.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from ..drivers import Transaction
from ..table import GinIndex, Index, Table
from . import Name, Objects, columns_of, create_index, create_table

# An extension, such as pg_stat_statements, may keep its views in our schema.
_CATALOG = """
WITH ours AS MATERIALIZED (
  SELECT * FROM pg_class c
  WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
    AND relkind NOT IN ('i', 'I') AND NOT EXISTS (
      SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'))
SELECT '', CASE WHEN relkind IN ('v', 'm') THEN 'view' WHEN relkind = 'S' THEN 'sequence' ELSE 'table' END,
  relname::text, concat_ws(' ',
    CASE WHEN relkind <> 'r' THEN 'not a plain table' END,
    CASE WHEN relpersistence <> 'p' THEN 'UNLOGGED' END,
    CASE WHEN relrowsecurity THEN 'ROW LEVEL SECURITY' END,
    (SELECT 'inheritance' FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent) LIMIT 1)), ''
FROM ours c
UNION ALL
SELECT relname, 'column', attname, concat_ws(' ',
    upper(format_type(atttypid, atttypmod)), (SELECT 'COLLATE "' || collname || '"' FROM pg_collation
    WHERE oid = attcollation), CASE WHEN attnotnull THEN 'NOT NULL' END,
    CASE WHEN attidentity <> '' THEN 'IDENTITY' WHEN attgenerated = 's' THEN 'GENERATED'
      WHEN atthasdef THEN 'DEFAULT' END),
  coalesce((SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (c.oid, attnum)), '')
FROM ours c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
UNION ALL
SELECT relname, CASE contype WHEN 'p' THEN 'primary key' WHEN 'c' THEN 'check' ELSE 'constraint' END,
  CASE contype WHEN 'p' THEN '' ELSE conname END,
  CASE WHEN contype <> 'c' THEN replace(pg_get_constraintdef(k.oid), '"', '')
    WHEN convalidated THEN 'CHECK' ELSE 'NOT VALID CHECK' END, coalesce(pg_get_expr(conbin, conrelid), '')
FROM ours c JOIN pg_constraint k ON conrelid = c.oid AND contype <> 'n'
UNION ALL
SELECT relname, 'index', (SELECT relname FROM pg_class WHERE oid = indexrelid), concat_ws(' ',
    CASE WHEN NOT indisvalid THEN 'INVALID' END, CASE WHEN indisunique THEN 'UNIQUE' END,
    CASE WHEN indexprs IS NOT NULL AND indpred IS NOT NULL THEN 'PARTIAL' END,
    replace(replace(split_part(split_part(pg_get_indexdef(indexrelid), ' USING ', 2), ' WHERE ', 1),
      coalesce(pg_get_expr(indexprs, indrelid), ''), 'expression'), '"', '')),
  coalesce(pg_get_expr(indexprs, indrelid), pg_get_expr(indpred, indrelid), '')
FROM ours c JOIN pg_index ON indrelid = c.oid AND NOT indisprimary
UNION ALL
SELECT relname, 'trigger', tgname, '', '' FROM ours c JOIN pg_trigger ON tgrelid = c.oid AND NOT tgisinternal
UNION ALL
SELECT relname, 'rule', rulename, '', '' FROM ours c JOIN pg_rewrite ON ev_class = c.oid
"""
_STORAGE = re.compile(r" WITH \(.*\)$")  # an index's fillfactor is tuning, like a table's


class _Definition(NamedTuple):
    text: str
    expression: str = ""


class Postgres:
    # Loading a dump makes new tables, or makes them in another cluster.
    origin = "SELECT system_identifier || ':' || 'greenroom_store'::regclass::oid FROM pg_control_system()"

    def create(self, table: Table[Any], types: Mapping[type, str]) -> list[str]:
        gins = (
            f"CREATE INDEX {gin.name} ON {table.name} USING gin ({gin.expression}) WITH ({gin.tuning})"
            for gin in table.parts(GinIndex)
        )
        return [
            create_table(table, types),
            *(create_index(table, index) for index in table.parts(Index)),
            *gins,
        ]

    async def compare(
        self, tx: Transaction, tables: list[Table[Any]], types: Mapping[type, str]
    ) -> tuple[Objects, Objects]:
        found = {
            Name(table, kind, name): _Definition(_STORAGE.sub("", text), expression)
            for table, kind, name, text, expression in await tx.fetch(_CATALOG)
        }
        declared: dict[Name, _Definition] = {}
        for table in tables:
            own = dict(_declare(table, types))
            both = [name for name in own if own[name].expression and name in found and found[name].expression]
            if all(own[name] == found.get(name) for name in own if name.kind == "column"):
                await _respell(tx, table.name, both, own, found)
            else:  # ours might not even parse, and the column is named anyway
                own |= {name: own[name]._replace(expression=found[name].expression) for name in both}
            declared |= own
        return _objects(declared), _objects(found)


def _declare(table: Table[Any], types: Mapping[type, str]) -> Iterator[tuple[Name, _Definition]]:
    yield Name("", "table", table.name), _Definition("")
    for name, text in columns_of(table, types).items():
        yield Name(table.name, "column", name), _Definition(text)
    yield Name(table.name, "primary key"), _Definition(f"PRIMARY KEY ({table.key})")
    for check in table.checks:
        yield Name(table.name, "check", check.name), _Definition("CHECK", check.condition)
    for index in table.parts(Index):
        text = f"{'UNIQUE ' * index.unique}btree ({index.columns})"
        yield Name(table.name, "index", index.name), _Definition(text, index.where)
    for gin in table.parts(GinIndex):
        yield Name(table.name, "index", gin.name), _Definition("gin (expression)", gin.expression)


async def _respell(tx: Transaction, table: str, names: list[Name], *sides: dict[Name, _Definition]) -> None:
    if places := [(side, name) for side in sides for name in names]:
        outputs = ", ".join(f"({side[name].expression})" for side, name in places)
        [(plans,)] = await tx.fetch(f"EXPLAIN (VERBOSE, FORMAT JSON) SELECT {outputs} FROM {table}")
        for (side, name), spelled in zip(
            places, msgspec.json.decode(plans)[0]["Plan"]["Output"], strict=True
        ):
            side[name] = side[name]._replace(expression=spelled)


def _objects(definitions: Mapping[Name, _Definition]) -> Objects:
    return {name: " ".join(definition).strip() for name, definition in definitions.items()}
