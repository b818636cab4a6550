"""What the built-in agent knows in a fork."""

from tests.support.api import ok
from tests.support.model import say

from .support import prompts, results, shell


async def test_a_fork_remembers_tool_calls_up_to_its_turn(serve_model_on_both, model):
    model.replies += [
        [shell("echo kept")],
        [say("One.")],
        [shell("echo dropped")],
        [say("Two.")],
        [say("Three.")],
    ]
    async with serve_model_on_both() as server:
        api = server.api
        first = (await api.turn(parent := await api.create("local"), "first"))[0]["turn_id"]
        await api.turn(parent, "second")
        await api.turn(ok(await api.fork(parent, turn_id=first))["id"], "third")
    assert prompts(model.requests[-1]) == ["first", "third"]
    assert results(model.requests[-1]) == ["kept\n\n[Exit code 0.]"]


async def test_a_fork_from_another_agent_brings_the_messages(serve_model, model):
    async with serve_model() as server:
        api = server.api
        await api.turn(parent := await api.create("echo"), "first")
        fork = ok(await api.fork(parent, agent_id="local"))["id"]
        for text in "second", "third":
            model.replies.append([say("Noted.")])
            await api.turn(fork, text)
    assert all("You said: first" in str(request["messages"]) for request in model.requests)
    assert len(model.requests) == 2
