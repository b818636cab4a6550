"""The search index, and what has yet to enter it."""

from . import Record


class Unindexed(Record, frozen=True):
    """A message of a Turn that has ended. The Turn may have no such message."""

    id: str  # new in each projection version, so that a rebuild never touches a row in use
    session_id: str
    item_id: str
    sequence: int  # of the Turn's last event
    settled_at: int


class Passage(Record, frozen=True):
    """A message's text, or a stretch of it if it is long.

    Ids rise with the time of the Turn's end. A message has a range of them to itself, which starts
    at `floor` and is used from the top, so a walk downward meets the newest message's start first.
    """

    id: int
    floor: int
    session_id: str
    item_id: str
    number: int  # within the message, from 0
    turn_id: str
    role: str
    sequence: int  # the Item's first
    created_at: int
    text: str
    terms: str  # digests, between spaces
