"""The agents and Workspaces that the operator offers."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import msgspec

from greenroom_storage.errors import Conflict, Unavailable
from greenroom_storage.records.sessions import ApprovalMode, Session

from .access.principal import Principal
from .processes.policy import ProcessPolicy

if TYPE_CHECKING:
    from .sessions.turn import RunningTurn

Runner = Callable[["RunningTurn"], Awaitable[str | None]]
"""The whole agent interface: run one Turn and return its stop reason, if any.

Cancel arrives as Trio cancellation. Raise a `GreenroomError` to fail the Turn with its code and
message; any other exception fails it with a fixed text and goes to the server's log.
"""

AgentKind = Literal["python", "acp", "shell", "model"]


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
    resumable: bool = False  # its Turns outlive the server, and are entered again at their checkpoint
    retracts: bool = False  # it says that it calls `turn.retract`
    model: str | None = None
    endpoint_digest: str | None = None  # of where the model is served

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
    exclusive: bool = False  # one Session holds it, until it is released


class Offer(msgspec.Struct, frozen=True):
    """What a node tells the others of its own catalog."""

    agents: dict[str, dict[str, Any]]
    workspaces: dict[str, dict[str, Any]]
    paths: list[bytes] = []  # of those, and of its private files: a shared folder may hold them

    def covers(self, session: Session) -> bool:
        return session.agent_id in self.agents and session.workspace_id in (None, *self.workspaces)


class Catalog:
    """This node's agents and Workspaces and, so that it can serve anything, those of the other nodes."""

    def __init__(self, agents: Mapping[str, Agent], workspaces: Mapping[str, Workspace]) -> None:
        self.agents = self.own_agents = agents
        self.workspaces = self.own_workspaces = workspaces
        self.guarded = frozenset(workspace.path for workspace in workspaces.values())  # from other Sessions
        self._others: Sequence[Offer] = ()
        self.offer = Offer(
            {name: _terms(agent, "runner", "processes") for name, agent in agents.items()},
            {name: _terms(workspace, "path", "implicit") for name, workspace in workspaces.items()},
        )

    def runs_here(self, session: Session) -> bool:
        return self.offer.covers(session)

    def require_here(self, session: Session) -> None:
        if self.runs_here(session):
            return
        if any(offer.covers(session) for offer in self._others):
            raise offered_elsewhere()
        raise Conflict(
            "workspace_unavailable",
            f"No node has both the agent {session.agent_id!r} and the Workspace {session.workspace_id!r}.",
        )

    def learn(self, offers: Sequence[Offer]) -> None:
        """Replace what is known of the other nodes. On a name that both have, our own settings hold."""
        agents, workspaces = dict(self.own_agents), dict(self.own_workspaces)
        for offer in offers:
            for name, terms in offer.agents.items():
                agents.setdefault(name, Agent(runner=_run_elsewhere, **terms))
            for name, terms in offer.workspaces.items():
                workspaces.setdefault(name, Workspace(path=Path(os.devnull), **terms))
            # They stay guarded when their node has gone.
            self.guarded |= {Path(os.fsdecode(path)) for path in offer.paths}
        self.agents, self.workspaces, self._others = agents, workspaces, offers


def _terms(entry: Agent | Workspace, *private: str) -> dict[str, Any]:
    return {name: value for name, value in vars(entry).items() if name not in private}


def offered_elsewhere() -> Unavailable:
    return Unavailable(
        "node_unavailable", "No running node has this Session's agent and Workspace. Try again shortly."
    )


async def _run_elsewhere(turn: "RunningTurn") -> None:
    raise offered_elsewhere()


def stricter(first: ApprovalMode, second: ApprovalMode) -> ApprovalMode:
    return min(first, second, key=get_args(ApprovalMode).index)
