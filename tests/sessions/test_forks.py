"""A new Session from the end of a Turn."""

from types import SimpleNamespace

import pytest
import trio

from greenroom.client import transport
from greenroom_actors.sessions import forking
from tests.client.support import proxied
from tests.contract.support import execute, idle, one_database
from tests.outputs.test_artifacts import content_of
from tests.search.support import hits, indexed
from tests.support.agents import script, scripted
from tests.support.api import SESSIONS, eventually, ok, refusal, text_of
from tests.support.inventory import assert_clean
from tests.support.socket import open_socket

from .test_recovery import assert_whole


async def recite(turn):
    await turn.say("|".join([message.text async for message in turn.history]))


AGENTS = {"recite": recite, "tools": {"python": scripted, "sandbox": False}}


@pytest.fixture
async def server(serve):
    async with serve(agents=AGENTS, retention={"deletion_grace": 0}) as server:
        yield server


async def talk(api, session, *texts):
    return [(await api.turn(session, text))[0]["turn_id"] for text in texts]


async def run_command(api, session, command):
    ok(await api.submit(session, script(["run", command])))
    ok(await api.answer(action := await api.pending_action(session), "allow"))
    await idle(api, session)
    return action


async def rows(server, table, session):
    sql = f"SELECT 1 FROM {table} WHERE session_id = $1"
    return len(await server.database.read(lambda tx: tx.fetch(sql, session)))


async def collected(server, session):
    async def probe():
        return not await rows(server, "events", session) and not list(server.core.blobs.of_session(session))

    server.core.retention.hurry()
    await eventually(probe)


async def given_up(server, fork):
    """Let a copy's time run out, and wait for it to be collected."""
    assert await rows(server, "events", fork)
    await execute(
        server,
        "UPDATE retirements SET deleted_at = deleted_at - $2 WHERE session_id = $1",
        fork,
        forking.PATIENCE_MS,
    )
    await collected(server, fork)


async def test_a_fork_has_the_history_up_to_its_turn_and_goes_its_own_way(api):
    parent = await api.create(title="Plans")
    _, second, _ = await talk(api, parent, "a", "b", "c")
    fork = ok(await api.fork(parent, "key", turn_id=second, agent_id="recite"), 202)
    assert fork["forked_from"] == {"session_id": parent, "turn_id": second}
    assert (fork["title"], fork["latest_turn"]["id"]) == ("Plans", second)
    assert fork["snapshot_through_sequence"] == fork["last_event_id"]
    assert await api.items(fork["id"]) == [
        item | {"session_id": fork["id"]} for item in (await api.items(parent))[:4]
    ]
    assert "Files are not rewound" in (await api.events(fork["id"]))[-1]["data"]["message"]

    assert text_of(await api.turn(fork["id"], "?")) == "a|You said: a|b|You said: b"
    assert_whole(await api.events(fork["id"]))
    assert len(await api.items(parent)) == 6
    assert ok(await api.fork(parent, "key", turn_id=second, agent_id="recite"))["id"] == fork["id"]
    assert refusal(await api.fork(parent, "key")) == (409, "idempotency_conflict")


@one_database
async def test_only_an_ended_turn_can_be_forked_and_nothing_else_of_the_parent_follows(api):
    parent = await api.create("scripted")
    assert refusal(await api.fork(parent)) == (409, "turn_required")
    (failed,) = await talk(api, parent, script(["say", "half"], "raise"))
    ok(await api.command("PATCH", f"{SESSIONS}/{parent}", {"title": "The parent's"}))
    running = ok(await api.submit(parent, script("hang")))["turn_id"]
    ok(await api.submit(parent, "later", queue=True))
    assert refusal(await api.fork(parent, turn_id=running)) == (409, "turn_active")
    assert refusal(await api.fork(parent, turn_id="turn_unknown")) == (404, "turn_not_found")
    assert refusal(await api.fork(parent, agent_id="unknown")) == (404, "agent_not_found")

    fork = ok(await api.fork(parent, title="Mine"))
    assert fork["forked_from"]["turn_id"] == failed and "queue" not in fork
    events = await api.events(fork["id"])
    assert "The parent's" not in str(events) and parent not in str(events[:-1])


