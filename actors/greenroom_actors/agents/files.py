"""Files for an agent, within its Workspace. All of it blocks on the disk.

It runs with the server's rights, while commands may be swapping links under it. So a path is resolved
first, and then walked from the Workspace's root one descriptor at a time, following no link.
"""

import math
import os
import re
import secrets
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import islice, product
from pathlib import Path, PurePath
from typing import Any

import msgspec
import re2
import trio

from greenroom_storage.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge
from greenroom_storage.values import clean_text

MAX_FILE = 8 * 2**20
MAX_PATH = 4096
MAX_PATTERN = 1000
MAX_GLOBS = 64
MAX_PROGRAM = 5000  # a search step costs at worst this times `SLICE`
SLICE = 2**18
MAX_LINE = 400
MAX_DEPTH = 64
SEARCH_TIMEOUT = 30.0
UNSEARCHED = {".git", ".hg", ".venv", "node_modules", "__pycache__", ".mypy_cache", ".ruff_cache"}

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # opening a pipe must not wait for its writer


class Match(msgspec.Struct, frozen=True):
    """A line that matches or, in a search without a pattern, a file."""

    path: str
    line: int | None = None
    text: str = ""


class Confinement:
    def __init__(self, root: Path, cwd: Path, hidden: Iterable[Path]) -> None:
        """`hidden` paths are out of reach where they lie in `root`. A scratch directory lies in one."""
        self._root, self._cwd = Path(os.path.realpath(root)), Path(os.path.realpath(cwd))
        real = [Path(os.path.realpath(path)) for path in hidden]
        self._hidden = [path for path in real if path.is_relative_to(self._root)]
        self._hidden_ids = set()  # a hard link or another spelling is the same file
        for path in real:
            with suppress(OSError):
                self._hidden_ids.add(_identity(path.stat()))

    def locate(self, path: str) -> str:
        """Where `path` leads, from the Workspace's root."""
        with _explained(path):
            return str(PurePath(*self._names(path)))

    def read(self, path: str) -> str:
        with _explained(path), ExitStack() as stack:
            *folders, name = self._names(path)
            data = self._read(self._walk(stack, path, folders), name, path)
        try:
            return data.decode()
        except UnicodeDecodeError:
            raise Invalid("file_not_text", f"{path} is not UTF-8 text.") from None

    def write(self, path: str, text: str, replacing: str | None) -> None:
        """The file is replaced whole or not at all. With `replacing`, only if that is what it holds."""
        data = text.encode(errors="replace")
        if len(data) > MAX_FILE:
            raise _too_large(path)
        with _explained(path), ExitStack() as stack:
            *folders, name = self._names(path)
            folder, old, mode = self._walk(stack, path, folders, create=True), b"", None
            with suppress(FileNotFoundError):
                old, mode = self._read(folder, name, path), os.lstat(name, dir_fd=folder).st_mode & 0o777
                if not mode & 0o222:
                    raise Forbidden("file_refused", f"{path} is read-only.")
            if replacing is not None and old != replacing.encode(errors="replace"):
                raise Conflict("file_changed", f"{path} has changed meanwhile. Read it again.")
            _replace(folder, name, data, mode)

    def search(self, pattern: str | None, path: str, glob: str | None, limit: int) -> list[Match]:
        if max(len(pattern or ""), len(glob or "")) > MAX_PATTERN:
            raise Invalid("invalid_pattern", f"A pattern has at most {MAX_PATTERN} characters.")
        regex = _compile(pattern) if pattern else None
        with _explained(path), ExitStack() as stack:
            return list(islice(self._matches(stack, regex, path, _expand(glob or "*")), limit))

    def _matches(self, stack: ExitStack, regex: Any, path: str, globs: list[str]) -> Iterator[Match]:
        deadline, named = time.monotonic() + SEARCH_TIMEOUT, self._root.joinpath(*self._names(path))
        for folder, file in self._files(stack, path):
            _check_time(deadline)
            shown = clean_text(os.path.relpath(file, self._cwd))
            if not any(fnmatchcase(str(file) if glob[0] == "/" else f"/{shown}", glob) for glob in globs):
                continue
            try:
                self._admit(os.lstat(file.name, dir_fd=folder), shown)
                data = self._read(folder, file.name, shown) if regex else b""
            except (OSError, Forbidden, Invalid, TooLarge):
                if file == named:
                    raise
                continue
            if regex is None:
                yield Match(shown)
            elif b"\0" not in data:
                yield from _lines_matching(regex, data, shown, deadline)

    def _files(self, stack: ExitStack, path: str) -> Iterator[tuple[int, Path]]:
        *folders, name = self._names(path)
        parent, top = self._walk(stack, path, folders), self._root.joinpath(*folders)
        if not stat.S_ISDIR(self._admit(os.lstat(name, dir_fd=parent), path).st_mode):
            yield parent, top / name
            return
        for where, below, files, folder in os.fwalk(name, dir_fd=parent):  # it follows no link either
            if _identity(os.fstat(folder)) in self._hidden_ids:
                below.clear()
                continue
            below[:] = sorted(set(below) - UNSEARCHED) if where.count("/") < MAX_DEPTH else []
            yield from ((folder, top / where / file) for file in sorted(files))

    def _names(self, path: str) -> tuple[str, ...]:
        if "\0" in path or len(path) > MAX_PATH:
            raise Invalid("invalid_path", "That is no valid path.")
        real = Path(os.path.realpath(self._cwd / clean_text(path)))
        if not real.is_relative_to(self._root):
            raise Forbidden("file_refused", f"{path} is outside the Workspace.")
        if any(map(real.is_relative_to, self._hidden)):
            raise _private(path)
        return real.relative_to(self._root).parts or (".",)

    def _walk(self, stack: ExitStack, path: str, names: list[str], *, create: bool = False) -> int:
        folder = None
        for name in str(self._root), *names:
            if create and folder is not None:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            folder = os.open(name, _DIRECTORY, dir_fd=folder)
            stack.callback(os.close, folder)
            self._admit(os.fstat(folder), path)
        assert folder is not None
        return folder

    def _read(self, folder: int, name: str, path: str) -> bytes:
        with open(name, "rb", opener=lambda name, _: os.open(name, _FILE, dir_fd=folder)) as file:
            if not stat.S_ISREG(self._admit(os.fstat(file.fileno()), path).st_mode):
                raise Invalid("file_not_text", f"{path} is not a regular file.")
            if len(data := file.read(MAX_FILE + 1)) > MAX_FILE:
                raise _too_large(path)
            return data

    def _admit(self, status: os.stat_result, path: str) -> os.stat_result:
        if _identity(status) in self._hidden_ids:
            raise _private(path)
        return status


