"""What a Session actor can be asked to do. Plain values, already authorized and validated."""

import msgspec

from greenroom_storage.records.sessions import ActionKind, Operation

from ..outputs.results import Delivery


class Create(msgspec.Struct, frozen=True, tag=True):
    operation: Operation
    texts: list[str]


class Submit(msgspec.Struct, frozen=True, tag=True):
    operation: Operation
    texts: list[str]
    key_id: str | None = None  # if the input is queued, revoking this key stops it


class Withdraw(msgspec.Struct, frozen=True, tag=True):
    operation: Operation


class ResumeQueue(msgspec.Struct, frozen=True, tag=True):
    operation: Operation


class Cancel(msgspec.Struct, frozen=True, tag=True):
    operation: Operation


class Answer(msgspec.Struct, frozen=True):
    kind: ActionKind
    option_id: str
    input_revision: int
    policy_revision: str


class Respond(msgspec.Struct, frozen=True, tag=True):
    operation: Operation
    answer: Answer


class Rename(msgspec.Struct, frozen=True, tag=True):
    operation: Operation
    title: str


class Transition(msgspec.Struct, frozen=True, tag=True):
    """Close, archive, unarchive or delete: the Operation's type says which."""

    operation: Operation


class Deliver(msgspec.Struct, frozen=True, tag=True):
    """Show an ended publication's result, unless that has been done."""

    delivery: Delivery


class Rebuild(msgspec.Struct, frozen=True, tag=True):
    pass


class Unveil(msgspec.Struct, frozen=True, tag=True):
    """Project the history that a new fork was given, and tell the listeners of it."""


class Freeze(msgspec.Struct, frozen=True, tag=True):
    """Refuse every other command until `Thaw`. For a Session that is no longer active."""


class Thaw(msgspec.Struct, frozen=True, tag=True):
    vacate: bool  # also give up the exclusive Workspace


Command = (
    Create
    | Submit
    | Withdraw
    | ResumeQueue
    | Cancel
    | Respond
    | Rename
    | Transition
    | Deliver
    | Rebuild
    | Unveil
    | Freeze
    | Thaw
)
