"""What a server leaves in its data directory, so that commands on the same machine can find it."""

import fcntl
import itertools
import json
import os
import tempfile
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from greenroom_storage.errors import SetupError
from greenroom_storage.paths import expand_home
from greenroom_storage.values import new_id

_KEY_FILE = "admin.key"
_URL_FILE = "server.url"
_REACH_FILE = "reach.json"
BACKUP_FILE = "backup.txt"
DATABASE_FILE = "greenroom.db"


def default_data_dir() -> Path:
    return platformdirs.user_data_path("greenroom").resolve()


def find_data_dir(data_dir: Path | str | None = None, config: Path | str | None = None) -> Path:
    """The one that `serve` would use. Loading the whole settings would double a command's start-up."""
    if data_dir := data_dir or os.environ.get("GREENROOM_DATA_DIR"):
        return expand_home(data_dir).resolve()
    config = config or os.environ.get("GREENROOM_CONFIG")
    path = expand_home(config or "greenroom.toml")
    if not config and not path.exists():
        return default_data_dir()
    try:
        named = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("data_dir", default_data_dir())
        return (path.parent / expand_home(named)).resolve()
    except (OSError, ValueError, TypeError) as error:
        raise SetupError("invalid_config", f"Cannot read data_dir from {path}: {error}.") from None


def read_key(data_dir: Path) -> str | None:
    try:
        return (data_dir / _KEY_FILE).read_text().strip() or None
    except FileNotFoundError:
        return None


def write_key(data_dir: Path, key: str) -> None:
    with open(data_dir / _KEY_FILE, "w", opener=_private) as file:
        file.write(f"{key}\n")


def forget_key(data_dir: Path) -> None:
    (data_dir / _KEY_FILE).unlink(missing_ok=True)


def write_reach(data_dir: Path, paths: Iterable[Path]) -> None:
    """What agents can read, which a command's own settings may not tell."""
    with tempfile.NamedTemporaryFile("w", dir=data_dir, delete=False) as file:
        json.dump([str(path.resolve()) for path in paths], file)
    os.replace(file.name, data_dir / _REACH_FILE)


def read_reach(data_dir: Path) -> list[Path]:
    file = data_dir / _REACH_FILE
    return [*map(Path, json.loads(file.read_text()))] if file.exists() else []


def mark_backup(data_dir: Path) -> None:
    (data_dir / BACKUP_FILE).write_text(
        "While this file is here, only this folder's database and blobs are used.\n"
    )


def is_backup(data_dir: Path) -> bool:
    return (data_dir / BACKUP_FILE).exists()


@contextmanager
def announce_url(data_dir: Path, url: str) -> Iterator[None]:
    """The file stays locked while we run, which tells it from one that a killed server left."""
    with tempfile.NamedTemporaryFile("w", dir=data_dir, delete=False) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(url, file=file, flush=True)
        os.replace(file.name, data_dir / _URL_FILE)
        yield


@contextmanager
def take_seat(data_dir: Path) -> Iterator[str]:
    """A name that this server keeps across restarts. Holding its file shows that the last run is over."""
    for number in itertools.count():
        with open(data_dir / f"seat.{number}", "a+", opener=_private) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:  # another node shares the data directory
                continue
            if not file.tell():
                print(new_id("seat"), file=file, flush=True)
            file.seek(0)
            yield file.read().strip()
            return


def read_url(data_dir: Path) -> str | None:
    """None unless the server is running: whatever has its port by now must not get the key."""
    try:
        with open(data_dir / _URL_FILE) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # shared: other clients are looking too
            except BlockingIOError:
                return file.read().strip()
    except FileNotFoundError:
        pass
    return None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