def _replace(folder: int, name: str, data: bytes, mode: int | None) -> None:
    draft = f".greenroom-{secrets.token_hex(8)}"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o666, dir_fd=folder)) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        os.fsync(folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def _compile(pattern: str) -> Any:
    """RE2 takes time linear in the text, whatever the pattern, and lets go of the GIL meanwhile."""
    options = re2.Options()
    options.log_errors, options.never_nl, options.never_capture = False, True, True
    try:
        regex = re2.compile(f"(?m){clean_text(pattern)}".encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise Invalid("invalid_pattern", f"The pattern is no RE2 regular expression: {reason}.") from None
    if regex.programsize > MAX_PROGRAM:
        raise Invalid("invalid_pattern", "The pattern is too complex. Use fewer or shorter repeats.")
    return regex


def _lines_matching(regex: Any, data: bytes, path: str, deadline: float) -> Iterator[Match]:
    position, number, counted = 0, 1, 0
    while position < len(data):
        _check_time(deadline)
        stop = min(position + SLICE, len(data))
        if (found := regex.search(data, position, stop)) is None:
            if stop == len(data):
                return
            # Go on from the line that the slice cut, or with some overlap if that line is all of it.
            position = data.rfind(b"\n", position, stop) + 1 or stop - MAX_PATTERN
            continue
        start, end = data.rfind(b"\n", 0, found.start()) + 1, data.find(b"\n", found.start())
        number, counted = number + data.count(b"\n", counted, start), start
        position = (len(data) if end < 0 else end) + 1
        if start < len(data):
            line = data[start : min(position - 1, start + MAX_LINE)]
            yield Match(path, number, line.decode(errors="replace").rstrip("\r"))


def _check_time(deadline: float) -> None:
    trio.from_thread.check_cancelled()
    if time.monotonic() > deadline:
        raise TooLarge("search_too_wide", "The search took too long. Give it a narrower path.")


def _expand(glob: str) -> list[str]:
    """A pattern for each choice of `{a,b}`. `*` spans folders, and a relative glob may start at any."""
    parts = re.split(r"\{([^{}]*,[^{}]*)\}", glob.replace("**/", "*"))
    choices = [part.split(",") if number % 2 else [part] for number, part in enumerate(parts)]
    if math.prod(map(len, choices)) > MAX_GLOBS:
        raise Invalid("invalid_pattern", f"A glob's braces may give at most {MAX_GLOBS} choices.")
    globs = map("".join, product(*choices))
    return [glob if glob.startswith("/") else "*/" + glob.removeprefix("./") for glob in globs]


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _private(path: str) -> Forbidden:
    return Forbidden("file_refused", f"{path} is not open to agents.")


def _too_large(path: str) -> TooLarge:
    return TooLarge("file_too_large", f"{path} is over 8 MiB. Use a command instead.")


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise NotFound("file_not_found", f"{path} does not exist.") from None
    except OSError as error:
        raise Invalid("file_unusable", f"{path}: {error.strerror}.") from None
