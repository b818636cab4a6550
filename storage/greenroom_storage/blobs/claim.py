"""One blob store for each database, and one database for each blob store.

The first node leaves a mark in its store and records the mark's name in the database. Every later node must
find that mark in its own store. Without this, output would go where other nodes cannot read it, and
collection would delete another database's blobs as orphans.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from ..database import Database
from ..errors import Exhausted, SetupError, Unavailable
from ..queries.blobs import find_claim, settle_claim
from ..values import new_id
from . import Blobs

MARKS = ".greenroom"  # in the place of a Session's id
_NOTE = b"This file ties the blobs beside its folder to one Greenroom database. Copy it with them.\n"


async def claim(database: Database, blobs: Blobs) -> None:
    """Raise `SetupError` unless `blobs` is the database's store. An unused one becomes a new database's."""
    claimed = await database.write(settle_claim, new_id("db"), None)
    if claimed.mark is None:
        mark = await trio.to_thread.run_sync(_leave_mark, blobs, claimed.owner)
        if (await database.write(settle_claim, claimed.owner, mark)).mark != mark:
            with _explained(blobs):
                await trio.to_thread.run_sync(blobs.delete, (MARKS, mark))
    await verify(database, blobs)


async def verify(database: Database, blobs: Blobs) -> None:
    """Raise `SetupError` if the database has claimed a store other than `blobs`. Writes nothing."""
    if (claimed := await database.read(find_claim)) is None or claimed.mark is None:
        return
    with _explained(blobs):
        marks = await trio.to_thread.run_sync(_marks, blobs)
    if claimed.mark not in marks:
        raise SetupError(
            "blobs_mismatch",
            f"{blobs.location} is not this database's blob store: it lacks {MARKS}/{claimed.mark}. "
            "Give every node the same --blobs. To move the store, copy all of it, with that file.",
        )


def copy_marks(blobs: Blobs, into: Blobs) -> None:
    """Let `into` serve a copy of the database. Blocks."""
    for mark in _marks(blobs):
        blobs.copy((MARKS, mark), (MARKS, mark), into)


def _leave_mark(blobs: Blobs, owner: str) -> str:
    mark = f"{owner}.{new_id('mark')}"
    with _explained(blobs):
        # In this order, since a node of the same database may be ahead of us, and storing output by now.
        used, marks = blobs.sessions(), _marks(blobs)
        if _all_of(owner, marks) and (marks or not used):
            Blobs(blobs.location).put((MARKS, mark), _NOTE)  # it may use the space that is kept free
            if _all_of(owner, _marks(blobs)):  # of two databases that race, at least one sees the other
                return mark
            blobs.delete((MARKS, mark))
    raise SetupError(
        "blobs_foreign",
        f"{blobs.location} serves another database, or holds other files. "
        "Give this database an empty folder or bucket prefix of its own, with --blobs.",
    )


def _marks(blobs: Blobs) -> list[str]:
    return [blob.key[1] for blob in blobs.of_session(MARKS)]


def _all_of(owner: str, marks: list[str]) -> bool:
    return all(mark.startswith(f"{owner}.") for mark in marks)


@contextmanager
def _explained(blobs: Blobs) -> Iterator[None]:
    try:
        yield
    except (Unavailable, Exhausted) as error:
        raise SetupError("blobs_unusable", f"The blob store {blobs.location} is unusable. {error}") from None
