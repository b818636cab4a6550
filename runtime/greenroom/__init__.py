"""Greenroom: a self-hosted session server for AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from greenroom_actors.agents.api import ChildResult as ChildResult
    from greenroom_actors.agents.api import CommandResult as CommandResult
    from greenroom_actors.agents.api import Match as Match
    from greenroom_actors.agents.api import Turn as Turn
    from greenroom_actors.sessions.history import Memory as Memory
    from greenroom_actors.sessions.history import Message as Message
    from greenroom_actors.sessions.tool_calls import Diff as Diff
    from greenroom_storage.errors import GreenroomError as GreenroomError

    from .client import ApiError as ApiError
    from .client import AsyncClient as AsyncClient
    from .client import Client as Client
    from .client import TurnFailed as TurnFailed
    from .client import Unreachable as Unreachable
    from .embedding import Server as Server
    from .embedding import open_server as open_server

# Loaded on first use, so that a client script or a CLI command does not import the server.
_HOMES = {
    "ApiError": "greenroom.client",
    "AsyncClient": "greenroom.client",
    "ChildResult": "greenroom_actors.agents.api",
    "Client": "greenroom.client",
    "CommandResult": "greenroom_actors.agents.api",
    "Diff": "greenroom_actors.sessions.tool_calls",
    "GreenroomError": "greenroom_storage.errors",
    "Match": "greenroom_actors.agents.api",
    "Memory": "greenroom_actors.sessions.history",
    "Message": "greenroom_actors.sessions.history",
    "Server": "greenroom.embedding",
    "Turn": "greenroom_actors.agents.api",
    "TurnFailed": "greenroom.client",
    "Unreachable": "greenroom.client",
    "open_server": "greenroom.embedding",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'greenroom' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
