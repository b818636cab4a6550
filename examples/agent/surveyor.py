"""An agent that needs no model: it searches the Workspace for what you type, and offers to save the hits.

It shows each thing that an agent can do: reason, run a command, ask, propose an edit and answer.
"""

import shlex

import trio

import greenroom

NOTES = "survey.txt"


async def agent(turn: greenroom.Turn) -> None:
    earlier = [message.text for message in await turn.history.last(10) if message.role == "user"]
    if turn.text in earlier:
        await turn.think("You asked this before, but the files may have changed.\n")
    await turn.think(f"Searching {turn.workspace.name} for {turn.text!r}.")

    found = await turn.run(f"grep -rnIF --exclude={NOTES} -e {shlex.quote(turn.text)} .", timeout=30)
    if not found.approved:
        await turn.say("Then I will leave the files alone.")
        return
    if found.exit_code != 0:
        await turn.say("Nothing matches." if found.exit_code == 1 else "The search failed.")
        return
    await turn.say(f"Matching lines: {len(found.stdout.splitlines())}.")

    if await turn.ask("What shall I do with them?", ["Save them", "Nothing"]) == "Save them":
        await save(turn, found.stdout)


async def save(turn: greenroom.Turn, text: str) -> None:
    # Unlike `open`, the Turn's file methods follow no link out of the Workspace.
    old = await turn.read_file(NOTES) if await trio.Path(turn.workspace, NOTES).exists() else ""
    diffs = [await trio.to_thread.run_sync(greenroom.Diff.between, NOTES, old, text)]
    title = f"Write {NOTES}"
    call = await turn.tool_call("write_file", title=title, kind="edit", status="pending", diffs=diffs)
    if await turn.approve("write_file", id=call, title=title, kind="edit", diffs=diffs):
        await turn.write_file(NOTES, text, replacing=old)
        await turn.tool_call(id=call, status="completed")
        await turn.say(f"Saved to {NOTES}.")
    else:
        await turn.tool_call(id=call, status="cancelled")
        await turn.say("Not saved.")
