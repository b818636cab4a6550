"""The server that a command talks to, and the options that name it."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, TypeVar

from typer import Argument, Option

from greenroom_storage.errors import Invalid, NotFound

from .. import local
from . import hints

if TYPE_CHECKING:
    from greenroom_http.wire.public import Session

    from ..client import Client

T = TypeVar("T")

SHORT_ID = 8
SESSION_ID_LENGTH = 36

SessionId = Annotated[str, Argument(metavar="SESSION", help="A Session's id, or the start of it.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@dataclass
class Target:
    data_dir: Annotated[Path | None, Option(help="Use the server that runs on this data folder.")] = None
    config: Annotated[Path | None, Option(help="Use the server that this settings file describes.")] = None

    @functools.cached_property
    def folder(self) -> Path | None:
        """The server's data directory, or None if GREENROOM_URL names the server."""
        if os.environ.get("GREENROOM_URL") and not (self.data_dir or self.config):
            return None
        return local.find_data_dir(self.data_dir, self.config)

    @functools.cached_property
    def client(self) -> "Client":
        from ..client import Client

        return Client(data_dir=self.folder)

    def command(self, *words: str) -> str:
        """A command for the same server, to be run in this shell."""
        return hints.command(*words, data_dir=self.folder if self.data_dir or self.config else None)

    def session_id(self, given: str) -> str:
        if len(given) == SESSION_ID_LENGTH:
            return given
        hint = f"`{self.command('sessions')}` lists them."
        return pick(self.client.sessions(), lambda session: session.id, given, "Session", hint).id

    def session(self, given: str) -> "Session":
        return self.client.session(self.session_id(given))


def targeted(function: Callable[Concatenate[Target, ...], None]) -> Callable[..., None]:
    """A command that has the fields of `Target` as options, in place of `function`'s first parameter."""

    @functools.wraps(function)
    def command(*, data_dir: Path | None, config: Path | None, **arguments: Any) -> None:
        function(Target(data_dir, config), **arguments)

    _, *own = inspect.signature(function).parameters.values()
    parameters = [*own, *inspect.signature(Target).parameters.values()]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def pick(members: Iterable[T], id_of: Callable[[T], str], start: str, noun: str, hint: str) -> T:
    """The one member whose id starts with `start`."""
    found = [member for member in members if start and id_of(member).startswith(start)]
    if not found:
        raise NotFound(f"{noun.lower()}_not_found", f"No {noun} has an id that starts with {start!r}. {hint}")
    if len(found) > 1:
        raise Invalid("ambiguous_id", f"{len(found)} {noun}s start with {start!r}. Give more of the id.")
    return found[0]
