"""Why a program did not start: it is not installed, or not within the sandbox. Blocks on the disk."""

import shutil
from pathlib import Path

from .sandbox import Layout, access_to


def find(program: str, search_path: str | None) -> Path | None:
    found = shutil.which(program, path=search_path)
    return Path(found).absolute() if found else None


def missing_mounts(program: Path, search_path: str | None, layout: Layout) -> list[Path]:
    """The folders to mount so that a sandbox can run `program` and its interpreter."""
    interpreter = _interpreter(program, search_path)
    files = [file for path in (program, interpreter) if path for file in (path, path.resolve())]
    folders = {_installation(file) for file in files if access_to(file, layout) == "hidden"}
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def _interpreter(program: Path, search_path: str | None) -> Path | None:
    with program.open("rb") as file:
        line = file.readline(512).decode(errors="replace")
    words = line.removeprefix("#!").split() if line.startswith("#!") else []
    names = [word for word in words if not word.endswith("/env") and not word.startswith("-")]
    return find(names[0], search_path) if names else None


def _installation(file: Path) -> Path:
    """The folder that holds what `file` is likely to load."""
    if packages := [parent for parent in file.parents if parent.name == "node_modules"]:
        return packages[-1]
    prefix = file.parent.parent
    personal = prefix in (Path.home(), Path.home() / ".local")  # these hold far more than one program
    return prefix if file.parent.name == "bin" and not personal else file.parent
