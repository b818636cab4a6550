"""A history that more than one node works on: an ACP agent's, and a fork's."""

import trio

from tests.acp.support import acp, status
from tests.sessions.test_forks import AGENTS as FORKED_AGENTS
from tests.sessions.test_forks import given_up, halt, hang_up_on, run_command  # noqa: F401
from tests.support.api import SESSIONS, eventually, ok
from tests.support.inventory import assert_clean

from .conftest import acquainted


async def test_an_acp_session_that_comes_back_to_a_node_knows_what_happened_elsewhere(node):
    settings = {"agents": {"plain": acp("resume")}, "sessions": {"idle_timeout": 0.05}}
    async with node("a", **settings) as a, node("b", **settings) as b:
        await acquainted(a, b)

        async def released():
            sql = "SELECT 1 FROM heads WHERE owner IS NOT NULL"
            return not await a.database.read(lambda tx: tx.fetch(sql))

        async def visit(session, *nodes):
            """What the agent knew on each node in turn."""
            known = []
            for here in nodes:
                await eventually(released)
                known.append(await status(here.api, session))
            return known

        # Each node has a scratch directory of its own, where this agent keeps its sessions.
        first, there, back = await visit(await a.api.create("plain"), a, b, a)
        assert len({known["pid"] for known in (first, there, back)}) == 3
        assert back["opened_by"] == "new" and f'"pid": {there["pid"]}' in back["context"][0]

        first, there, back = await visit(await a.api.create("plain", workspace="app"), a, b, a)
        assert len({known["pid"] for known in (first, there, back)}) == 3
        assert (back["opened_by"], back["session"], back["context"]) == ("resume", first["session"], [])


async def test_a_fork_that_is_retried_on_another_node_is_made_once(node, halt, monkeypatch):  # noqa: F811
    settings = {"agents": FORKED_AGENTS, "retention": {"deletion_grace": 0}}
    async with node("a", **settings) as a, node("b", **settings) as b:
        await acquainted(a, b)
        await run_command(a.api, parent := await a.api.create("tools"), "echo output")
        slow = await hang_up_on(a.api, parent, "key", halt)
        with monkeypatch.context() as patch:
            patch.setattr(halt, "go", passed := trio.Event())
            passed.set()
            fork = ok(await b.api.fork(parent, "key"))["id"]
        halt.go.set()
        assert ok(await a.api.fork(parent, "key"))["id"] == fork != slow
        assert [session["id"] for session in await a.api.pages(SESSIONS)] == [fork, parent]
        await given_up(a, slow)
        await assert_clean(a.api)