@pytest.mark.slow_on_postgres
async def test_a_fork_and_its_artifacts_outlive_the_parent(server, monkeypatch):
    for name in "EVENTS_PER_SLICE", "ARTIFACTS_PER_SLICE":
        monkeypatch.setattr(forking, name, 3)
    api = server.api
    parent = await api.create("tools", workspace="app")
    action = await run_command(api, parent, "seq 3")
    await run_command(api, parent, "head -c 3000000 /dev/zero")
    point = (await api.read(parent))["latest_turn"]["id"]
    await run_command(api, parent, "echo too late")
    child = ok(await api.fork(parent, turn_id=point))["id"]
    fork = ok(await api.fork(child))["id"]
    for session in parent, child:
        ok(await api.command("DELETE", f"{SESSIONS}/{session}"))
        await collected(server, session)

    results = [item["attributes"]["result"] for item in await api.items(fork) if item["type"] == "tool_call"]
    assert [await content_of(api, result["artifacts"][0]) for result in results] == [
        b"1\n2\n3\n",
        bytes(3000000),
    ]
    assert len(await api.pages(f"{fork}/artifacts")) == 4
    assert (await api.read(f"{fork}/items/{results[0]['item_id']}/tool-result"))["result"] == results[0]
    assert "seq 3" in str(await api.read(f"{fork}/actions/{action['id']}/input"))
    await assert_clean(api)
    await indexed(server)  # a search waits for the caller's last Turn, but not for a fork's history
    assert {hit["session_id"] for hit in await hits(api, "head")} == {fork}
    await run_command(api, fork, "true")
    assert (await api.read(fork))["latest_turn"]["status"] == "completed"


async def test_a_fork_is_visible_to_nobody_who_could_not_read_the_parent(server):
    owner, reader = await server.actor("owner", role="operator"), await server.actor("reader", role="reader")
    outsider = await server.actor("outsider")
    shared = await owner.create(workspace="app", approval_mode="default")
    private = await owner.create()
    for parent in shared, private:
        await talk(owner, parent, "secret")
    narrow = await server.client(
        ok(await owner.post("/v1/auth/tokens", json={"session_id": shared}))["secret"]
    )
    for api in reader, narrow:
        assert not (await api.read(shared))["capabilities"]["fork"]
        assert refusal(await api.fork(shared)) == (403, "session_operation_forbidden")

    forks = [ok(await owner.fork(parent))["id"] for parent in (shared, private)]
    for api, expected in (reader, {shared, forks[0]}), (outsider, set()), (narrow, {shared}):
        assert {session["id"] for session in await api.pages(SESSIONS)} == expected
        assert refusal(await api.get(f"{SESSIONS}/{forks[1]}")) == (404, "session_not_found")


@pytest.fixture
def halt(monkeypatch):
    """Stops a copy after its events, until `halt.go` is set. `halt.fork` is then its id."""
    copy = forking._Copy._copy_artifacts

    async def halting(self, artifacts):
        await copy(self, artifacts)
        halting.fork = self._draft.id
        halting.reached.set()
        await halting.go.wait()

    halting.reached, halting.go = trio.Event(), trio.Event()
    monkeypatch.setattr(forking._Copy, "_copy_artifacts", halting)
    return halting


async def test_deleting_the_parent_meanwhile_refuses_the_fork_and_leaves_nothing(server, halt):
    api = server.api
    await run_command(api, parent := await api.create("tools"), "echo output")

    async def delete():
        await halt.reached.wait()
        assert [session["id"] for session in await api.pages(SESSIONS)] == [parent]
        assert text_of(await api.turn(parent, script(["say", "not held up"]))) == "not held up"
        ok(await api.command("DELETE", f"{SESSIONS}/{parent}"))
        halt.go.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(delete)
        assert refusal(await api.fork(parent)) == (404, "session_not_found")
    await given_up(server, halt.fork)


