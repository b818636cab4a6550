"""The built-in agent that needs no model: it runs what was typed, after approval."""

from ..sessions.turn import RunningTurn


async def run_shell(turn: RunningTurn) -> None:
    raise NotImplementedError
