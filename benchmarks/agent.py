"""The benchmark agent."""

import asyncio

import trio

from .deltas import produce


async def agent(turn):
    if turn.text.startswith("$"):
        await turn.run(turn.text[1:])
    else:
        await produce(turn.text, trio.sleep, turn.say)


async def on_asyncio(turn):
    await produce(turn.text, asyncio.sleep, turn.say)
