"""A parent and its child on different nodes."""

import math

import pytest

from greenroom_actors.agents import children
from greenroom_actors.sessions import family
from tests.builtin.support import answers, ending
from tests.builtin.test_children import children_of, only_child
from tests.support.agents import script, scripted
from tests.support.api import ok

from .conftest import acquainted

AGENTS = {"lasting": {"python": scripted, "resumable": True}}
ASKING = script(["ask", "Which?", ["this", "that"]])


@pytest.fixture(autouse=True)
def _only_the_feed_wakes(monkeypatch):
    monkeypatch.setattr(family, "MAX_INTERVAL", math.inf)


async def start_apart(a, b):
    await acquainted(a, b)
    a.core.context.post.ask = b.core.context.post.ask
    parent = await a.api.create("lasting", script(["spawn", ASKING]), "app")
    child = await only_child(a.api, parent)
    action = await a.api.pending_action(child)
    assert (a.core.registry.actor_count, b.core.registry.actor_count) == (1, 1)
    return parent, child, action


async def test_a_parent_gets_the_answer_of_a_child_on_another_node(node):
    async with node("a", agents=AGENTS) as a, node("b", agents=AGENTS) as b:
        parent, _, action = await start_apart(a, b)
        ok(await a.api.answer(action, "choice_2"))
        await ending(a.api, parent)
        assert "text='[that]'" in (await answers(a.api, parent))[0]


async def test_a_child_sees_its_parents_cancel_from_another_node(node, monkeypatch):
    async def silent(child):
        pass

    monkeypatch.setattr(children._Child, "cancel", silent)
    async with node("a", agents=AGENTS) as a, node("b", agents=AGENTS) as b:
        parent, child, _ = await start_apart(a, b)
        ok(await b.api.cancel(parent, (await b.api.read(parent))["active_turn"]["id"]))
        assert (await ending(a.api, child))["type"] == "turn.cancelled"


async def test_a_parent_that_moves_waits_for_the_same_child(node):
    async with node("b", agents=AGENTS) as b:
        async with node("a", agents=AGENTS) as a:
            parent, child, action = await start_apart(a, b)
        ok(await b.api.answer(action, "choice_1"))
        assert (await ending(b.api, parent))["type"] == "turn.completed"
        assert await children_of(b.api, parent) == [child]
