"""What an agent's processes may see."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class ProcessPolicy:
    sandbox: bool | None = None  # None: once a second actor can sign in
    network: bool = False  # for sandboxed commands
    mounts: tuple[Path, ...] = ()
    writable_mounts: tuple[Path, ...] = ()
    pass_env: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Place:
    """A policy applied to one Session. A process started in one Place must not serve another."""

    policy: ProcessPolicy
    root: Path
    cwd: Path
    home: Path
    sandboxed: bool
