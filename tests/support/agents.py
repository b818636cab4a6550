"""Scripted agents. They are importable, so that a server in another process can run them too."""

import json

import trio


async def echo(turn):
    await turn.say(f"You said: {turn.text}")


async def scripted(turn):
    """The prompt is a JSON list of steps: `[name, *arguments]`, a Turn method or one of these."""
    for name, *arguments in json.loads(turn.text):
        if name == "count":
            for number in range(arguments[0]):
                await turn.say(f"{number},")
                await trio.sleep(arguments[1]) if len(arguments) > 1 else None
        elif name == "hang":
            await trio.sleep_forever()
        elif name == "raise":
            raise ValueError(*arguments)
        elif name == "tool":
            await turn.tool_call(**arguments[0])
        elif (result := await getattr(turn, name)(*arguments)) is not None:
            await turn.say(f"[{getattr(result, 'exit_code', result)}]")


def script(*steps):
    return json.dumps([[step] if isinstance(step, str) else step for step in steps])
