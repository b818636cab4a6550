"""What a sandboxed process sees of the disk, and the bubblewrap command line for it. Blocks on the disk.

Every path is the same inside as outside. Of the entries in a layout, the nearest above a path decides.
"""

import functools
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from .policy import Place

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/run/systemd/resolve")
# A server that runs as root could otherwise read these in the sandbox.
SYSTEM_SECRETS = (
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh",
    "/etc/ssl/private",
)

Access = Literal["read", "write", "hidden", "proc", "dev"]
Layout = dict[Path, Access]

_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_BASICS: Layout = {Path("/proc"): "proc", Path("/dev"): "dev", Path("/tmp"): "hidden"}


def why_unusable() -> str | None:
    """None if bubblewrap works here."""
    if (program := shutil.which("bwrap")) is None:
        return "bubblewrap is not installed. Install it, for instance with `apt install bubblewrap`"
    try:
        _try_out(program)
    except subprocess.CalledProcessError as error:
        return f"bubblewrap cannot start here ({error.stderr.strip()}). Allow unprivileged user namespaces"
    return None


@functools.cache
def _try_out(program: str) -> None:
    command = [program, *_ISOLATION, *_mounts({Path("/"): "read", **_BASICS}), "true"]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)


def lay_out(place: Place, private: Iterable[Path], workspaces: Iterable[Path]) -> Layout:
    """`private` paths are always hidden. Other Workspaces are too, unless a mount names exactly them.

    The server's own code is never writable.
    """
    readable = [path for path in (*map(Path, SYSTEM), *place.policy.mounts) if path.exists()]
    writable = [path for path in (*place.policy.writable_mounts, place.root, place.home) if path.exists()]
    layout: Layout = {**_BASICS, **dict.fromkeys(readable, "read"), **dict.fromkeys(writable, "write")}
    shown = {path: path.resolve() for path in (*readable, *writable)}
    unless_named = _real([*workspaces, *_not_for_everyone()]).difference(shown.values())
    secrets = unless_named | _real([*private, *map(Path, SYSTEM_SECRETS)])
    for covered in sorted(secrets | own_code()):
        for path, real in shown.items():
            if covered.is_relative_to(real):
                inside = path / covered.relative_to(real)
                if covered in secrets and access_to(inside, layout) != "hidden":
                    layout[inside] = "hidden"
                elif access_to(inside, layout) == "write":
                    layout[inside] = "read"
    # A mount point cannot be renamed. So no process can move a secret out from under its cover,
    # or put a link where the next sandbox expects a mount.
    for parent in {parent for path in layout for parent in path.parents}:
        if access_to(parent, layout) == "write":
            layout[parent] = "write"
    return layout


def own_code() -> set[Path]:
    """The folders that the server imports from. Whoever writes there gets all its rights."""
    # A package lies below a folder of `sys.path`, so it may be a Workspace while that folder is none.
    installed = (sys.prefix + os.sep, sys.base_prefix + os.sep)
    specs = [getattr(module, "__spec__", None) for module in sys.modules.copy().values()]
    packages = [path for spec in specs for path in getattr(spec, "submodule_search_locations", None) or ()]
    folders = [*sys.path, *(path for path in packages if not str(path).startswith(installed))]
    return _real(map(Path, (*installed, *folders)))


@functools.cache
def _not_for_everyone() -> list[Path]:
    """What /etc keeps from other users, but may not keep from the server's."""
    found = []
    for parent, folders, files in os.walk("/etc"):
        for name in [*folders, *files]:
            with suppress(FileNotFoundError):
                if not (path := Path(parent, name)).lstat().st_mode & stat.S_IROTH:
                    found.append(path)
        folders[:] = [name for name in folders if Path(parent, name) not in found]
    return found


def _real(paths: Iterable[Path]) -> set[Path]:
    return {path.resolve() for path in paths if path.exists()}


def access_to(path: Path, layout: Layout) -> Access:
    return next((layout[above] for above in (path, *path.parents) if above in layout), "hidden")


def command_prefix(layout: Layout, cwd: Path, *, network: bool) -> list[str]:
    program = shutil.which("bwrap") or "bwrap"
    return [program, *_ISOLATION, *["--share-net"] * network, *_mounts(layout), "--chdir", str(cwd), "--"]


def _mounts(layout: Layout) -> list[str]:
    arguments = []
    for path, access in sorted(layout.items()):  # parents first
        match access:
            case "read" | "write":
                arguments += ["--bind" if access == "write" else "--ro-bind", str(path), str(path)]
            case "hidden":
                arguments += (
                    ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", "/dev/null", str(path)]
                )
            case "proc" | "dev":
                arguments += [f"--{access}", str(path)]
    return arguments
