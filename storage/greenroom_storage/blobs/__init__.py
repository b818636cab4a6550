"""Bytes too large for the database, in a folder or an S3 bucket. Every method blocks: call it in a thread.

A store that fails raises `Unavailable`, or `Exhausted` if it is full.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .bucket import Bucket, BucketStore
from .folder import FolderStore, remove_entry, remove_tree

__all__ = ["Blob", "Blobs", "Bucket", "Key", "Location", "remove_entry", "remove_tree"]

Key = tuple[str, str]
"""A Session's id and a file name."""
Location = Path | Bucket


@dataclass(frozen=True)
class Blob:
    key: Key
    size: int
    stored_at: int  # of its latest put or copy, in epoch milliseconds on the store's clock


class Blobs:
    def __init__(self, location: Location, keep_free: int = 0) -> None:
        """`keep_free` bytes of a folder's disk are left for the database, which must record the failure."""
        self.location = location
        self._store = (
            BucketStore(location) if isinstance(location, Bucket) else FolderStore(location, keep_free)
        )

    def put(self, key: Key, data: bytes) -> None:
        """Durable on return. A key that exists may keep its bytes, so keys must name their content."""
        with self._store.trying("store output"):
            self._store.put("/".join(key), data)

    def get(self, key: Key) -> memoryview | None:
        with self._unless_missing("read output"):
            return memoryview(self._store.objects.get("/".join(key)).bytes())
        return None

    def copy(self, source: Key, target: Key, into: "Blobs | None" = None) -> bool:
        """Like `put` with the bytes of `source`, in this store or `into` another. False if it is missing.

        Within one file system or one bucket prefix, the bytes do not pass through this process.
        """
        into = into or self
        with into._store.trying("copy output"):
            if into._store.link(self._store, "/".join(source), "/".join(target)):
                return True
        if (data := self.get(source)) is not None:
            into.put(target, bytes(data))
        return data is not None

    def of_session(self, session_id: str) -> Iterator[Blob]:
        """In no order. Fetched a page at a time, so iterating blocks too."""
        with self._unless_missing("list output"):
            for page in self._store.objects.list(session_id, chunk_size=1000):
                for found in page:
                    if not (name := found["path"].partition("/")[2]).startswith("."):  # or it is a draft
                        stored_at = int(found["last_modified"].timestamp() * 1000)
                        yield Blob((session_id, name), found["size"], stored_at)

    def sessions(self) -> list[str]:
        """The ids of the Sessions that have blobs, sorted. In a folder, of those that once had some, too."""
        with self._unless_missing("list output"):
            names = self._store.objects.list_with_delimiter()["common_prefixes"]
            return sorted(name for name in names if not name.startswith(".") and name != "lost+found")
        return []

    def delete(self, key: Key) -> None:
        with self._unless_missing("delete output"):
            self._store.delete("/".join(key))

    def delete_session(self, session_id: str) -> None:
        with self._store.trying("delete output"):
            self._store.clear(session_id)

    @contextmanager
    def _unless_missing(self, what: str) -> Iterator[None]:
        with self._store.trying(what):
            try:
                yield
            except FileNotFoundError as error:
                if "NoSuchBucket" in str(error):  # that says nothing about the blob
                    raise
