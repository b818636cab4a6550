"""Ordinary mistakes in an agent's code cost at most its own Turn."""

import asyncio
import math
import sys

import pytest
import trio

from tests.support.api import eventually, text_of

pytestmark = pytest.mark.slow_on_postgres


class Text(str):
    """Libraries hand out such strings: LangChain's message text, NumPy's and MarkupSafe's."""


class Abort(BaseException):
    pass


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
async def test_a_subclass_of_str_is_text(serve, loop):
    async def agent(turn):
        await turn.say(Text("plain, "))
        await turn.say(Text("né"))
        await turn.tool_call(Text("tool"), {Text("k"): Text("v")}, id=Text("c"), output=Text("out"))

    async with serve(agents={"mine": {"python": agent, "loop": loop}}) as server:
        events = await server.api.turn(await server.api.create("mine"), "go")
    assert (text_of(events), events[-1]["type"]) == ("plain, né", "turn.completed")
    assert events[-2]["data"]["input"] == {"k": "v"}


async def test_tool_input_that_is_no_json_is_still_shown(serve):
    async def agent(turn):
        await turn.tool_call("tool", [math.nan, -math.inf, 2**64, -(10**400), {1}, {2: b"\xff"}, Abort])

    async with serve(agents={"mine": agent}) as server:
        session = await server.api.create("mine")
        events = await server.api.turn(session, "go")
        assert events[-1]["type"] == "turn.completed"
        assert events[-2]["data"]["input"] == [None, None, 2**64, -(10**400), [1], {"2": "/w=="}, str(Abort)]
        assert len(await server.api.items(session)) == 2
    async with serve() as server:
        assert (await server.api.events(session))[1:] == events


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
@pytest.mark.parametrize("error", [Abort, asyncio.CancelledError, GeneratorExit, SystemExit])
async def test_a_base_exception_fails_only_its_turn(serve, loop, error):
    async def agent(turn):
        if turn.text == "raise":
            raise error

    async with serve(agents={"mine": {"python": agent, "loop": loop}}) as server:
        session = await server.api.create("mine")
        assert (await server.api.turn(session, "raise"))[-1]["data"]["code"] == "agent_error"
        assert (await server.api.turn(session, "return"))[-1]["type"] == "turn.completed"


async def test_an_exit_in_an_asyncio_task_leaves_the_loop_to_other_agents(serve):
    async def tool():
        sys.exit(2)  # as argparse does

    async def agent(turn):
        if turn.text == "exit":
            await asyncio.gather(tool())

    async with serve(agents={"mine": {"python": agent, "loop": "asyncio"}}) as server:
        session = await server.api.create("mine")
        assert (await server.api.turn(session, "exit"))[-1]["data"]["code"] == "agent_error"
        assert (await server.api.turn(session, "return"))[-1]["type"] == "turn.completed"


@pytest.mark.parametrize("timeout", ["5", math.nan])
async def test_a_bad_timeout_is_refused_before_the_command_starts(serve, timeout):
    async def agent(turn):
        await turn.run("true", timeout=timeout)

    async with serve(agents={"mine": {"python": agent, "approval": "yolo"}}) as server:
        events = await server.api.turn(await server.api.create("mine"), "go")
    assert [event["type"] for event in events] == ["turn.accepted", "turn.started", "turn.failed"]
    assert events[-1]["data"]["code"] == "invalid_command"


async def test_a_stray_task_s_request_is_denied_when_the_turn_ends(serve, nursery):
    asked, answers = trio.Event(), []

    async def stray(turn):
        answers.append(await turn.approve("tool"))

    async def agent(turn):
        nursery.start_soon(stray, turn)
        await asked.wait()

    async with serve(agents={"mine": agent}) as server:
        await server.api.pending_action(await server.api.create("mine", "go"))
        asked.set()
        assert await eventually(lambda: answers) == [False]
