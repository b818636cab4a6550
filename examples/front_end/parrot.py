"""An agent that needs no model: it repeats the prompt, a word at a time."""

import trio

import greenroom


async def agent(turn: greenroom.Turn) -> None:
    for word in f"{turn.actor} said: {turn.text}".split():
        await turn.say(f"{word} ")
        await trio.sleep(0.05)
