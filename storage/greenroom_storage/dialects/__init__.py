"""How each database spells the declaration, and how it describes what it holds."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from ..drivers import Transaction
from ..table import Index, Table


class Name(NamedTuple):
    """An object of the schema. `table` is empty for a table, or a view, itself."""

    table: str
    kind: str
    name: str = ""

    def __str__(self) -> str:
        return " of ".join(filter(None, [f"{self.kind} {self.name}".strip(), self.table]))


Objects = dict[Name, str]
"""Each with its definition. Those of one dialect are equal only if the objects are."""


class Dialect(Protocol):
    origin: str
    """A statement whose answer changes if the store was loaded from a dump."""

    def create(self, table: Table[Any], types: Mapping[type, str]) -> list[str]: ...

    async def compare(
        self, tx: Transaction, tables: list[Table[Any]], types: Mapping[type, str]
    ) -> tuple[Objects, Objects]:
        """What `tables` declare, and what the database holds. It only reads."""


def columns_of(table: Table[Any], types: Mapping[type, str]) -> dict[str, str]:
    return {c.name: types[c.type] + ("" if c.nullable else " NOT NULL") for c in table.layout}


def create_table(table: Table[Any], types: Mapping[type, str]) -> str:
    columns = map(" ".join, columns_of(table, types).items())
    checks = (f"CONSTRAINT {check.name} CHECK ({check.condition})" for check in table.checks)
    return f"CREATE TABLE {table.name} ({', '.join([*columns, f'PRIMARY KEY ({table.key})', *checks])})"


def create_index(table: Table[Any], index: Index) -> str:
    where = index.where and f" WHERE {index.where}"
    return f"CREATE {'UNIQUE ' * index.unique}INDEX {index.name} ON {table.name} ({index.columns}){where}"
