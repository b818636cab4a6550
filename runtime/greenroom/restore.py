"""What is left to do after another tool has put a store back."""

import trio

from greenroom_actors.inventory import Inventory
from greenroom_storage.blobs import Blobs, remove_entry
from greenroom_storage.database import open_database, open_to_read
from greenroom_storage.errors import SetupError
from greenroom_storage.queries import store

from . import local
from .settings import Settings


async def mark_restored(settings: Settings, prune: bool) -> int:
    """With `prune`, returns how many blobs and folders were newer than the database, and so were deleted."""
    if prune and local.read_url(settings.data_dir):
        raise SetupError(
            "data_dir_in_use",
            f"A server is running on {settings.data_dir}, and --prune would delete its Sessions' folders. "
            "Give the restored store a --data-dir of its own.",
        )
    async with open_to_read(settings.database_url):  # a mistyped name must not become a new store
        pass
    async with open_database(settings.database_url) as database:
        await database.write(store.mark_restored)
        blobs = Blobs(settings.blob_location)
        inventory = Inventory(database, blobs, settings.data_dir)
        pruned, more = 0, prune
        while more:
            report = await inventory.strays()
            for stray in report.blockers:
                if stray.table == "blobs":
                    await trio.to_thread.run_sync(blobs.delete, (stray.session_id, stray.key))
                else:
                    await trio.to_thread.run_sync(
                        remove_entry, settings.data_dir / "sessions" / stray.session_id
                    )
            pruned, more = pruned + len(report.blockers), report.unlisted > 0
        return pruned
