"""What an agent knows of a history that it did not take part in, and the tokens that it reports."""

import pytest

from tests.support.agents import script
from tests.support.api import ok
from tests.support.servers import running_node

from .support import acp, notices, status

AGENTS = {"forks": acp("resume", "fork"), "plain": acp("resume")}


@pytest.fixture
async def server(tmp_path):
    async with running_node(tmp_path, agents=AGENTS) as server:
        yield server


async def test_an_agent_that_can_fork_at_that_point_does_so_itself(api):
    theirs = (await status(api, parent := await api.create("forks", workspace="app")))["session"]
    fork = ok(await api.fork(parent))["id"]
    known = await status(api, fork)
    assert (known["opened_by"], known["context"]) == (f"fork of {theirs}", [])
    assert known["session"] != theirs == (await status(api, parent))["session"]


@pytest.mark.parametrize(
    ("agent", "onto", "goes_on"), [("plain", None, False), ("plain", "forks", False), ("forks", None, True)]
)
async def test_any_other_is_given_the_history_as_context(api, agent, onto, goes_on):
    parent = await api.create(agent, workspace="app")
    await api.turn(parent, script(["say", "before"]))
    fork = ok(await api.fork(parent, agent_id=onto))["id"]
    if goes_on:
        await api.turn(parent, script(["say", "afterwards"]))
    known = await status(api, fork)
    (recap,) = known["context"]
    assert known["opened_by"] == "new" and "<assistant>\nbefore" in recap and "afterwards" not in recap
    assert notices(await api.events(fork)) == ["history_as_context"]


async def test_a_process_that_has_missed_a_turn_is_not_used_again(server):
    api, agent = server.api, server.core.context.catalog.agents["plain"]
    first = await status(api, session := await api.create("plain"))
    assert (await status(api, session))["pid"] == first["pid"]

    async def elsewhere(turn):  # as on a node that lacks the agent's files
        turn.state.change_session(agent_state="a session over there")
        await turn.write("output_text", "said elsewhere")

    runner = agent.runner
    object.__setattr__(agent, "runner", elsewhere)
    await api.turn(session, "hi")
    object.__setattr__(agent, "runner", runner)
    back = await status(api, session)
    assert back["pid"] != first["pid"] and "said elsewhere" in back["context"][0]


def call(**usage):
    return [
        "update",
        "agent_message_chunk",
        {"content": {"type": "text", "text": ""}, "_meta": {"usage": usage}},
    ]


WITHIN = {
    "inputTokens": 100,
    "outputTokens": 40,
    "totalTokens": 140,
    "thoughtTokens": 6,
    "cachedReadTokens": 30,
}
BESIDE = WITHIN | {"inputTokens": 60, "outputTokens": 34, "cachedWriteTokens": 10}


async def test_tokens_are_counted_once_however_the_agent_reports_them(api):
    session = await api.create("plain")
    for steps, expected in [
        ([call(**WITHIN), call(**WITHIN), ["result", {"usage": WITHIN}]], [200, 80, 60, 12]),
        ([["result", {"usage": BESIDE}]], [100, 40, 30, 6]),
        ([call(**WITHIN), ["refuse", "no"]], [100, 40, 30, 6]),
        (
            [["result", {"usage": {"inputTokens": "many", "outputTokens": 5, "thoughtTokens": -1}}]],
            [0, 5, 0, 0],
        ),
        ([["result", {"usage": 7}]], [0, 0, 0, 0]),
    ]:
        await api.turn(session, script(*steps))
        assert list((await api.read(session))["latest_turn"]["usage"].values())[:4] == expected
