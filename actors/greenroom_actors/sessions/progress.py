"""How far a Turn has come: its last checkpoint, and names for its steps that a second entry gives again.

A step is a command, a question or a child. The journal keeps its outcome under its name, so an agent
that is entered again gets that outcome instead of a second try.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict, Invalid, TooLarge
from greenroom_storage.queries import memories
from greenroom_storage.records.resources import owned_resource
from greenroom_storage.values import clean_json, digest_of, new_id

from ..journal import commits, owner
from ..journal.documents import Ref
from .state import SessionState
from .tool_calls import to_json

MAX_STATE = 64 * 2**10
MAX_REMEMBERED = 16 * 2**20


class Checkpoint(msgspec.Struct, frozen=True, rename="camel"):
    turn_id: str
    covered_sequence: int  # text past it is withdrawn when the Turn resumes
    state: Any = None
    # The unnamed steps that are behind the agent: those since the last checkpoint, and where the rest are.
    passed: list[str] = []
    earlier_id: str | None = None


def stable_id(prefix: str, *parts: Any) -> str:
    """Like `new_id`, but the same for the same `parts`."""
    return f"{prefix}_{digest_of(msgspec.json.encode(to_json(parts)))[:32]}"


class Progress:
    def __init__(self, state: SessionState, turn_id: str, *, resumable: bool) -> None:
        self._state = state
        self._turn_id = turn_id
        self.resumable = resumable
        self.leaving = False  # the agent is being cancelled, but its Turn is the next owner's to finish
        self.saved: Any = None  # what the agent gave its last checkpoint
        self._occurrences = Counter[str]()
        self._behind: set[str] = set()  # passed before the Turn was resumed
        self._passed: list[str] = []
        self._earlier_id: str | None = None
        self._under_way: set[str] = set()

    async def restore(self, checkpoint_id: str) -> Checkpoint:
        last = checkpoint = await self._load(checkpoint_id)
        self.saved, self._earlier_id = last.state, checkpoint_id if last.passed else last.earlier_id
        self._behind.update(last.passed)
        while checkpoint.earlier_id:
            checkpoint = await self._load(checkpoint.earlier_id)
            self._behind.update(checkpoint.passed)
        return last

    async def _load(self, checkpoint_id: str) -> Checkpoint:
        body = await self._state.context.database.read(owner.resource, self._state.session.id, checkpoint_id)
        return msgspec.json.decode(body, type=Checkpoint)

    @contextmanager
    def step(self, name: str | None, *content: Any) -> Iterator[str]:
        """The step's id: `name`, or else one that follows from what the step is and how many like it were."""
        if name is not None or not self.resumable:
            step_id = name or new_id("call")
        else:
            step_id = self._next_id(stable_id("step", self._turn_id, content))
        if step_id in self._under_way:
            raise Conflict("call_under_way", "A call with this id is under way. Give each its own id.")
        self._under_way.add(step_id)
        try:
            yield step_id
        finally:
            self._under_way.remove(step_id)
            if name is None and self.resumable and not self.leaving:
                self._passed.append(step_id)

    def _next_id(self, likeness: str) -> str:
        while True:
            self._occurrences[likeness] += 1
            if (step_id := stable_id("call", likeness, self._occurrences[likeness])) not in self._behind:
                return step_id

    def save(self, hold: owner.Hold, value: Any, remember: Sequence[Any]) -> None:
        """Queue a checkpoint and what it remembers, as one unit."""
        state, log, turn_id = self._state, self._state.log, self._turn_id
        encoded, bodies = _encode(value), [_encode(memory) for memory in remember]
        if len(encoded) > MAX_STATE or sum(map(len, bodies)) > MAX_REMEMBERED:
            raise TooLarge(
                "checkpoint_too_large", "A checkpoint holds 64 KiB of state, and remembers at most 16 MiB."
            )
        sequence, command_id = log.last_sequence, new_id("checkpoint")
        body = msgspec.json.encode(
            Checkpoint(turn_id, sequence, msgspec.Raw(encoded), self._passed, self._earlier_id)
        )
        resource, _ = owned_resource(state.session.id, commits.CHECKPOINT, body, "journal", command_id)
        ref = Ref.to(resource)

        async def write(tx: Transaction) -> None:
            events = [("checkpoint.saved", {"turnId": turn_id, "checkpointRef": ref})]
            await owner.append(
                tx,
                hold.writer,
                "saveCheckpoint",
                command_id,
                events,
                [ref],
                latest_checkpoint_resource_id=resource.id,
            )
            if bodies:
                await memories.append(tx, resource.session_id, turn_id, sequence, bodies)

        log.end_part()
        log.save(resource)  # the journal's commit adds the reference
        log.run_step(write)
        state.change_turn(checkpoint_id=resource.id)
        self.saved = msgspec.json.decode(encoded)
        if self._passed:
            self._passed, self._earlier_id = [], resource.id


def _encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(clean_json(msgspec.to_builtins(value)))
    except TypeError as error:
        raise Invalid("invalid_checkpoint", f"A checkpoint holds only what JSON can: {error}.") from None
