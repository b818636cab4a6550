"""What a server leaves in its data directory, so that commands on the same machine can find it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_KEY_FILE = "admin.key"
_URL_FILE = "server.url"


def read_key(data_dir: Path) -> str | None:
    try:
        return (data_dir / _KEY_FILE).read_text().strip() or None
    except FileNotFoundError:
        return None


def write_key(data_dir: Path, key: str) -> None:
    with open(data_dir / _KEY_FILE, "w", opener=_private) as file:
        file.write(f"{key}\n")


@contextmanager
def announce_url(data_dir: Path, url: str) -> Iterator[None]:
    """The file stays locked while we run, which tells it from one that a killed server left."""
    with open(data_dir / _URL_FILE, "w", opener=_private) as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        file.write(f"{url}\n")
        file.flush()
        yield


def read_url(data_dir: Path) -> str | None:
    """None unless the server is running: whatever has its port by now must not get the key."""
    try:
        with open(data_dir / _URL_FILE) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read().strip() or None
    except FileNotFoundError:
        pass
    return None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
