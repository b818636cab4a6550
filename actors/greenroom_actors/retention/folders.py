"""A Session's scratch folder and private home, which are on whichever nodes ran its Turns."""

import os
from contextlib import suppress

import trio

from greenroom_storage.blobs import remove_tree
from greenroom_storage.database import Database
from greenroom_storage.errors import Unavailable
from greenroom_storage.queries import retirements

from ..diagnostics import logger
from ..options import Options

PER_READ = 256


async def remove(options: Options, session_id: str) -> None:
    folder = options.session_dir(session_id)
    try:
        await trio.to_thread.run_sync(remove_tree, folder, abandon_on_cancel=True)
    except OSError as error:  # a command can leave files that are not ours to remove
        raise Unavailable("storage_unavailable", f"Cannot remove {folder}: {error.strerror}.") from error


class Follower:
    """Removes this node's folders of the Sessions that other nodes collect.

    It looks through its folders once, for what was collected while it was away. From then on it
    reads only the collections begun since.
    """

    def __init__(self, database: Database, options: Options) -> None:
        self._database = database
        self._options = options
        self._position: int | None = None
        self._due: set[str] = set()

    async def catch_up(self) -> None:
        if self._position is None:
            position = await self._database.read(retirements.last_position)
            present = await trio.to_thread.run_sync(self._list)
            for start in range(0, len(present), PER_READ):
                some = present[start : start + PER_READ]
                self._due.update(await self._database.read(retirements.begun_among, some))
            self._position = position
        while begun := await self._database.read(retirements.begun_after, self._position, PER_READ):
            self._due.update(begun.values())
            self._position = max(begun)
        for session_id in list(self._due):
            try:
                await remove(self._options, session_id)
                self._due.remove(session_id)
            except Unavailable as error:
                logger.warning("files left behind", session=session_id, reason=error.message)

    def _list(self) -> list[str]:
        with suppress(OSError):
            return [name for name in os.listdir(self._options.session_dir("")) if name.isascii()]
        return []
