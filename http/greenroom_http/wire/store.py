"""The store as a whole: its id and its inventory."""

from msgspec import Struct

STORE_HEADER = "Greenroom-Store"  # names the store that a response's sequences count in


class Blocker(Struct, frozen=True, order=True):
    """Something stored that is damaged or unexplained. `session_id` is empty if it is no Session's."""

    session_id: str
    table: str
    key: str
    code: str
    detail: str


class InventoryProgress(Struct, tag="progress"):
    table: str
    done: int
    total: int


class InventoryReport(Struct, tag="report"):
    """Clean if `blockers` is empty. `unlisted` counts those past the limit, `checked` the rows."""

    store_id: str
    session_id: str | None
    checked: dict[str, int]
    blockers: list[Blocker]
    unlisted: int
