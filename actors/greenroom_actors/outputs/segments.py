"""A stream's bytes in the blob store. Every function blocks: call it in a thread."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence

from greenroom_storage.blobs import Blobs
from greenroom_storage.errors import Unavailable
from greenroom_storage.records.outputs import Segment

from .documents import Extent


def _intact(blobs: Blobs, segment: Segment) -> memoryview | None:
    data = blobs.get(segment.blob_key)
    return data if data and (len(data), zlib.crc32(data)) == (segment.size, segment.checksum) else None


def read(blobs: Blobs, segment: Segment) -> memoryview:
    """A whole segment, verified before anyone gets a byte of it."""
    if (data := _intact(blobs, segment)) is None:
        raise Unavailable(
            "artifact_unavailable", "The stored output is missing or damaged. Restore it from a backup."
        )
    return data


def rehash(blobs: Blobs, segments: Sequence[Segment]) -> Extent:
    """The stream as far as it is stored without gap or damage. A failed read proves neither, so it raises."""
    digest, count, size = hashlib.sha256(), 0, 0
    for segment in segments:
        if segment.ordinal != count or (data := _intact(blobs, segment)) is None:
            break
        digest.update(data)
        count, size = count + 1, size + segment.size
    return Extent(count, size, digest.hexdigest())


def spanning(segments: Sequence[Segment], start: int, end: int) -> Iterator[tuple[Segment, slice]]:
    """The segments that hold bytes `start` to `end` (exclusive), each with its part of them."""
    offset = 0
    for segment in segments:
        if offset >= end:
            return
        if offset + segment.size > start:
            yield segment, slice(max(start - offset, 0), min(end - offset, segment.size))
        offset += segment.size
