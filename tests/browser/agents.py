"""What the scripted agent cannot be told to do in a prompt."""

import trio

from greenroom_actors.sessions.tool_calls import Diff, ToolCall
from greenroom_storage.errors import Invalid


async def verbose(turn):
    await turn.say("words and " * 900_000 + "The end.")


async def typist(turn):
    """Types its prompt slowly enough for a browser to draw most prefixes of it."""
    for character in turn.text:
        await turn.say(character)
        await trio.sleep(0.02)
    await trio.sleep_forever()


async def painter(turn):
    """Asks as Qwen Code does."""
    options = [{"label": "Teal", "description": "Cool and calm"}, {"label": "Ochre"}]
    call = ToolCall("call", "ask", "Which colour?", input={"options": options})
    await turn.say(str(await turn._running.ask(call, ["Teal", "Ochre"])))


async def parrot(turn):
    """Puts its prompt in every field that an agent controls."""
    text = turn.text
    await turn.think(text)
    await turn.say(text)
    shown = {"title": text, "kind": text, "diffs": [Diff(text, f"+{text}\n")]}
    await turn.tool_call(text, {"command": text, text: text}, output=text, status="failed", **shown)
    turn._running.emit("agent.notice", {"code": text, "message": text})  # as an ACP agent's runner does
    await turn.approve(text, {"command": text, text: [text]}, **shown)
    await turn.ask(text, [text])
    raise Invalid(text, text)


async def toiler(turn):
    """Answers with its prompt, after as many tool calls as make a Session of few Turns long."""
    for number in range(18):
        await turn.tool_call(f"tool {number}", status="completed")
    await turn.say(f"Done with {turn.text}")


async def counted(turn):
    await turn.add_usage(1200, 34, cached_tokens=1000)
    await turn.say(f"Counted: {turn.text}")


async def spender(turn):
    await turn.add_usage(1200, 34)
    await turn.approve("more")
