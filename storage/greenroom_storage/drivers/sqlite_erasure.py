"""Takes the last traces of deleted rows out of a SQLite database's files.

`secure_delete` zeroes a row where it lies, and truncating the WAL drops its old pages. But when
SQLite rebalances a tree, it leaves copies of moved rows in the unused middle of a page, where no
statement reaches them. VACUUM would, by stopping all writes while it rewrites the whole file.

So a sweep zeroes that gap in the file itself, a slice at a time. Each slice holds the write lock
over an empty WAL, when the file is the whole database. No byte that has a meaning changes, so
readers are not disturbed and a crash in the middle is harmless, on a disk that keeps the bytes
beside a write, as SQLite itself assumes. A page that looks wrong is left alone. The layout is that of
https://www.sqlite.org/fileformat2.html.
"""

import os
import sqlite3
import struct
from collections.abc import Iterable
from pathlib import Path

CHECKPOINT_PAGES = 4000  # outside a sweep. Each live Session's page is written again by every commit
SLICE_PAGES = 2048
READER_WAIT_MS = 50  # writes wait meanwhile

_WAL_HEADER, _FRAME_HEADER = 32, 24
_LOCK_BYTE = 2**30
_RESERVED_AT = 20  # in the header: the bytes that end each page unused. Some builds of SQLite keep a few
_TREE_PAGES = (1, 5)  # as the pointer map, which auto-vacuum keeps, names them
_HEADER_SIZES = {2: 12, 5: 12, 10: 8, 13: 8}  # by a tree page's first byte


class Sweep:
    """Its methods block, and belong on the writing connection's thread."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._wal = Path(f"{path}-wal")
        self._descriptor = descriptor
        self._rewritten: set[int] = set()
        self.next_page = 2  # the first holds only the schema
        self.done = False

    def advance(self, connection: sqlite3.Connection) -> bool:
        """Do one slice. False if a reader kept the WAL from being emptied."""
        if _pragma(connection, "auto_vacuum") == 0:  # a file made elsewhere, without a pointer map
            connection.executescript("PRAGMA auto_vacuum = FULL; VACUUM;")
        size = _pragma(connection, "page_size")
        # SQLite renumbers pages, so one that we have passed can get another's gap. The WAL names
        # all that were written, as long as nobody else checkpoints it.
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        self._rewritten.update(page for page in self._pages_in_wal(size) if 1 < page < self.next_page)
        _empty_wal(connection)
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            if self._wal.stat().st_size:
                return False
            end = _pragma(connection, "page_count") + 1
            stop = min(self.next_page + SLICE_PAGES, end)
            rewritten = sorted(page for page in self._rewritten if page < end)
            if self._zero_gaps([*rewritten, *range(self.next_page, stop)], size):
                os.fsync(self._descriptor)
        connection.execute("PRAGMA shrink_memory")  # or a cached page would bring its gap back
        self._rewritten.clear()
        self.next_page, self.done = stop, stop == end
        return True

    def close(self, connection: sqlite3.Connection) -> None:
        connection.execute(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")

    def _pages_in_wal(self, size: int) -> list[int]:
        with self._wal.open("rb", buffering=0) as wal:
            starts = range(_WAL_HEADER, os.fstat(wal.fileno()).st_size, _FRAME_HEADER + size)
            return [int.from_bytes(os.pread(wal.fileno(), 4, start)) for start in starts]

    def _zero_gaps(self, pages: Iterable[int], size: int) -> bool:
        """Whether any held something."""
        usable = size - os.pread(self._descriptor, 1, _RESERVED_AT)[0]
        # Each read gives up the GIL, so a pointer map is read at once with the pages that it describes.
        group = usable // 5 + 1
        start, data, changed = 0, b"", False
        for page in pages:
            if start != (first := page - (page - 2) % group):
                start, data = first, os.pread(self._descriptor, group * size, (first - 1) * size)
            pointer_map = start + ((start - 1) * size == _LOCK_BYTE)
            if page <= pointer_map:
                continue
            if data[(pointer_map - start) * size + 5 * (page - pointer_map - 1)] not in _TREE_PAGES:
                continue
            at = (page - start) * size
            kind, freeblock, cells, content = struct.unpack_from(">BHHH", data, at)
            if kind not in _HEADER_SIZES:
                raise _damaged(page)
            low, high = _HEADER_SIZES[kind] + 2 * cells, content or 2**16
            if not low <= high <= usable:
                raise _damaged(page)
            if data.count(0, at + low, at + high) < high - low:
                pointers = struct.unpack_from(f">{cells}H", data, at + _HEADER_SIZES[kind])
                if min((*pointers, freeblock or high)) < high:
                    raise _damaged(page)
                os.pwrite(self._descriptor, bytes(high - low), (page - 1) * size + low)
                changed = True
        return changed


def _damaged(page: int) -> sqlite3.DatabaseError:
    return sqlite3.DatabaseError(f"page {page} is not a sound tree page")


def _empty_wal(connection: sqlite3.Connection) -> None:
    usual = _pragma(connection, "busy_timeout")
    connection.execute(f"PRAGMA busy_timeout = {READER_WAIT_MS}")
    try:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    finally:
        connection.execute(f"PRAGMA busy_timeout = {usual}")


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchall()[0][0])
