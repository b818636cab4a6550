"""Blobs in a folder, local or shared. Writes are our own, because obstore's do not sync to disk."""

import errno
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import LocalStore

from ..drivers import disk_full
from ..errors import Unavailable


class FolderStore:
    def __init__(self, root: Path, keep_free: int) -> None:
        self._root = root
        self._keep_free = keep_free

    @cached_property
    def objects(self) -> LocalStore:
        return LocalStore(self._root.resolve(strict=True))  # FileNotFoundError, until the first put

    @contextmanager
    def trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except (OSError, BaseError) as error:
            quoted = re.search(r"os error (\d+)", str(error))
            number = int(quoted[1]) if quoted else getattr(error, "errno", None) or errno.EIO
            if number in (errno.ENOSPC, errno.EDQUOT):
                raise disk_full() from error
            raise Unavailable("storage_unavailable", f"Cannot {what}: {os.strerror(number)}.") from error

    def put(self, path: str, data: bytes) -> None:
        file = self._root / path
        _make_folder(file.parent)
        if shutil.disk_usage(file.parent).free - len(data) < self._keep_free:
            raise disk_full()
        with tempfile.NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}~") as draft:
            draft.write(data)
            draft.flush()
            os.fsync(draft.fileno())
            _link(Path(draft.name), file)

    def link(self, origin: object, source: str, target: str) -> bool:
        if not isinstance(origin, FolderStore) or not (original := origin._root / source).exists():
            return False
        file = self._root / target
        _make_folder(file.parent)
        try:
            if origin is self:
                os.utime(original)  # a link shares its age, and an old blob with no row yet is an orphan
            _link(original, file)
        except OSError as error:
            if error.errno in (errno.EXDEV, errno.EMLINK, errno.EPERM, errno.ENOENT):
                return False
            raise
        return True

    def delete(self, path: str) -> None:
        file = self._root / path
        if not file.exists() or file.stat().st_nlink > 1:  # a put that was killed may have left its draft
            for draft in file.parent.glob(f".{glob.escape(file.name)}~*"):
                draft.unlink(missing_ok=True)
        self.objects.delete(path)

    def clear(self, prefix: str) -> None:
        remove_tree(self._root / prefix)


def remove_entry(path: Path) -> None:
    remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def remove_tree(root: Path) -> None:
    """Remove a folder if it exists, even one with read-only folders in it, such as Go's module cache."""
    with suppress(FileNotFoundError):
        try:
            shutil.rmtree(root)
        except PermissionError:
            for parent, names, _ in os.walk(root):
                for folder in (Path(parent, name) for name in names):
                    if not folder.is_symlink():
                        folder.chmod(0o700)
            shutil.rmtree(root)


def _link(original: Path, file: Path) -> None:
    try:
        os.link(original, file)
    except FileExistsError:
        os.utime(file)
    _sync_folder(file.parent)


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
