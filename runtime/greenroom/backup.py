"""A backup of an SQLite node: a data directory of its own, made from outside the server, which only reads.

It holds no collector back. If one frees a blob that the copy of the database still names, that copy is
made again; the blobs copied so far are kept, so the next round has only the newest to lose.
"""

import os
import shutil
import stat
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import trio

from greenroom_storage import backup as sqlite
from greenroom_storage.blobs import Blobs, Key, claim, remove_entry
from greenroom_storage.database import Database, open_to_read, sqlite_path
from greenroom_storage.errors import Invalid, Unavailable
from greenroom_storage.queries import audit
from greenroom_storage.queries.audit import lookups
from greenroom_storage.records.outputs import Segment
from greenroom_storage.schema.outputs import SEGMENTS
from greenroom_storage.table import Row
from greenroom_storage.values import digest_of

from . import local
from .settings import Settings

DRAFT = f"{local.DATABASE_FILE}.draft"
ROUNDS = 5
BLOBS_AT_ONCE = 4

OnProgress = Callable[[str, int, int | None], None]
"""What is being copied, how much of it is done, and how much there is, if that is known. On any thread."""


@dataclass
class Backup:
    path: Path
    skipped: list[str] = field(default_factory=list)  # what the original has lost, or we may not read


async def back_up(settings: Settings, folder: Path, on_progress: OnProgress = lambda *_: None) -> Backup:
    """`folder` holds a whole backup on return, and nothing if this raises."""
    folder = Path(await trio.Path(folder).resolve())
    source = _source(settings, folder)
    async with open_to_read(settings.database_url) as live:
        blobs = Blobs(settings.blob_location)
        await claim.verify(live, blobs)
        _claim_folder(folder)
        try:
            sqlite.write_placeholder(folder / local.DATABASE_FILE)
            for _ in range(ROUNDS):
                attempt = _Round(settings, live, blobs, folder, on_progress)
                if await attempt.run(source):
                    await trio.to_thread.run_sync(_finish, settings.data_dir, blobs, folder)
                    return attempt.backup
            raise Unavailable(
                "backup_outrun", "Sessions were collected faster than they could be copied. Try again."
            )
        except BaseException:
            for entry in sorted(folder.iterdir(), key=lambda entry: entry.name == local.DATABASE_FILE):
                remove_entry(entry)
            raise


def _source(settings: Settings, folder: Path) -> Path:
    if (source := sqlite_path(settings.database_url)) is None:
        raise Invalid("backup_unsupported", "Back up PostgreSQL with pg_dump, as docs/backup.md shows.")
    if local.read_url(settings.data_dir) and not (source.is_file() and sqlite.is_served(source)):
        raise Invalid(
            "database_mismatch",
            f"The server on {settings.data_dir} does not use {source}. Give its --database.",
        )
    for own in settings.data_dir, settings.blob_location:
        if isinstance(own, Path) and folder.is_relative_to(own.resolve()):
            raise Invalid("invalid_backup_folder", f"A backup cannot be inside {own}, which it copies.")
    for reachable in local.read_reach(settings.data_dir):
        if folder.is_relative_to(reachable):
            raise Invalid(
                "invalid_backup_folder",
                f"A backup cannot be inside {reachable}, where agents could read it. Choose another.",
            )
    return source


def _claim_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise Invalid(
            "invalid_backup_folder", f"{folder} is not empty. Give each backup a folder of its own."
        )
    folder.chmod(0o700)
    (folder / local.DATABASE_FILE).touch(mode=0o600, exist_ok=False)


