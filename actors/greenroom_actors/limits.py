"""How much one node takes on. Past a limit it refuses at once and by name; it never queues."""

from collections.abc import Callable
from dataclasses import dataclass

from greenroom_storage.errors import Busy, GreenroomError


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 10 * 2**20  # a request's body, or a WebSocket message
    buffered_bytes: int = 256 * 2**20  # all large bodies, answers and messages together
    json_depth: int = 64
    json_values: int = 100_000
    connections: int = 50_000
    requests: int = 20_000
    streams_per_tenant: int = 25_000
    subscriptions_per_socket: int = 10_000
    turns_per_tenant: int = 5000


class Tally:
    """How much of something each holder has now. A holder is a tenant or, by default, the whole node."""

    def __init__(self, limit: int, refusal: Callable[[], GreenroomError]) -> None:
        self._limit = limit
        self._refusal = refusal
        self._held: dict[str, int] = {}

    @property
    def total(self) -> int:
        return sum(self._held.values())

    def check(self, holder: str = "", amount: int = 1, begun: int = 0) -> None:
        """Whoever has nothing but what is `begun` of this is let in, so that nothing is refused for ever."""
        if (held := self._held.get(holder, 0)) > begun and held + amount > self._limit:
            raise self._refusal()

    def add(self, holder: str = "", amount: int = 1) -> None:
        """Count what was promised earlier, even past the limit."""
        self._held[holder] = self._held.get(holder, 0) + amount

    def take(self, holder: str = "") -> None:
        self.check(holder)
        self.add(holder)

    def release(self, holder: str = "", amount: int = 1) -> None:
        if left := self._held.pop(holder, 0) - amount:
            self._held[holder] = left


def running_turns(limits: Limits) -> Tally:
    """Only a Turn that would start at once is checked, a child Session's too.

    One that was queued takes its predecessor's place, and one that resumes had a place before.
    """
    most = limits.turns_per_tenant
    message = f"The tenant has {most:,} Turns running (limits.turns_per_tenant). Wait for one to end."
    return Tally(most, lambda: Busy("too_many_turns", message))
