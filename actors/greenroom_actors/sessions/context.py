"""What the node lends to every Session actor."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from greenroom_storage.committer import Committer
from greenroom_storage.database import Database
from greenroom_storage.records.sessions import Session, Turn

from ..catalog import Catalog
from ..limits import Tally, running_turns
from ..options import Options
from ..outputs.publications import Publications
from ..processes.launcher import Launcher
from .commands import Command
from .feed import Feed

Listener = Callable[[Session, Turn | None], None]
"""Told of each commit that changed a Session's summary, with the Turn if that changed. Must not block."""


class Ask(Protocol):
    async def __call__(self, session_id: str, command: Command, draft: Session | None = None) -> None: ...


class Post:
    """How one Session reaches another: through the registry, which is made after the context."""

    ask: Ask
    feed: Callable[[str], AbstractContextManager[Feed]]


@dataclass(frozen=True)
class Context:
    database: Database
    committer: Committer
    catalog: Catalog
    options: Options
    launcher: Launcher
    publications: Publications
    post: Post = field(default_factory=Post)
    listeners: set[Listener] = field(default_factory=set)

    @cached_property
    def running_turns(self) -> Tally:
        return running_turns(self.options.limits)
