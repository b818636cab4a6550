"""The recheck window, on the virtual clock. Rights end in the database, so only the timer can notice."""

from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from greenroom_actors.access import rechecks
from greenroom_storage.queries import access
from tests.support.api import eventually, ok, refusal, text_of
from tests.support.ledger import ledger
from tests.support.socket import open_socket

from .support import Puppet, advance, execute, hold, quiet, rename, transition

pytestmark = pytest.mark.slow_on_postgres

LOSSES = {
    "grant": "DELETE FROM grants",
    "key": "UPDATE credentials SET revoked_at = 1 WHERE actor = 'reader'",
    "expiry": "UPDATE credentials SET expires_at = 1 WHERE actor = 'reader'",
}


@pytest.fixture
def watched(mock_clock, serve):
    """`async with watched() as scene`: a reader follows a Session whose Turn the test plays."""

    @asynccontextmanager
    async def open_scene(**events):
        puppet = Puppet()
        async with serve(agents={"puppet": puppet.agent}, events=events) as scene:
            scene.reader = await scene.actor("reader", role="reader")
            scene.session = await scene.api.create("puppet", workspace="app")
            async with (
                puppet.turn(scene.api, scene.session) as scene.turn,
                scene.reader.follow(scene.session) as scene.stream,
            ):
                await scene.stream.until("turn.started")
                yield scene

    return open_scene


async def deliver(scene, text):
    await scene.turn.say(text)
    assert (await scene.stream.until("item.output_text.delta"))["data"]["text"] == text


def count_rechecks(statements):
    return sum("UNION ALL SELECT tenant, actor, workspace_id FROM grants" in sql for sql, _ in statements)


async def test_one_check_covers_a_windows_deliveries_and_starts_the_next(watched, mock_clock, monkeypatch):
    async with watched() as scene:
        with ledger(monkeypatch) as statements:
            for window in range(3):
                for _ in range(4):
                    await deliver(scene, "x")
                    await advance(scene, mock_clock, 1)
                assert count_rechecks(statements) == window
                await advance(scene, mock_clock, 1)
                assert count_rechecks(statements) == window + 1


@pytest.mark.parametrize("loss", LOSSES)
async def test_a_loss_closes_even_an_idle_stream_when_the_window_lapses(watched, mock_clock, loss):
    async with watched() as scene:
        await execute(scene, LOSSES[loss])
        await advance(scene, mock_clock, 4.75)
        await deliver(scene, "within the window")
        await advance(scene, mock_clock, 0.25)
        await scene.stream.until_closed()
        assert scene.core.streams.viewer_count == 0


async def test_the_window_is_a_setting(watched, mock_clock):
    async with watched(read_grant_recheck_interval="PT1M") as scene:
        await execute(scene, LOSSES["grant"])
        await advance(scene, mock_clock, 59)
        await deliver(scene, "within the window")
        await advance(scene, mock_clock, 1)
        await scene.stream.until_closed()


@pytest.mark.parametrize("loss", LOSSES)
async def test_a_window_of_zero_checks_each_delivery(watched, loss):
    async with watched(read_grant_recheck_interval=0) as scene:
        await deliver(scene, "before")
        await execute(scene, LOSSES[loss])
        await scene.turn.say("after")
        await scene.stream.until_closed()
        assert text_of(scene.stream.events) == "before"


async def test_a_window_of_zero_still_closes_idle_streams(watched, mock_clock):
    async with watched(read_grant_recheck_interval=0) as scene:
        await execute(scene, LOSSES["grant"])
        await advance(scene, mock_clock, rechecks.IDLE_WINDOW)
        await scene.stream.until_closed()


async def test_a_lesser_role_keeps_reading(watched, mock_clock):
    async with watched() as scene:
        for role in ("owner", "reader"):
            await execute(scene, "UPDATE grants SET role = $1", role)
            await advance(scene, mock_clock, 5)
            await deliver(scene, role)


async def test_a_revocation_through_this_node_waits_for_no_window(watched):
    async with watched() as scene:
        ok(await scene.api.delete("/v1/agents/workspaces/app/grants", params={"actor": "reader"}))
        await scene.stream.until_closed()


@pytest.mark.parametrize("failure", ["error", "silence"])
async def test_a_failed_recheck_closes(watched, mock_clock, monkeypatch, faults, failure):
    async with watched() as scene:
        if failure == "error":
            await execute(scene, "ALTER TABLE grants RENAME TO away")
            await advance(scene, mock_clock, 5)
            await execute(scene, "ALTER TABLE away RENAME TO grants")
        else:
            hold(monkeypatch, type(scene.database), "read", lambda _, query, *args: query is access.standing)
            await advance(scene, mock_clock, 5)
            await advance(scene, mock_clock, rechecks.QUERY_TIMEOUT)
        await scene.stream.until_closed()
        assert "recheck failed" in faults.pop().getMessage()


async def test_deletion_closes_at_once(mock_clock, api):
    session = await api.create()
    async with api.follow(session) as stream:
        await stream.until("session.created")
        ok(await transition(api, session, "delete"))
        await stream.until_closed()
    assert (stream.events[-1]["type"], stream.events[-1]["terminal"]) == ("session.deleted", True)


async def test_streams_of_all_sessions_share_one_query_and_none_costs_nothing(
    mock_clock, server, monkeypatch
):
    readers = [await server.actor(f"reader {number}", role="reader") for number in range(4)]
    sessions = [await server.api.create(workspace="app") for _ in range(3)]
    with ledger(monkeypatch) as statements:
        async with AsyncExitStack() as stack:
            for reader in readers:
                await advance(server, mock_clock, 1)
                for session in sessions:
                    await (await stack.enter_async_context(reader.follow(session))).until("session.created")
            await execute(server, "DELETE FROM grants WHERE actor = 'reader 0'")
            await advance(server, mock_clock, 1)
            assert (count_rechecks(statements), server.core.streams.viewer_count) == (1, 9)
        await eventually(lambda: server.core.streams.viewer_count == 0)
        await advance(server, mock_clock, 20)
        assert count_rechecks(statements) == 1


async def test_a_remembered_key_and_its_stream_together_last_one_window(mock_clock, server):
    reader = await server.actor("reader")
    session = await reader.create()
    await execute(server, LOSSES["key"])
    await advance(server, mock_clock, 4)
    async with reader.follow(session) as stream:
        await stream.until("session.created")
        await advance(server, mock_clock, 1)
        assert server.core.streams.viewer_count == 0
    assert refusal(await reader.get("/v1/auth/me")) == (401, "invalid_credential")


async def test_a_socket_closes_at_the_window_and_takes_no_later_command(mock_clock, serve):
    for window in (5, 0):
        async with serve(events={"read_grant_recheck_interval": window}) as server:
            reader = await server.actor("reader")
            session = await reader.create()
            async with open_socket(server.url, reader.key) as socket:
                await quiet(server)
                await execute(server, LOSSES["key"])
                if window:
                    await advance(server, mock_clock, window)
                else:
                    params = {"sessionId": session, "idempotencyKey": "k", "title": "too late"}
                    await socket.send("request", id=1, method="sessions/rename", params=params)
                assert await socket.until_closed() == 4401
            assert "title" not in await server.api.read(session)
            ok(await rename(server.api, session, "still works"))
