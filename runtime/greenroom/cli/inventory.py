"""`greenroom inventory`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from greenroom_storage.records.inventory import InventoryProgress, InventoryReport

from .. import local
from .output import note, one_line, to_json, write
from .stores import BlobsUrl, DatabaseUrl, progress_bar
from .target import AsJson, Target, targeted

if TYPE_CHECKING:
    from ..settings import Settings

BLOCKED = 3  # 1 is for an inventory that could not be taken, and 2 for bad usage


@targeted
def inventory(
    target: Target,
    session: Annotated[
        str | None, Argument(metavar="[SESSION]", help="A Session's id. Without one, everything.")
    ] = None,
    database: DatabaseUrl = None,
    blobs: BlobsUrl = None,
    as_json: AsJson = False,
) -> None:
    """Check all that is stored, changing nothing. Also works while the server is stopped."""
    with progress_bar() as show:

        def on_progress(step: InventoryProgress) -> None:
            show(f"{step.rows:,} rows, now {step.table}", step.done, step.total)

        if database or blobs or (target.folder and local.read_url(target.folder) is None):
            import trio

            from ..settings import load_settings

            if (folder := target.folder) and local.is_backup(folder):
                database = database or f"sqlite:///{folder / local.DATABASE_FILE}"
                blobs = blobs or str(folder / "blobs")
            settings = load_settings(target.config, data_dir=target.data_dir, database=database, blobs=blobs)
            report = trio.run(_read_directly, settings, session, on_progress)
        else:
            report = target.client.inventory(session and target.session_id(session), on_progress=on_progress)
    write(to_json(report, 2)) if as_json else _print(report)
    if report.blockers:
        raise Exit(BLOCKED)


async def _read_directly(
    settings: "Settings", session_id: str | None, on_progress: Callable[[InventoryProgress], None]
) -> InventoryReport:
    from greenroom_actors.inventory import Inventory
    from greenroom_storage.blobs import Blobs
    from greenroom_storage.database import open_to_read

    async with open_to_read(settings.database_url) as database:
        audit = Inventory(database, Blobs(settings.blob_location), settings.data_dir)
        return await audit.check(session_id, on_progress=on_progress)


def _print(report: InventoryReport) -> None:
    for blocker in report.blockers:
        place = " ".join(filter(None, [blocker.session_id, blocker.table, blocker.key]))
        write(one_line(f"{place}: {blocker.detail} [{blocker.code}]") + "\n")
    blobs = report.checked.get("blobs", 0)
    rows = sum(report.checked.values()) - blobs - report.checked.get("folders", 0)
    checked = f"Checked {rows:,} row{'s' * (rows != 1)} and {blobs:,} blob{'s' * (blobs != 1)}"
    if count := len(report.blockers) + report.unlisted:
        unlisted = f", {report.unlisted:,} of them not listed" if report.unlisted else ""
        note(f"{checked}: {count:,} blocker{'s' * (count > 1)}{unlisted}.", "red")
    else:
        write(f"{checked}: clean.\n")
