"""The projection: what the event log adds up to. All of it can be rebuilt from the log."""

from typing import Literal

import msgspec

from . import Record

ItemStatus = Literal["in_progress", "completed", "failed", "cancelled"]


class Part(msgspec.Struct, frozen=True, gc=False):
    part_id: str
    type: Literal["input_text", "output_text", "reasoning"]
    text: str
    first_sequence: int
    last_sequence: int


class Item(Record, frozen=True):
    """A message or a tool call.

    A finished message has its Parts in `parts` or, when large, in a resource.
    One that is still growing, or too large for any page, has them in chunks.
    """

    session_id: str
    id: str
    turn_id: str
    type: Literal["message", "tool_call"]
    role: Literal["user", "assistant"]
    status: ItemStatus
    first_sequence: int
    last_sequence: int
    created_at: int
    updated_at: int
    revision: int = 0
    size: int = 0  # about what it takes on a page
    resource_id: str | None = None
    attributes: bytes = b"{}"
    parts: bytes | None = None

    @property
    def chunked(self) -> bool:
        return self.parts is None and self.resource_id is None


class Chunk(Record, frozen=True):
    """Text appended to a Part. Written once, so a message's cost is linear in its length."""

    session_id: str
    item_id: str
    first_sequence: int
    last_sequence: int
    part_sequence: int
    part_type: Literal["output_text", "reasoning"]
    size: int
    text: str


class Milestone(Record, frozen=True):
    """A Turn's latest covered event of one type, as transcripts carry it."""

    session_id: str
    turn_id: str
    type: str
    sequence: int
    created_at: int
    data: bytes
