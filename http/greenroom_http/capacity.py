"""What the node holds for its clients now, against the limits."""

from greenroom_actors.access.principal import Principal
from greenroom_actors.limits import Limits, Tally
from greenroom_storage.errors import Busy, Unavailable

SMALL = 2**16  # a body or message up to this size is never refused for want of room
ACTORS_SHARE = 4  # one actor may fill a quarter of the buffers, so that its stalled clients leave room


class Capacity:
    def __init__(self, limits: Limits) -> None:
        self.connections = 0
        self.requests = Tally(limits.requests, lambda: _server_busy("requests"))
        self.streams = Tally(
            limits.streams_per_tenant,
            lambda: Busy(
                "too_many_streams",
                f"The tenant has {limits.streams_per_tenant:,} streams open (limits.streams_per_tenant).",
            ),
        )
        self.buffered = Tally(limits.buffered_bytes, lambda: _server_busy("buffered_bytes"))
        self.buffered_by_actor = Tally(
            limits.buffered_bytes // ACTORS_SHARE,
            lambda: Busy(
                "too_many_bytes",
                "You have too many large requests under way (limits.buffered_bytes). Try again shortly.",
            ),
        )


class Buffers:
    """The large bodies, answers and messages of one request or socket. Closing gives back what is left."""

    def __init__(self, capacity: Capacity, principal: Principal | None) -> None:
        self._capacity = capacity
        self._actor = f"{principal.tenant} {principal.actor}" if principal else ""
        self._held = 0
        self._closed = False

    def grow(self, before: int, after: int) -> None:
        """Make room for something that grows from one size to another, or refuse."""
        if (amount := _counted(after) - _counted(before)) and not self._closed:
            self._capacity.buffered_by_actor.check(self._actor, amount, _counted(before))
            self._capacity.buffered.check("", amount, _counted(before))
            self._capacity.buffered.add("", amount)
            self._capacity.buffered_by_actor.add(self._actor, amount)
            self._held += amount

    def release(self, size: int) -> None:
        self._give_back(min(_counted(size), self._held))

    def close(self) -> None:
        self._closed = True
        self._give_back(self._held)

    def _give_back(self, amount: int) -> None:
        if amount:
            self._capacity.buffered.release("", amount)
            self._capacity.buffered_by_actor.release(self._actor, amount)
            self._held -= amount


def _counted(size: int) -> int:
    return size if size > SMALL else 0


def too_many_connections() -> Unavailable:
    return Unavailable(
        "too_many_connections",
        "The server has all the connections that limits.connections and its open files allow. Try again.",
    )


def _server_busy(limit: str) -> Unavailable:
    return Unavailable("server_busy", f"The server is at its capacity (limits.{limit}). Try again shortly.")
