"""`greenroom backup`, and `greenroom mark-restored` for backups that other tools made."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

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
def mark_restored(
    target: Target,
    database: DatabaseUrl = None,
    blobs: BlobsUrl = None,
    prune: Annotated[
        bool,
        Option(
            "--prune",
            help="Delete the blobs and Session folders that are newer than the database. "
            "Never use it on blobs that the original still serves.",
        ),
    ] = False,
) -> None:
    """Say that a stopped server's data was put back from another tool's backup."""
    import trio

    from .. import restore

    settings = _settings(target, database, blobs)
    unnamed = not target.data_dir or (settings.database and not database) or (settings.blobs and not blobs)
    if prune and (target.data_dir or database or blobs) and unnamed:
        raise Invalid(
            "store_incomplete",
            "With one of --data-dir, --database and --blobs, --prune needs the others too: "
            "those of the settings may be another server's.",
        )
    pruned = trio.run(restore.mark_restored, settings, prune)
    if prune:
        write(f"Deleted {pruned:,} blobs and folders that the database does not know.\n")
    write("At its next start the store takes a new id, and its unfinished Turns end.\n")


def _settings(target: Target, database: str | None, blobs: str | None) -> "Settings":
    from ..settings import load_settings

    if target.folder is None and not database:
        raise Invalid(
            "not_local",
            "This command works on the server's files. Run it on its machine, with --data-dir or --config.",
        )
    return load_settings(target.config, data_dir=target.data_dir, database=database, blobs=blobs)
