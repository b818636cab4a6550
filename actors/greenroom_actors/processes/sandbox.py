"""The bubblewrap command line that confines a process to its Place. Touches the disk."""

import functools
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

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

_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_BASICS = ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")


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
    command = [program, *_ISOLATION, "--ro-bind", "/", "/", *_BASICS, "true"]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)


def command_prefix(place: Place, hidden: Iterable[Path], *, network: bool) -> list[str]:
    """`hidden` paths are covered wherever they lie within something that is shown."""
    readable = [*map(Path, SYSTEM), *place.policy.mounts]
    writable = [*place.policy.writable_mounts, place.root, place.home]
    binds = dict.fromkeys(readable, "--ro-bind") | dict.fromkeys(writable, "--bind")
    mounts = {path: [bind, str(path), str(path)] for path, bind in binds.items() if path.exists()}
    shown = {path: path.resolve() for path in mounts}
    for secret in (path.resolve() for path in (*hidden, *map(Path, SYSTEM_SECRETS)) if path.exists()):
        for path, real in shown.items():
            if not secret.is_relative_to(real) or secret == real:
                continue
            inside = path / secret.relative_to(real)
            mounts[inside] = (
                ["--tmpfs", str(inside)] if secret.is_dir() else ["--ro-bind", "/dev/null", str(inside)]
            )
            # A mount point cannot be renamed, so no process can move a secret out from under its cover.
            for parent in inside.parents:
                if binds[path] == "--bind" and path in parent.parents:
                    mounts.setdefault(parent, ["--bind", str(parent), str(parent)])
    covers = [path for path, mount in mounts.items() if mount[0] == "--tmpfs"]
    arguments = [
        shutil.which("bwrap") or "bwrap",
        *_ISOLATION,
        *(["--share-net"] if network else []),
        *_BASICS,
    ]
    for path in sorted(mounts):  # parents first
        if path in shown or not any(cover in path.parents for cover in covers) or mounts[path][0] != "--bind":
            arguments += mounts[path]
    return [*arguments, "--chdir", str(place.cwd), "--"]
