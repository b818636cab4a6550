"""Crashes of an actor, of the database connection and of the whole process."""

import signal

import pytest
import trio

from greenroom_actors.sessions import materializer
from greenroom_actors.sessions.slot import QUARANTINE
from greenroom_storage.queries import heads
from tests.support.agents import script
from tests.support.api import ENDINGS, eventually, ok, refusal, text_of
from tests.support.servers import ServerProcess, running_node

pytestmark = pytest.mark.slow_on_postgres


def assert_whole(events):
    """No gap, no repeat, and exactly one ending for each Turn."""
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
    accepted = [event["turn_id"] for event in events if event["type"] == "turn.accepted"]
    assert [event["turn_id"] for event in events if event["type"] in ENDINGS] == accepted


async def test_sigkill_mid_turn_loses_nothing_that_was_shown(tmp_path, database_url):
    with ServerProcess(tmp_path, database_url) as server:
        async with server.api() as api:
            session = await api.create("scripted", script(["count", 10**9, 0.0005]))
            async with api.follow(session) as before:
                while len(before.events) < 300:
                    await before.next_frame()
                server.kill()
                await before.until_closed()
        server.start()
        async with server.api() as api:
            async with api.follow(
                session, headers={"Last-Event-ID": str(before.events[-1]["sequence"])}
            ) as after:
                assert (await after.until())["data"]["code"] == "turn_interrupted"
                ok(await api.submit(session, script(["say", "next"])))
                assert (await after.until())["type"] == "turn.completed"
            events = before.events + after.events
            assert_whole(events)
            assert events == await api.events(session)
            interrupted = (await api.items(session))[1]
            assert (interrupted["status"], interrupted["content"][0]["text"] + "next") == (
                "failed",
                text_of(events),
            )


async def test_sigkill_after_each_event_of_a_turn(tmp_path, database_url):
    """One Session is parked at each step, so that one kill stands for all."""
    tool = {"id": "c", "name": "tool"}
    steps = [
        ["think", "a"],
        ["say", "b"],
        ["tool", tool],
        ["retract"],
        ["say", "c"],
        ["retract"],
        ["approve", "x"],
    ]
    with ServerProcess(tmp_path, database_url) as server:
        async with server.api() as api:
            sessions = [
                await api.create("scripted", script(*steps[:n], "hang")) for n in range(len(steps) + 1)
            ]
            action = await api.pending_action(sessions[-1])
            server.kill()
        server.start()
        async with server.api() as api:
            for session in sessions:
                async with api.follow(session) as stream:  # watching wakes nobody
                    assert (await stream.until())["data"]["code"] == "turn_interrupted"
                assert {item["status"] for item in await api.items(session)} <= {"completed", "failed"}
                assert text_of(await api.turn(session, script(["say", "next"]))) == "next"
                assert_whole(await api.events(session))
            assert refusal(await api.answer(action, "allow")) == (409, "action_cancelled")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_ends_turns_and_streams_in_order(tmp_path, number):
    with ServerProcess(tmp_path) as server:
        async with server.api() as api:
            session = await api.create("scripted", script(["say", "so far"], "hang"))
            async with api.follow(session) as stream:
                await stream.until("item.output_text.delta")
                assert server.stop(number) == 0
                await stream.until_closed()
    assert server.log.read_text() == ""
    async with running_node(tmp_path) as again:
        assert again.core.registry.actor_count == 0
        assert (await again.api.read(session))["latest_turn"]["error_code"] == "turn_interrupted"


def break_folding(monkeypatch, session, times):
    fold, left = materializer.fold, iter(range(times))

    def faulty(session_id, *arguments):
        if session_id == session and next(left, None) is not None:
            raise RuntimeError("crashed on purpose")
        return fold(session_id, *arguments)

    monkeypatch.setattr(materializer, "fold", faulty)


