"""The built-in agent that needs no model: it runs what was typed, after approval."""

from ..sessions.turn import RunningTurn
from .commands import run_command


async def run_shell(turn: RunningTurn) -> None:
    await run_command(turn, turn.text.replace("\r\n", "\n").strip())
