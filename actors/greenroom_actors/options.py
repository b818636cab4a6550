"""What an operator can tune about the actors. Durations are in seconds."""

from dataclasses import dataclass, field
from pathlib import Path

from greenroom_storage.blobs import Location

from .limits import Limits
from .supervision.supervisor import RestartPolicy


@dataclass(frozen=True)
class Quotas:
    """On stored tool output. `active_captures` is for each tenant."""

    execution_bytes: int = 2 * 2**30
    session_bytes: int = 32 * 2**30
    tenant_bytes: int = 2**40
    active_captures: int = 256


@dataclass(frozen=True)
class Options:
    data_dir: Path
    blobs: Location
    private_paths: tuple[Path, ...] = ()  # hidden from sandboxes, like the data directory
    signed_mode: bool = False  # a signing key lets its holder act as any actor
    shared: bool = False  # other nodes may use the database
    lease: float = 10
    seat: str = ""  # what this node has in common with its own earlier runs, and with no other node
    action_timeout: float = 24 * 3600
    idle_timeout: float = 60
    deletion_grace: float = 24 * 3600
    recheck_interval: float = 5
    replay_floor_interval: float | None = None  # None: floors stay where they are
    command_timeout: float = 600
    quotas: Quotas = field(default_factory=Quotas)
    limits: Limits = field(default_factory=Limits)
    keep_free_bytes: int = 256 * 2**20
    read_revalidation_interval: float = 5
    read_timeout: float = 120
    max_concurrent_reads: int = 4
    restarts: RestartPolicy = field(default_factory=RestartPolicy)

    @property
    def hidden_paths(self) -> tuple[Path, ...]:
        return self.data_dir, *self.private_paths

    def session_dir(self, session_id: str) -> Path:
        """Holds a Session's private files. It is removed when the Session is collected."""
        return self.data_dir / "sessions" / session_id
