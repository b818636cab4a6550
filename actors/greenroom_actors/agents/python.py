"""Python functions as agents, on Trio or on asyncio."""

import inspect
from collections.abc import Awaitable, Callable

from greenroom_storage.errors import Invalid

from ..catalog import Runner
from ..sessions.turn import RunningTurn
from .api import Turn

AgentFunction = Callable[[Turn], Awaitable[object]]

# How each library fails under the other's loop.
_WRONG_LOOP = {
    "asyncio": ("no running event loop", "no current event loop", "trio.run received unrecognized yield"),
    "trio": ("must be called from async context", "Task got bad yield"),
}


def trio_runner(function: AgentFunction) -> Runner:
    async def run(turn: RunningTurn) -> None:
        await call_agent(function, Turn(turn), other_loop="asyncio")

    return run


async def call_agent(function: AgentFunction, turn: Turn, *, other_loop: str) -> None:
    try:
        result = function(turn)
        if not inspect.isawaitable(result):
            raise Invalid(
                "agent_not_async", "An agent must be `async def agent(turn)`, with no `yield` in it."
            )
        await result
    except (RuntimeError, TypeError) as error:
        if any(symptom in str(error) for symptom in _WRONG_LOOP[other_loop]):
            raise Invalid(
                "agent_wrong_loop",
                f'The agent uses {other_loop}. Set loop = "{other_loop}" in its settings.',
            ) from error
        raise
