"""SQLite keeps each statement as it was written, so the texts are compared."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..drivers import Transaction
from ..table import Index, SqliteObject, Table
from . import Name, Objects, create_index, create_table

_CATALOG = "SELECT name, sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'"
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[(),]""")
_CREATE = re.compile(r"CREATE (?:UNIQUE |VIRTUAL )?(\w+)(?: \S+ ON (\w+))?")


class Sqlite:
    origin = "SELECT ''"

    def create(self, table: Table[Any], types: Mapping[type, str]) -> list[str]:
        return list(_statements(table, types).values())

    async def compare(
        self, tx: Transaction, tables: list[Table[Any]], types: Mapping[type, str]
    ) -> tuple[Objects, Objects]:
        declared = {name: sql for table in tables for name, sql in _statements(table, types).items()}
        found = {row[0]: row[1] for row in await tx.fetch(_CATALOG)}
        for part in (part for table in tables for part in table.parts(SqliteObject)):
            for name in (f"{part.name}_{suffix}" for suffix in part.shadows):
                declared[name] = found.get(name, "CREATE TABLE")  # its text is up to SQLite's version
        return _objects(declared), _objects(found)


def _statements(table: Table[Any], types: Mapping[type, str]) -> dict[str, str]:
    return (
        {table.name: create_table(table, types)}
        | {index.name: create_index(table, index) for index in table.parts(Index)}
        | {part.name: part.sql for part in table.parts(SqliteObject)}
    )


def _objects(statements: Mapping[str, str]) -> Objects:
    objects = {}
    for name, sql in statements.items():
        if sql.startswith("CREATE TABLE"):
            *clauses, options = _clauses(sql)
            objects[Name("", "table", name)] = options
            for clause in clauses:
                part = Name(name, *_name_of(clause))
                objects[part] = f"{objects[part]}, {clause}" if part in objects else clause
        else:
            kind, table = match.groups("") if (match := _CREATE.match(sql)) else ("object", "")
            objects[Name(table, kind.lower(), name)] = sql
    return objects


def _clauses(sql: str) -> Iterator[str]:
    """What stands between a table's outer parentheses, cut at the commas, and then what follows them."""
    depth, start = 0, len(sql)
    for token in _TOKEN.finditer(sql):
        if depth == 1 and token[0] in ",)":
            yield sql[start : token.start()].strip()
        if (depth, token[0]) in ((0, "("), (1, ","), (1, ")")):
            start = token.end()
        depth += (token[0] == "(") - (token[0] == ")")
    yield sql[start:].strip()


def _name_of(clause: str) -> tuple[str, str]:
    match clause.split():
        case ["PRIMARY", *_]:
            return "primary key", ""
        case ["CONSTRAINT", name, kind, *_]:
            return "check" if kind == "CHECK" else "constraint", name
        case [first, *_] if first.partition("(")[0].upper() not in ("CHECK", "UNIQUE", "FOREIGN"):
            return "column", first
    return "constraint", clause