async def test_a_crashed_actor_restarts_with_its_viewers_intact(api, monkeypatch):
    session = await api.create("scripted")
    async with api.follow(session) as stream:
        break_folding(monkeypatch, session, times=2)
        ok(await api.submit(session, script(["count", 100], "hang")))
        assert (await stream.until())["data"]["code"] == "turn_interrupted"

        async def accepted():
            return (await api.submit(session, script(["say", "next"]), key="k")).is_success

        await eventually(accepted)
        await stream.until()
    assert_whole(stream.events)
    assert stream.events == await api.events(session)
    assert (await api.items(session))[1]["content"][0]["text"] == "".join(f"{n}," for n in range(100))


async def test_an_actor_that_keeps_crashing_fails_alone_and_visibly(serve, mock_clock, monkeypatch):
    mock_clock.rate = 5
    async with serve() as server:
        api = server.api
        sick, sound = await api.create("scripted"), await api.create()
        async with api.follow(sick) as stream:
            with monkeypatch.context() as patch:
                break_folding(patch, sick, times=1000)
                ok(await api.submit(sick, script("hang")))
                await stream.until("session.failed")
                mock_clock.rate = 0
                assert_whole(stream.events)
                assert (await api.read(sick))["status"] == "failed"
                assert refusal(await api.submit(sick, "[]")) == (503, "session_failed")
                assert text_of(await api.turn(sound, "hi")) == "You said: hi"
        mock_clock.jump(QUARANTINE)
        await eventually(lambda: not server.core.registry.has_failed(sick))
        assert text_of(await api.turn(sick, script(["say", "well again"]))) == "well again"


async def test_a_fenced_actor_writes_nothing_more(serve):
    proceed = trio.Event()

    async def slow(turn):
        await turn.say("before")
        await proceed.wait()
        await turn.say("after")

    async with serve(agents={"slow": slow}) as server:
        session = await server.api.create("slow", "go")
        async with server.api.follow(session) as stream:
            await stream.until("item.output_text.delta")
            await server.database.write(heads.claim, session)
            proceed.set()
            assert (await stream.until())["data"]["code"] == "turn_interrupted"
        assert text_of(await server.api.events(session)) == "before"


async def test_idle_actors_stop_and_reads_do_not_wake_them(serve, mock_clock):
    async with serve(sessions={"idle_timeout": 10}) as server:
        api, registry = server.api, server.core.registry
        idle, busy = await api.create(), await api.create("scripted", script("hang"))
        events = await api.turn(idle, "hi")
        mock_clock.jump(10)
        await eventually(lambda: registry.actor_count == 1)
        before = await server.database.read(heads.get, idle)
        async with api.follow(idle, events[-1]["sequence"]) as stream:
            assert len(await api.items(idle)) == 2
            assert (registry.actor_count, await server.database.read(heads.get, idle)) == (1, before)
            ok(await api.submit(idle, "again"))
            await stream.until()
        assert (await server.database.read(heads.get, idle)).epoch == before.epoch + 1
        assert "active_turn" in await api.read(busy)


async def test_start_up_projects_what_was_left_unprojected(serve):
    async with serve() as server:
        await server.api.turn(behind := await server.api.create(), "hi")
        await server.api.turn(await server.api.create(), "hi")
        items = await server.api.items(behind)
    async with serve() as server:
        lose = "UPDATE heads SET covered_sequence = 0 WHERE session_id = $1"
        await server.database.write(lambda tx: tx.fetch(lose, behind))
    async with serve() as server:
        assert server.core.registry.actor_count == 1
        assert await server.api.items(behind) == items


@pytest.mark.slow
async def test_the_node_rides_out_lost_postgres_connections(cluster, tmp_path):
    with cluster.new_database() as url:
        async with running_node(tmp_path, url) as server:
            api = server.api
            session = await api.create("scripted", script(["count", 3000, 0.0002]))
            async with api.follow(session) as stream:
                await stream.until("item.output_text.delta")
                cluster.execute(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                    " WHERE application_name = 'greenroom'"
                )

            async def works_again():
                return (await api.submit(session, "[]", key="k")).is_success

            await eventually(works_again)
            async with api.follow(session) as stream:
                await stream.until()
                await stream.until()
            assert_whole(stream.events)
