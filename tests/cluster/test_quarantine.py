"""A Session whose actor keeps crashing."""

import pytest

from greenroom_actors.sessions.slot import QUARANTINE
from greenroom_storage.queries import heads
from tests.sessions.test_recovery import break_folding
from tests.support.agents import script
from tests.support.api import SESSIONS, eventually, ok, refusal, text_of
from tests.support.inventory import assert_clean

from .conftest import acquainted


@pytest.fixture
def sicken(monkeypatch):
    async def crash_until_it_rests(owner, other):
        await acquainted(owner, other)
        session = await owner.api.create("scripted")
        async with other.api.follow(session) as stream:
            break_folding(monkeypatch, session, times=1000)
            ok(await owner.api.submit(session, script("hang")), 202)
            await stream.until("session.failed")
        assert (await other.api.read(session))["status"] == "failed"
        return session

    return crash_until_it_rests


async def test_it_has_failed_on_every_node_and_can_be_deleted_through_any(node, sicken):
    async with node("a") as a, node("b") as b:
        session = await sicken(a, b)
        assert refusal(await b.api.submit(session, script())) == (503, "session_failed")
        async with b.api.follow(session) as stream:
            ok(await b.api.command("DELETE", f"{SESSIONS}/{session}"))
            await stream.until("session.deleted")
        assert refusal(await a.api.get(f"{SESSIONS}/{session}")) == (404, "session_not_found")
        await assert_clean(b.api)


async def test_the_next_owner_tries_it_again(node, sicken, monkeypatch):
    async with node("b") as b:
        async with node("a") as a:
            session = await sicken(a, b)
            monkeypatch.undo()

        async def active():
            return (await b.api.read(session))["status"] != "failed"

        await eventually(active)
        assert text_of(await b.api.turn(session, script(["say", "well"]))) == "well"


async def test_once_deleted_it_is_not_run_again_and_is_collected(serve, mock_clock, monkeypatch):
    mock_clock.rate = 5
    async with serve(retention={"deletion_grace": 3600}) as server:
        api, registry = server.api, server.core.registry
        session = await api.create("scripted")
        break_folding(monkeypatch, session, times=1000)
        ok(await api.submit(session, script("hang")), 202)
        await eventually(lambda: registry.has_failed(session))
        mock_clock.rate = 0
        ok(await api.command("DELETE", f"{SESSIONS}/{session}"))
        epoch = (await server.database.read(heads.get, session)).epoch

        async def tended():
            return (await server.database.read(heads.get, session)).epoch > epoch

        mock_clock.jump(QUARANTINE)
        await eventually(tended)
        assert registry.has_failed(session)
        server.core.retention.grace_ms = 0
        await server.core.retention.retire()
        await server.core.retention.collect()
        await eventually(lambda: mock_clock.jump(1) or not registry.actor_count)
        await assert_clean(api)