async def hang_up_on(api, parent, key, halt):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(api.fork, parent, key)
        await halt.reached.wait()
        nursery.cancel_scope.cancel()
    return halt.fork


@one_database
async def test_a_copy_goes_on_after_a_hang_up_and_its_key_waits_for_it(server, halt, monkeypatch):
    monkeypatch.setattr(server.core.admission._forking, "_limit", 1)
    api = server.api
    await run_command(api, parent := await api.create("tools"), "echo output")
    fork = await hang_up_on(api, parent, "key", halt)

    async def retry():
        assert ok(await api.fork(parent, "key"))["id"] == fork

    async with trio.open_nursery() as nursery:
        nursery.start_soon(retry)
        assert refusal(await api.fork(parent, "another")) == (429, "too_many_forks")
        halt.go.set()
    assert [session["id"] for session in await api.pages(SESSIONS)] == [fork, parent]
    ok(await api.fork(parent, "another"))


async def test_the_client_outlasts_a_proxy_that_hangs_up_after_each_minute(tmp_path, monkeypatch):
    async with proxied(tmp_path) as (server, proxy, client):
        await talk(server.api, parent := await server.api.create(), "a")
        monkeypatch.setattr(transport, "time", SimpleNamespace(monotonic=lambda: 60 * proxy.sent("POST ")))
        proxy.budgets = [0, 0, 0]
        assert (await client.fork_session(parent)).forked_from.session_id == parent
        assert (proxy.sent("POST "), len(await server.api.pages(SESSIONS))) == (4, 2)


async def test_a_copy_that_is_cut_short_is_never_seen_and_its_key_is_free(serve, halt):
    async with serve(agents=AGENTS) as server:
        await run_command(server.api, parent := await server.api.create("tools"), "echo output")
        abandoned = await hang_up_on(server.api, parent, "key", halt)
    halt.go.set()
    async with serve(agents=AGENTS, retention={"deletion_grace": 0}) as server:
        assert refusal(await server.api.get(f"{SESSIONS}/{abandoned}")) == (404, "session_not_found")
        await assert_clean(server.api)
        await given_up(server, abandoned)
        fork = ok(await server.api.fork(parent, "key"))["id"]
        assert [session["id"] for session in await server.api.pages(SESSIONS)] == [fork, parent]


@one_database
async def test_a_long_turn_is_copied_in_bounded_rows_and_keeps_its_retractions(server):
    api = server.api
    parent = await api.create("scripted")
    await talk(api, parent, script(["count", 3000], "retract", ["think", "hm"], ["count", 6000]))
    async with open_socket(server.url, api.key) as socket:
        fork = (await socket.call("sessions/fork", sessionId=parent, idempotencyKey="key"))["sessionId"]
    assert await api.items(fork) == [item | {"session_id": fork} for item in await api.items(parent)]
    assert await rows(server, "events", fork) > 9000 / forking.MAX_PENDING_EVENTS


@one_database
async def test_a_fork_is_charged_for_its_artifacts(serve):
    async with serve(agents=AGENTS, artifacts={"tenant_bytes": 2500}) as server:
        await run_command(server.api, parent := await server.api.create("tools"), "head -c 1000 /dev/zero")
        ok(await server.api.fork(parent))
        assert refusal(await server.api.fork(parent))[0] == 507


@one_database
async def test_a_copy_that_stalls_until_it_is_collected_is_refused(server, halt):
    await run_command(server.api, parent := await server.api.create("tools"), "echo output")

    async def stall():
        await halt.reached.wait()
        await given_up(server, halt.fork)
        halt.go.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(stall)
        assert refusal(await server.api.fork(parent)) == (503, "fork_abandoned")
    await assert_clean(server.api)
