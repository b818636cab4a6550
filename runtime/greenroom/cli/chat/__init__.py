"""`greenroom chat`: its options, and what it chooses when they are left out."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

from greenroom_storage.errors import Invalid, NotFound

from ..output import note
from ..target import SHORT_ID, Target, targeted
from ..turns import note_files

if TYPE_CHECKING:
    from greenroom_http.wire.public import Session

    from ...client import Client
    from .conversation import NewSession


class Approvals(StrEnum):
    ask = "ask"
    deny = "deny"
    allow = "allow"
    wait = "wait"


@targeted
def chat(
    target: Target,
    words: Annotated[
        list[str] | None,
        Argument(metavar="MESSAGE", help="Send this, print the answer and exit. `-` adds standard input."),
    ] = None,
    agent: Annotated[
        str | None, Option("--agent", "-a", help="For a new Session.", show_default="the first one offered")
    ] = None,
    workspace: Annotated[
        str | None,
        Option("--workspace", "-w", help="For a new Session.", show_default="this folder's, or the default"),
    ] = None,
    scratch: Annotated[bool, Option("--scratch", help="Work in a private, empty folder instead.")] = False,
    session: Annotated[
        str | None, Option("--session", "-s", metavar="ID", help="Attach to this Session.")
    ] = None,
    newest: Annotated[
        bool, Option("--continue", "-c", help="Attach to the newest open Session that is no child.")
    ] = False,
    fork: Annotated[
        bool, Option("--fork", help="Go on in a fork of that Session, with --agent if given.")
    ] = False,
    queue: Annotated[bool, Option("--queue", help="If a Turn is running, wait for it to end.")] = False,
    approvals: Annotated[
        Approvals,
        Option(help="`ask` denies when there is no terminal; `wait` leaves them to someone else."),
    ] = Approvals.ask,
    as_json: Annotated[bool, Option("--json", help="Print the events as JSON Lines.")] = False,
) -> None:
    """Talk to an agent. Ctrl-C cancels a Turn and Ctrl-D leaves. A line typed during a Turn is queued.

    Given a message, or one on standard input, it prints the answer alone on standard output and exits:
    with 0 if the Turn completed, 1 if it failed, 3 if there was nobody to ask for an approval, and 130
    if it was cancelled. With the shell agent, the output and the exit code are the command's.
    """
    from .command import CommandDisplay
    from .conversation import Conversation, NewSession
    from .display import Display
    from .keyboard import Keyboard
    from .piped import PipedDisplay

    if fork and session is None and not newest:
        raise BadParameter("--fork needs --session or --continue.")
    if sum([bool((agent and not fork) or workspace or scratch), session is not None, newest]) > 1:
        raise BadParameter("Choose one: --session, --continue, or a new Session's agent and Workspace.")
    if workspace and scratch:
        raise BadParameter("Choose one: --workspace or --scratch.")
    message = _message(words or ([] if sys.stdin.isatty() else ["-"]))
    place: Session | NewSession
    if session is not None:
        place = target.session(session)
    elif newest:
        place = _newest(target.client)
    else:
        place = _plan(target.client, agent, workspace, scratch=scratch, greet=message is None)
    if fork and not isinstance(place, NewSession):
        place = target.client.fork_session(place.id, agent=agent)
        note(f"Forked as {place.id[:SHORT_ID]}.", "dim")
        note_files(target, place)
    name = place.agent if isinstance(place, NewSession) else place.agent_id
    answerer = None if message is None else next((a for a in target.client.agents() if a.id == name), None)
    display: Display
    if answerer and answerer.kind == "shell":
        display = CommandDisplay(target, as_json=as_json)
    elif answerer and not (as_json or sys.stdout.isatty()):
        display = PipedDisplay(target, answerer)
    else:
        display = Display(target, as_json=as_json)
    keyboard = Keyboard(converses=message is None)
    conversation = Conversation(target, display, keyboard, approvals.value, queue=queue)
    raise Exit(display.finish(keyboard.serve(conversation.run, place, message)))


def _message(words: list[str]) -> str | None:
    if not words:
        return None
    parts = [" ".join(word for word in words if word != "-")]
    if "-" in words:
        parts.append(sys.stdin.buffer.read().decode("utf-8-sig", errors="replace").rstrip())
    if message := "\n\n".join(part for part in parts if part.strip()):
        return message
    raise Invalid("input_required", "The message is empty. Give one as an argument or on standard input.")


def _newest(client: "Client") -> "Session":
    for session in client.sessions(archive_state="unarchived"):
        if session.capabilities.workspace_turns and not session.parent_session_id:
            return session
    raise NotFound("session_not_found", "There is no open Session to continue. Leave out --continue.")


def _plan(
    client: "Client", name: str | None, workspace: str | None, *, scratch: bool, greet: bool
) -> "NewSession":
    from .conversation import NewSession

    agents = {agent.id: agent for agent in client.agents()}
    if name and name not in agents:
        raise NotFound("agent_not_found", f"There is no agent {name!r}. {_choices(list(agents))}")
    agent = agents[name] if name else client.default_agent()
    usable = [found.id for found in client.workspaces() if found.can_create_session]
    if workspace and workspace not in usable:
        raise NotFound("workspace_not_found", f"You cannot work in {workspace!r}. {_choices(usable)}")
    if not (workspace or scratch):
        workspace = next((id for id in (Path.cwd().name, "default", *usable) if id in usable), None)
    if greet:
        where = f"Workspace {workspace}" if workspace else "a scratch folder"
        note(f"Talking to {agent.id} in {where}. Ctrl-C cancels a Turn; Ctrl-D leaves.", "dim")
    if agent.kind == "shell" and (greet or not name):
        note("The shell agent needs no model: it runs what you type as a command, such as `ls`.", "dim")
    if not agent.asks_approval or agent.approval_mode == "yolo":
        note(f"{agent.id} may act without asking.", "yellow")
    return NewSession(agent.id, workspace)


def _choices(names: list[str]) -> str:
    return f"You can use: {', '.join(names)}." if names else "None is open to you; ask the administrator."
