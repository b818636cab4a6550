"""A Turn of an ACP agent: get its process, open the Session in it, prompt it and relay what it does."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import trio

from greenroom_storage.errors import GreenroomError, Unavailable
from greenroom_storage.queries import sessions, turns

from ...sessions.history import History
from ...sessions.history import Message as Said
from ...sessions.turn import RunningTurn
from .connection import Message, Refused, dig, members
from .known import recognize
from .pool import Pool
from .process import AgentProcess
from .relay import Relay

PROTOCOL_VERSION = 1
CANCEL_GRACE = 2.0
RECAP_LIMIT = 64_000  # characters
USUAL_ASKING_MODE = "default"

_INITIALIZE = {
    "protocolVersion": PROTOCOL_VERSION,
    # The agent uses its own files and terminals, which keeps them inside its sandbox.
    "clientCapabilities": {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False},
}


class AcpRunner:
    def __init__(
        self, pool: Pool, argv: Sequence[str], asking_mode: str | None, start_timeout: float
    ) -> None:
        known = recognize(argv)
        self.asks = bool(known or asking_mode)
        self._pool = pool
        self._argv = argv
        self._asking_mode = asking_mode or (known.asking_mode if known else None)
        self._asking_env = known.asking_env if known else {}
        self._start_timeout = start_timeout

    async def __call__(self, turn: RunningTurn) -> str | None:
        try:
            env = {} if turn.approval_mode == "yolo" else self._asking_env
            wanted = AgentProcess(turn.state.context.launcher, self._argv, env, await turn.place())
        except GreenroomError as error:
            turn.set_environment("failed", error.code)
            raise
        session_id = turn.state.session.id
        wanted.last_turn_id = await turn.state.context.database.read(turns.id_before, session_id, turn.id)
        async with self._pool.hold(session_id, wanted, partial(_announce_wait, turn)) as process:
            try:
                await self._prepare(turn, process)
                return await _prompt(turn, process)
            finally:
                process.last_turn_id = turn.id
                with trio.CancelScope(shield=True):
                    await _settle(process)

    async def _prepare(self, turn: RunningTurn, process: AgentProcess) -> None:
        starting = process.acp_session is None
        try:
            with trio.move_on_after(self._start_timeout) as patience:
                if starting:
                    turn.set_environment("starting")
                    await self._open_session(turn, process)
                if process.mode:  # for every Turn, because a prompt can change it
                    mode = {"sessionId": process.acp_session, "modeId": process.mode}
                    await process.connection.request("session/set_mode", mode)
            if patience.cancelled_caught:
                raise Unavailable(
                    "agent_unresponsive",
                    f"The agent did not answer within {self._start_timeout:g} s. Check that its `acp` "
                    "command starts it in ACP mode, or raise `acp.start_timeout`.",
                )
        except GreenroomError as error:
            process.scope.cancel()
            turn.set_environment("failed", error.code)
            raise
        if starting:
            turn.set_environment("ready")

    async def _open_session(self, turn: RunningTurn, process: AgentProcess) -> None:
        hello = await process.connection.request("initialize", _INITIALIZE)
        if hello.get("protocolVersion") != PROTOCOL_VERSION:
            raise Unavailable(
                "agent_incompatible", "The agent does not speak ACP version 1. Use one that does."
            )
        where = {"cwd": str(process.place.cwd), "mcpServers": []}
        able = hello.get("agentCapabilities")
        opened = await _reopen(turn, process, able, where) or await _branch(turn, process, able, where)
        if opened is None:
            opened = await process.connection.request("session/new", where)
        if not isinstance(acp_session := opened.get("sessionId"), str) or not acp_session.isprintable():
            raise Unavailable(
                "agent_incompatible", "The agent gave its session no id. Check its `acp` command."
            )
        modes = [mode.get("id") for mode in members(dig(opened, "modes", "availableModes"))]
        process.mode = self._asking_mode or (USUAL_ASKING_MODE if USUAL_ASKING_MODE in modes else None)
        process.acp_session = acp_session


async def _reopen(turn: RunningTurn, process: AgentProcess, able: object, where: Message) -> Message | None:
    """The agent's earlier session, if it can bring that back. What it replays is in our log already."""
    if (earlier := turn.state.session.agent_state) is None:
        return None
    methods = {
        "session/resume": dig(able, "sessionCapabilities", "resume") is not None,
        "session/load": dig(able, "loadSession"),
    }
    for method in (method for method, offered in methods.items() if offered):
        try:
            with suppress(Refused):
                known = {"sessionId": earlier}
                return await process.connection.request(method, known | where) | known
        except GreenroomError:
            # A session that kills the agent would otherwise fail every later Turn too.
            turn.state.change_session(agent_state=None)
            raise
    return None


