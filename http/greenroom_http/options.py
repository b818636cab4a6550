"""What an operator can tune about the HTTP surfaces."""

from dataclasses import dataclass, field

from greenroom_actors.limits import Limits


@dataclass(frozen=True)
class HttpOptions:
    public_url: str | None = None
    allowed_origins: frozenset[str] = frozenset()
    signing_key: str | None = None
    worker_key: str | None = None  # turns the internal routes on
    heartbeat_interval: float = 15
    limits: Limits = field(default_factory=Limits)
