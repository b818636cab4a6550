"""The queue and forks, through a node that does not own the Session."""

from tests.sessions.test_queue import Gated, at_rest, enqueue, stop_between_turns, waiting, withdraw
from tests.support.agents import script
from tests.support.api import ok, text_of

from .conftest import acquainted


async def test_any_node_queues_withdraws_and_forks(pair):
    a, b = pair
    session = await a.api.create("scripted", script(["approve", "x"]))
    dropped, _ = await enqueue(b.api, session, script(["say", "one"]), script(["say", "two"]))
    ok(await withdraw(b.api, session, dropped))
    assert await waiting(a.api, session) == ([script(["say", "two"])], False)
    ok(await b.api.answer(await b.api.pending_action(session), "allow"))
    await at_rest(b.api, session)
    fork = ok(await b.api.fork(session))["id"]
    await a.api.turn(fork, script(["say", "three"]))
    assert text_of(await a.api.events(fork)) == "[True]twothree"


async def test_input_that_was_due_starts_on_another_node(node, monkeypatch):
    there, here = Gated(), Gated()
    async with node("b", agents={"gated": here.agent}) as b:
        async with node("a", agents={"gated": there.agent}) as a:
            await acquainted(a, b)
            session = await stop_between_turns(a, there, monkeypatch)
        await at_rest(b.api, session)
    assert (there.texts, here.texts) == (["wait"], ["one"])