async def _branch(turn: RunningTurn, process: AgentProcess, able: object, where: Message) -> Message | None:
    """For a fork's first Turn: the agent's own copy of the source's session. ACP copies only a whole one."""
    session = turn.state.session

    async def handle_of_source() -> str | None:
        found = await turn.state.context.database.read(sessions.get, "", session.forked_session_id or "")
        source = found and found.session
        if not source or source.status == "deleted" or source.agent_id != session.agent_id:
            return None
        return source.agent_state if source.latest_turn_id == session.forked_turn_id else None

    first = session.forked_turn_id is not None and session.forked_turn_id == process.last_turn_id
    # Without a Workspace, the source's session is tied to a scratch directory that is not ours.
    if not (first and session.workspace_id) or dig(able, "sessionCapabilities", "fork") is None:
        return None
    if (handle := await handle_of_source()) is None:
        return None
    with suppress(Refused):
        opened = await process.connection.request("session/fork", {"sessionId": handle} | where)
        copy = opened.get("sessionId")
        if (
            isinstance(copy, str) and copy.isprintable() and await handle_of_source() == handle
        ):  # it stood still
            turn.state.change_session(agent_state=copy)
            return opened
    return None


async def _prompt(turn: RunningTurn, process: AgentProcess) -> str | None:
    texts = turn.texts
    if turn.state.session.agent_state != process.acp_session:
        if recap := await _recap(turn.history):
            texts = [recap, *texts]
            message = (
                "The agent has no record of its own of this Session's history. It was given the latest "
                "messages as context, without tool calls."
            )
            turn.notify("history_as_context", message)
        turn.state.change_session(agent_state=process.acp_session)
    prompt = {"sessionId": process.acp_session, "prompt": [{"type": "text", "text": text} for text in texts]}
    async with trio.open_nursery() as nursery:
        relay = Relay(turn, process, nursery)
        result = await process.connection.request("session/prompt", prompt, relay.handle)
        relay.conclude(result)
        nursery.cancel_scope.cancel()
    return reason if isinstance(reason := result.get("stopReason"), str) else None


async def _settle(process: AgentProcess) -> None:
    """However a Turn ends, its agent has stopped working by then: when asked to, or else by force."""
    connection = process.connection
    if process.acp_session is not None and not process.scope.cancel_called:
        if not connection.answered.is_set():
            connection.notify("session/cancel", {"sessionId": process.acp_session})
        with trio.move_on_after(CANCEL_GRACE):
            await connection.answered.wait()
            return
    process.scope.cancel()
    await process.ended.wait()


async def _recap(history: History[Said]) -> str | None:
    said: list[str] = []
    room = RECAP_LIMIT
    async for message in history.newest_first():
        said.append(f"<{message.role}>\n{message.text[-room:]}\n</{message.role}>")
        if (room := room - len(said[-1])) <= 0:
            break
    opening = "For context, this is the end of our conversation so far. My new message follows it."
    return "\n\n".join([opening, *reversed(said)]) if said else None


def _announce_wait(turn: RunningTurn) -> None:
    message = "Every agent process is busy (`acp.max_processes`). This Turn starts when one is free."
    turn.notify("agent_waiting", message)
