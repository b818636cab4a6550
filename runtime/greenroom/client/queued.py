"""What becomes of queued input, as the stream tells it."""

from greenroom_http.wire.public import Event

from .errors import TurnFailed

QUEUE_UPDATED = "queue.updated"

_DROPPED = {
    "withdrawn": "The input was withdrawn before it started.",
    "refused": "The input did not start, because its sender is no longer allowed to send it.",
    "discarded": "The Session was closed before the input started.",
}


class Waiting:
    """Follows one input, from before it was sent. It may never have to wait."""

    def __init__(self, turn_id: str) -> None:
        self._turn_id = turn_id
        self.in_queue = False
        self.stalled = False  # in a paused queue

    def notice(self, event: Event) -> TurnFailed | None:
        """Why the input will never start, if this event says so."""
        if event.type != QUEUE_UPDATED:
            return None
        change = event.data["change"]
        if event.data.get("turnId") == self._turn_id or (change == "discarded" and self.in_queue):
            self.in_queue, self.stalled = change == "added", False
            if change in _DROPPED:
                return self.dropped(change)
        self.stalled = self.in_queue and event.data["paused"]
        return None

    def dropped(self, change: str) -> TurnFailed:
        return TurnFailed(f"input_{change}", _DROPPED[change], turn_id=self._turn_id)

    def paused(self) -> TurnFailed:
        message = "The queue is paused. The input still waits there, until it is resumed or withdrawn."
        return TurnFailed("queue_paused", message, turn_id=self._turn_id)
