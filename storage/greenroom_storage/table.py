"""Derives a table's DDL, its writes and its row decoding from a record type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import inspect

from .records import Record

R = TypeVar("R", bound=Record)
Row = tuple[Any, ...]

_PYTHON_TYPES: dict[type[inspect.Type], type] = {
    inspect.StrType: str,
    inspect.LiteralType: str,
    inspect.IntType: int,
    inspect.BoolType: bool,
    inspect.BytesType: bytes,
}


@dataclass(frozen=True)
class Index:
    name: str
    columns: str
    where: str = ""
    unique: bool = False


class Table(Generic[R]):
    """Saving a record replaces the row with its key, unless the table is `append_only`.

    `collected` tables lose their rows of a deleted Session once its grace period is over.
    """

    def __init__(
        self,
        name: str,
        record: type[R],
        key: str,
        *indexes: Index,
        append_only: bool = False,
        collected: bool = False,
    ) -> None:
        self.name = name
        self.record = record
        self.key = key
        self.indexes = indexes
        self.collected = collected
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

    def decode(self, rows: Sequence[Row]) -> list[R]:
        # Not strict, because SQLite returns booleans as integers.
        records: list[R] = msgspec.convert(rows, self._list_type, strict=False)
        return records

    def first(self, rows: Sequence[Row]) -> R | None:
        return self.decode(rows[:1])[0] if rows else None

    def delete_some(self, condition: str = "TRUE", returning: str = "1") -> str:
        """A statement that deletes up to `$2` rows of Session `$1`, and returns a row for each."""
        some = f"SELECT {self.key} FROM {self.name} WHERE session_id = $1 AND {condition} LIMIT $2"
        return f"DELETE FROM {self.name} WHERE ({self.key}) IN ({some}) RETURNING {returning}"

    def ddl(self, column_types: Mapping[type, str]) -> list[str]:
        info = inspect.type_info(self.record)
        assert isinstance(info, inspect.StructType)
        columns = ", ".join(_column(field, column_types) for field in info.fields)
        return [f"CREATE TABLE {self.name} ({columns}, PRIMARY KEY ({self.key}))"] + [
            f"CREATE {'UNIQUE ' * index.unique}INDEX {index.name} ON {self.name} ({index.columns})"
            + (f" WHERE {index.where}" if index.where else "")
            for index in self.indexes
        ]


def _column(field: inspect.Field, column_types: Mapping[type, str]) -> str:
    kind, constraint = field.type, " NOT NULL"
    if isinstance(kind, inspect.UnionType):
        (kind,) = (member for member in kind.types if not isinstance(member, inspect.NoneType))
        constraint = ""
    return f"{field.name} {column_types[_PYTHON_TYPES[type(kind)]]}{constraint}"
