"""What an agent keeps for its later Turns, such as a model's side of the conversation."""

from . import Record


class Memory(Record, frozen=True):
    """Written once, together with a checkpoint."""

    session_id: str
    number: int  # from 1, in each Session
    turn_id: str
    sequence: int  # how far the event log had come
    size: int
    body: bytes  # JSON
