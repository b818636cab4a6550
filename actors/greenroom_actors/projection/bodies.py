"""A message's Parts, and what they weigh on a page."""

from collections.abc import Iterable
from itertools import groupby

import msgspec

from greenroom_storage.records.items import Chunk, Part

from .ids import part_id

PAGE_BUDGET = 8 * 2**20
INLINE_LIMIT = 64 * 2**10  # a larger body is a resource, so that Item rows stay small
PART_OVERHEAD = 160  # a Part's JSON, less its text

decode_parts = msgspec.json.Decoder(list[Part]).decode


def text_size(text: str) -> int:
    """Bytes as JSON. It adds up over pieces, so it does not depend on how text was sliced."""
    return len(msgspec.json.encode(text)) - 2


def input_size(texts: Iterable[str]) -> int:
    return sum(PART_OVERHEAD + text_size(text) for text in texts)


def join_chunks(turn_id: str, chunks: Iterable[Chunk]) -> list[Part]:
    parts = []
    for first, group in groupby(chunks, key=lambda chunk: chunk.part_sequence):
        pieces = list(group)
        last = pieces[-1]
        text = "".join(piece.text for piece in pieces)
        parts.append(
            Part(part_id(turn_id, last.part_type, first), last.part_type, text, first, last.last_sequence)
        )
    return parts
