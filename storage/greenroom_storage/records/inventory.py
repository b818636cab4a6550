"""What an inventory says. None of it is stored."""

from msgspec import Struct


class Blocker(Struct, frozen=True, order=True):
    """Something stored that is damaged or unexplained. `session_id` is empty if it is no Session's."""

    session_id: str
    table: str
    key: str
    code: str
    detail: str


class InventoryProgress(Struct, tag="progress"):
    """`done` of `total` tables are read, and `rows` rows in all."""

    table: str
    done: int
    total: int
    rows: int


class InventoryReport(Struct, tag="report"):
    """Clean if `blockers` is empty. `unlisted` counts those past the limit, `checked` the rows."""

    store_id: str
    session_id: str | None
    checked: dict[str, int]
    blockers: list[Blocker]
    unlisted: int
