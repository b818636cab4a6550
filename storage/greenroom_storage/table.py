"""Derives a table's columns, its writes and its row decoding from a record type."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import inspect

from .records import Record

R = TypeVar("R", bound=Record)
P = TypeVar("P")
Row = tuple[Any, ...]

_PYTHON_TYPES: dict[type[inspect.Type], type] = {
    inspect.StrType: str,
    inspect.LiteralType: str,
    inspect.IntType: int,
    inspect.BoolType: bool,
    inspect.BytesType: bytes,
}


class Column(NamedTuple):
    name: str
    type: type
    nullable: bool
    choices: tuple[str, ...]  # of a Literal


@dataclass(frozen=True)
class Index:
    """On plain columns, each with an optional DESC."""

    name: str
    columns: str
    where: str = ""
    unique: bool = False


@dataclass(frozen=True)
class Check:
    name: str
    condition: str


@dataclass(frozen=True)
class GinIndex:
    """PostgreSQL's alone, on one expression."""

    name: str
    expression: str
    tuning: str


@dataclass(frozen=True)
class SqliteObject:
    """A virtual table, with the suffixes of its shadow tables, or a trigger. It is made after its table."""

    name: str
    sql: str
    shadows: tuple[str, ...] = ()


class Table(Generic[R]):
    """Saving a record replaces the row with its key, unless the table is `append_only`.

    `collected` tables lose their rows of a deleted Session once its grace period is over.
    `transient` tables speak of running processes, so a restored store empties them.
    """

    def __init__(
        self,
        name: str,
        record: type[R],
        key: str,
        *parts: Index | Check | GinIndex | SqliteObject,
        append_only: bool = False,
        collected: bool = False,
        transient: bool = False,
    ) -> None:
        self.name = name
        self.record = record
        self.key = key
        self.collected = collected
        self.transient = transient
        self._parts = parts
        self.fields = record.__struct_fields__
        self.columns = ", ".join(self.fields)
        self.select = f"SELECT {self.columns} FROM {name}"
        values = ", ".join(f"${number}" for number in range(1, len(self.fields) + 1))
        self.insert = f"INSERT INTO {name} ({self.columns}) VALUES ({values})"
        changes = ", ".join(f"{f} = excluded.{f}" for f in self.fields if f not in key.split(", "))
        on_conflict = f"DO UPDATE SET {changes}" if changes else "DO NOTHING"
        self.save = self.insert if append_only else f"{self.insert} ON CONFLICT ({key}) {on_conflict}"
        self._list_type: Any = list[record]  # type: ignore[valid-type]

    def columns_of(self, alias: str) -> str:
        return ", ".join(f"{alias}.{field}" for field in self.fields)

    def decode(self, rows: Sequence[Sequence[Any]]) -> list[R]:
        # Not strict, because SQLite returns booleans as integers.
        records: list[R] = msgspec.convert(rows, self._list_type, strict=False)
        return records

    def first(self, rows: Sequence[Row]) -> R | None:
        return self.decode(rows[:1])[0] if rows else None

    def delete_some(self, condition: str = "TRUE", returning: str = "1") -> str:
        """A statement that deletes up to `$2` rows of Session `$1`, and returns a row for each."""
        some = f"SELECT {self.key} FROM {self.name} WHERE session_id = $1 AND {condition} LIMIT $2"
        return f"DELETE FROM {self.name} WHERE ({self.key}) IN ({some}) RETURNING {returning}"

    def parts(self, kind: type[P]) -> list[P]:
        return [part for part in self._parts if isinstance(part, kind)]

    @cached_property
    def layout(self) -> list[Column]:
        info = inspect.type_info(self.record)
        assert isinstance(info, inspect.StructType)
        return [_column(field) for field in info.fields]

    @cached_property
    def types(self) -> tuple[type, ...]:
        return tuple(column.type for column in self.layout)

    @property
    def checks(self) -> list[Check]:
        """Those declared, and one for each Literal field."""
        return [
            Check(f"{self.name}_{name}_known", f"{name} IN ({', '.join(map(repr, choices))})")
            for name, _, _, choices in self.layout
            if choices
        ] + self.parts(Check)


def _column(field: inspect.Field) -> Column:
    kind = field.type
    if isinstance(kind, inspect.UnionType):
        (kind,) = (member for member in kind.types if not isinstance(member, inspect.NoneType))
    choices = sorted(map(str, kind.values)) if isinstance(kind, inspect.LiteralType) else []
    return Column(field.name, _PYTHON_TYPES[type(kind)], kind is not field.type, tuple(choices))
