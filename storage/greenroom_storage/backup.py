"""Copying an SQLite database that a server may be writing. Every function blocks.

The copy is one read transaction, so no writer waits for it. But the WAL cannot be reused meanwhile.
"""

import fcntl
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from .errors import Exhausted, Unavailable
from .queries.store import MARK_RESTORED
from .schema.format import UNFINISHED_BACKUP

STEP_PAGES = 2048
WAL_ALLOWANCE = 2**30  # or the database's size, if that is more


def is_served(database: Path) -> bool:
    with open(f"{database.resolve()}.lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def write_placeholder(target: Path) -> None:
    """A database that no server admits. Without it, one would start afresh on a backup that was cut short."""
    with _explained(), closing(sqlite3.connect(target)) as connection:
        connection.execute(f"CREATE TABLE {UNFINISHED_BACKUP} (unused)")


def copy_database(source: Path, target: Path, keep_free: int, on_step: Callable[[int, int], None]) -> None:
    """Durable on return, and marked as restored. `on_step` gets the pages done and in all, and may raise."""
    source = source.resolve()
    wal = Path(f"{source}-wal")
    target.unlink(missing_ok=True)
    target.touch(mode=0o600)
    with (
        _explained(),
        closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True, isolation_level=None)) as reader,
        closing(sqlite3.connect(target, isolation_level=None)) as writer,
    ):
        writer.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
        reader.execute("BEGIN")  # or each commit would make the copy start over
        [(size,)] = reader.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        if shutil.disk_usage(target.parent).free - size < keep_free:
            raise Exhausted("storage_full", f"{target.parent} has no room for the database's {size:,} bytes.")
        wal_limit = _size(wal) + max(WAL_ALLOWANCE, size)

        def step(_: int, remaining: int, total: int) -> None:
            on_step(total - remaining, total)
            if _size(wal) > wal_limit:
                raise Unavailable(
                    "backup_too_slow",
                    "The server writes faster than the backup can be copied, and its WAL keeps growing. "
                    "Back up to a faster disk, or when it is less busy.",
                )

        reader.backup(writer, pages=STEP_PAGES, progress=step)
        reader.execute("COMMIT")
        # One file, which can be read on a read-only disk. The commit syncs all of it.
        writer.executescript(f"PRAGMA journal_mode = DELETE; PRAGMA synchronous = FULL; {MARK_RESTORED};")


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise Unavailable("backup_failed", f"Cannot copy the database: {error}.") from error
