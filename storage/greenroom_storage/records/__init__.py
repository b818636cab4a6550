"""Rows as immutable values. A record's fields are its table's columns; see `schema`."""

import msgspec


class Record(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One row. Immutable, so it can cross to the database thread without a copy."""
