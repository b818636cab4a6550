"""`greenroom backup`, and `greenroom mark-restored` for backups that other tools made."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from greenroom_storage.errors import Invalid

from . import hints
from .inventory import BLOCKED
from .output import note, visible, write
from .stores import BlobsUrl, DatabaseUrl, progress_bar
from .target import Target, targeted

if TYPE_CHECKING:
    from ..settings import Settings


@targeted
def backup(
    target: Target,
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    database: DatabaseUrl = None,
    blobs: BlobsUrl = None,
) -> None:
    """Copy an SQLite server's data, running or not. `serve --data-dir` on the copy restores it."""
    import trio

    from ..backup import back_up

    with progress_bar() as show:
        made = trio.run(back_up, _settings(target, database, blobs), folder, show)
    for line in made.skipped:
        note(f"Left out {line}.", "yellow")
    write(f"Backed up to {visible(str(made.path))}.\n")
    check = hints.command("inventory", data_dir=made.path)
    note(f"It holds private data and the administrator's key. To check it: {check}")
    if made.skipped:
        raise Exit(BLOCKED)


@targeted
def mark_restored(target: Target, database: DatabaseUrl = None) -> None:
    """Say that a stopped server's data was put back from a disk snapshot or a physical backup."""
    import trio

    from greenroom_storage.database import open_database, open_to_read
    from greenroom_storage.queries import store

    async def mark(url: str) -> None:
        async with open_to_read(url):  # a mistyped name must not become a new store
            pass
        async with open_database(url) as opened:
            await opened.write(store.mark_restored)

    trio.run(mark, _settings(target, database, None).database_url)
    write("At its next start the store takes a new id, and its unfinished Turns end.\n")


def _settings(target: Target, database: str | None, blobs: str | None) -> "Settings":
    from ..settings import load_settings

    if target.folder is None and not database:
        raise Invalid(
            "not_local",
            "This command works on the server's files. Run it on its machine, with --data-dir or --config.",
        )
    return load_settings(target.config, data_dir=target.data_dir, database=database, blobs=blobs)
