"""The benchmark's Python agents."""

import asyncio

import trio

from .deltas import FILLERS, produce


async def agent(turn):
    if turn.text.startswith("$"):
        await turn.run(turn.text[1:])
    else:
        await produce(turn.text, trio.sleep, turn.say)


async def on_asyncio(turn):
    await produce(turn.text, asyncio.sleep, turn.say)


async def with_tools(turn):
    async def call_then_say(text):
        call = await turn.tool_call("read_file", {"path": "src/main.py"})
        await turn.tool_call(id=call, status="completed", output=FILLERS["answer"])
        await turn.say(text)

    await produce(turn.text, trio.sleep, call_then_say)
