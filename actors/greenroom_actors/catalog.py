"""The agents and Workspaces that the operator offers. Fixed while the server runs."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from greenroom_storage.records.sessions import ApprovalMode

from .access.principal import Principal
from .processes.policy import ProcessPolicy

if TYPE_CHECKING:
    from .sessions.turn import RunningTurn

Runner = Callable[["RunningTurn"], Awaitable[str | None]]
"""The whole agent interface: run one Turn and return its stop reason, if any.

Cancel arrives as Trio cancellation. Raise a `GreenroomError` to fail the Turn with its code and
message; any other exception fails it with a fixed text and goes to the server's log.
"""

AgentKind = Literal["python", "acp", "shell"]


@dataclass(frozen=True)
class Agent:
    id: str
    kind: AgentKind
    runner: Runner
    approval_mode: ApprovalMode = "default"
    tenants: frozenset[str] | None = None  # None: all
    admin_only: bool = False
    asks: bool = True  # False if it cannot be made to ask before it acts
    processes: ProcessPolicy = field(default_factory=ProcessPolicy)

    def open_to(self, principal: Principal) -> bool:
        if self.admin_only:
            return principal.admin
        return self.tenants is None or principal.tenant in self.tenants


@dataclass(frozen=True)
class Workspace:
    id: str
    path: Path
    display_name: str
    implicit: bool = False  # "the current directory", which may be another one at the next start


@dataclass(frozen=True)
class Catalog:
    agents: Mapping[str, Agent]
    workspaces: Mapping[str, Workspace]


def stricter(first: ApprovalMode, second: ApprovalMode) -> ApprovalMode:
    return min(first, second, key=get_args(ApprovalMode).index)
