"""Tokens, as an agent reports them. A Turn's record and its Session's each keep the sums."""

import msgspec

from greenroom_storage.records.sessions import Session, Turn

MAX_TOKENS = 10**12  # in one report, which keeps the sums within a column


class Tokens(msgspec.Struct, frozen=True, rename="camel"):
    """`cached_tokens` are among `input_tokens`, and `reasoning_tokens` among `output_tokens`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    def __post_init__(self) -> None:
        if not all(map(is_count, msgspec.structs.astuple(self))):
            raise ValueError(f"Tokens are counted in whole numbers from 0 to {MAX_TOKENS:,}, not {self}.")

    def added_to(self, record: Session | Turn) -> dict[str, int]:
        return {name: getattr(record, name) + getattr(self, name) for name in self.__struct_fields__}


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= MAX_TOKENS


def tokens_of(record: Session | Turn) -> dict[str, int]:
    return {name: getattr(record, name) for name in Tokens.__struct_fields__}


def duration_of(turn: Turn) -> int:
    """In milliseconds, and 0 until it has ended."""
    return max(0, (turn.completed_at or 0) - turn.created_at)


def ending_data(turn: Turn) -> dict[str, dict[str, int]]:
    """What a terminal event says of usage: nothing, if the agent reported none."""
    tokens = tokens_of(turn)
    if not any(tokens.values()):
        return {}
    return {"usage": msgspec.to_builtins(Tokens(**tokens)) | {"durationMs": duration_of(turn)}}