class _Round:
    def __init__(
        self, settings: Settings, live: Database, blobs: Blobs, folder: Path, on_progress: OnProgress
    ) -> None:
        self.backup = Backup(folder)
        self._settings = settings
        self._live = live
        self._blobs = blobs
        self._folder = folder
        self._into = Blobs(folder / "blobs", settings.artifacts.keep_free_bytes)
        self._on_progress = on_progress
        self._whole = True

    async def run(self, source: Path) -> bool:
        def on_step(done: int, total: int) -> None:
            trio.from_thread.check_cancelled()
            self._on_progress("database", done, total)

        draft, keep_free = self._folder / DRAFT, self._settings.artifacts.keep_free_bytes
        await trio.to_thread.run_sync(sqlite.copy_database, source, draft, keep_free, on_step)
        async with open_to_read(f"sqlite:///{draft}") as copy:
            await self._drop_collected(copy)
            await self._copy_blobs(copy)
            if self._whole:
                await self._copy_folders(copy)
        return self._whole

    async def _drop_collected(self, copy: Database) -> None:
        """What an earlier round copied, of Sessions that this one no longer has."""
        for session_id in self._into.sessions():
            if not await copy.read(audit.intact, session_id):
                await trio.to_thread.run_sync(self._into.delete_session, session_id)

    async def _copy_blobs(self, copy: Database) -> None:
        after: Row = ()
        more, count = True, 0
        while more:
            rows, more = await copy.snapshot(audit.scan, SEGMENTS, None, after, settled=False)
            segments = SEGMENTS.decode([row.values for row in rows if row.intact])
            copied = await trio.to_thread.run_sync(self._copy_some, segments)
            for segment, done in zip(segments, copied, strict=True):
                if not done:
                    await self._miss(segment.blob_key)
            count += len(copied)
            self._on_progress("tool output", count, None)
            after = rows[-1].key if rows else ()

    def _copy_some(self, segments: list[Segment]) -> list[bool]:
        with ThreadPoolExecutor(BLOBS_AT_ONCE) as threads:  # each waits for the disk, or for S3
            return list(threads.map(self._copy_blob, segments))

    def _copy_blob(self, segment: Segment) -> bool:
        # The bytes, and not a hard link: damage to the original must not reach its backup.
        if self._folder.joinpath("blobs", *segment.blob_key).exists():
            return True
        if (data := self._blobs.get(segment.blob_key)) is None or digest_of(data) != segment.digest:
            return False
        self._into.put(segment.blob_key, bytes(data))
        return True

    async def _miss(self, key: Key) -> None:
        if await self._live.read(lookups.needs_blob, key) and await self._live.read(audit.intact, key[0]):
            self.backup.skipped.append(f"blobs/{'/'.join(key)}: missing or damaged")
        else:
            self._whole = False

    async def _copy_folders(self, copy: Database) -> None:
        """As they are now. No row depends on them, and one that is gone is a deleted Session's."""
        paths = await trio.to_thread.run_sync(sorted, (self._settings.data_dir / "sessions").glob("*"))
        for done, path in enumerate(paths):
            self._on_progress("Sessions' folders", done, len(paths))
            if await copy.read(audit.intact, path.name):
                target = self._folder / "sessions" / path.name
                self.backup.skipped += await trio.to_thread.run_sync(_copy_tree, path, target)


def _copy_tree(root: Path, target: Path) -> list[str]:
    """Returns what could not be read. An agent may be changing the tree, so no link is ever followed."""
    skipped = []

    def skip(path: object, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            skipped.append(f"{path}: {error.strerror}")

    with suppress(FileNotFoundError):
        for parent, folders, files, descriptor in os.fwalk(
            root, onerror=lambda e: skip(root / e.filename, e)
        ):
            into = target / Path(parent).relative_to(root)
            into.mkdir(mode=0o700, parents=True, exist_ok=True)
            links = []
            for name in folders + files:
                trio.from_thread.check_cancelled()
                try:
                    mode = os.stat(name, dir_fd=descriptor, follow_symlinks=False).st_mode
                    if stat.S_ISLNK(mode):
                        links.append((name, os.readlink(name, dir_fd=descriptor)))
                    if not stat.S_ISREG(mode):
                        continue
                    opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
                except OSError as error:
                    skip(Path(parent, name), error)
                else:
                    _copy_file(opened, into / name)
            for name, destination in links:
                (into / name).symlink_to(destination)
            # Were a link to become a folder now, its files would be written through our copy of the link.
            folders[:] = set(folders) - {name for name, _ in links}
    return skipped


def _copy_file(descriptor: int, target: Path) -> None:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        return os.close(descriptor)
    with open(descriptor, "rb") as source, target.open("xb") as copy:
        shutil.copyfileobj(source, copy)
        copy.flush()
        os.fsync(copy.fileno())
    target.chmod(status.st_mode & 0o777)
    return os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _finish(data_dir: Path, blobs: Blobs, folder: Path) -> None:
    claim.copy_marks(blobs, Blobs(folder / "blobs"))
    if key := local.read_key(data_dir):
        local.write_key(folder, key)
    local.mark_backup(folder)
    _sync(folder)
    (folder / DRAFT).replace(folder / local.DATABASE_FILE)
    _sync(folder)


def _sync(root: Path) -> None:
    """Its folders. Each file was synced as it was written."""
    for _, _, _, descriptor in os.fwalk(root):
        os.fsync(descriptor)
