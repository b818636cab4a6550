"""Write-once files, for bytes too large for the database. Every method blocks: call it in a thread."""

import errno
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from .drivers import disk_full
from .errors import Unavailable

Key = tuple[str, str]
"""A Session's id and a file name."""


class Blobs:
    def __init__(self, root: Path, keep_free: int) -> None:
        """`keep_free` bytes of the disk are left for the database, which must still record the failure."""
        self._root = root
        self._keep_free = keep_free

    def put(self, key: Key, data: bytes) -> None:
        """Durable on return. A key that exists keeps its bytes, so keys must name their content."""
        folder = self._root / key[0]
        try:
            _make_folder(folder)
            if shutil.disk_usage(folder).free - len(data) < self._keep_free:
                raise disk_full()
            with tempfile.NamedTemporaryFile(dir=folder, prefix=".") as draft:
                draft.write(data)
                draft.flush()
                os.fsync(draft.fileno())
                with suppress(FileExistsError):
                    os.link(draft.name, folder / key[1])
            _sync_folder(folder)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise disk_full() from error
            raise Unavailable("storage_unavailable", f"Cannot store output: {error.strerror}.") from error

    def get(self, key: Key) -> bytes | None:
        try:
            return self._root.joinpath(*key).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Unavailable("storage_unavailable", f"Cannot read output: {error.strerror}.") from error

    def delete(self, key: Key) -> None:
        self._root.joinpath(*key).unlink(missing_ok=True)

    def delete_session(self, session_id: str) -> None:
        remove_tree(self._root / session_id)


def remove_tree(root: Path) -> None:
    """Remove a folder if it exists, even one with read-only folders in it, such as Go's module cache."""
    try:
        shutil.rmtree(root)
    except FileNotFoundError:
        pass
    except PermissionError:
        for parent, names, _ in os.walk(root):
            for folder in (Path(parent, name) for name in names):
                if not folder.is_symlink():
                    folder.chmod(0o700)
        shutil.rmtree(root)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
