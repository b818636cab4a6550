from functools import partial

import pytest
import trio

from greenroom_actors import upkeep
from tests.contract.support import idle
from tests.outputs.conftest import sql
from tests.support.agents import script
from tests.support.api import SESSIONS, ok, refusal
from tests.support.worker import INTERNAL, Worker

from .support import SETTINGS, collector, delete, dump, files_under, reaches, retirement, rows_of

APP = "/v1/agents/workspaces/app"
OCCUPIED, FROZEN = (409, "workspace_occupied"), (409, "session_frozen")


@pytest.fixture
def exclusive(tmp_path):
    return SETTINGS | {"workspaces": {"app": {"path": tmp_path / "app", "exclusive": True}}}


@pytest.fixture
async def server(serve, exclusive):
    async with serve(**exclusive) as server:
        yield server


async def create(api, key=None):
    return await api.command(
        "POST", SESSIONS, {"agent_id": "free", "workspace": {"workspace_id": "app"}}, key
    )


async def release(api, **body):
    return await api.post(f"{APP}/release", json=body)


async def holder(api):
    holding = await api.read(f"{APP}/holder")
    return holding["session_id"], holding["frozen"]


async def test_one_session_holds_it_until_it_is_released(api, caplog):
    answers = []

    async def race():
        answers.append(await create(api))

    async with trio.open_nursery() as nursery:
        for _ in range(6):
            nursery.start_soon(race)
    (first,) = [answer.json()["id"] for answer in answers if answer.is_success]
    assert [refusal(answer) for answer in answers if answer.is_error] == [OCCUPIED] * 5
    assert "crashed" not in caplog.text
    assert [session["id"] for session in await api.pages(SESSIONS)] == [first]
    await api.turn(first, script(["run", "echo hi"]))

    turn = ok(await api.submit(first, script("hang")))["turn_id"]
    assert refusal(await release(api)) == (409, "turn_active")
    assert await holder(api) == (first, False)
    async with api.follow(first, (await api.read(first))["last_event_id"]) as stream:
        ok(await api.cancel(first, turn))
        await stream.until()
    assert ok(await release(api, holder=first))["session_id"] is None
    assert refusal(await api.submit(first, script())) == (409, "session_not_active")

    second = ok(await create(api, "key"))["id"]
    assert ok(await create(api, "key"))["id"] == second
    assert refusal(await release(api, holder=first)) == (409, "holder_changed")
    await delete(api, first)
    assert await holder(api) == (second, False)


async def test_a_damaged_session_stays_frozen_and_untouched_until_it_is_repaired(server, api, tmp_path):
    session = ok(await create(api))["id"]
    await api.turn(session, script(["run", "echo hi"]))
    worker = Worker(await server.client(INTERNAL["key"]), session)
    acquire = partial(worker.post, "writers:acquire", workspaceId="app", writerId="w", leaseMillis=60_000)
    generation = ok(await acquire())["writerGeneration"]
    assert refusal(await release(api)) == (409, "managed_session_writer_active")
    ok(await worker.post("writers:seal", workspaceId="app", writerId="w", writerGeneration=generation))
    (blob,) = files_under(tmp_path / "data/blobs" / session)
    blob.write_bytes(b"ho\n")

    refused = await release(api)
    assert (
        refusal(refused) == (409, "csi_application_inventory_blocked") and "digest_mismatch" in refused.text
    )
    assert await holder(api) == (session, True)
    await sql(server, "INSERT INTO discards VALUES ($1, 'resource', 'any', 1)", session)
    await server.core.search.indexer.drain()
    before = rows_of(await dump(server), session)
    assert refusal(await create(api)) == OCCUPIED
    for response in [
        await api.command("DELETE", f"{SESSIONS}/{session}"),
        await api.command("POST", f"{SESSIONS}/{session}/archive"),
        await api.post(f"/v1/admin/sessions/{session}/rebuild"),
        await acquire(),
    ]:
        assert refusal(response) == FROZEN
    await upkeep.raise_replay_floors(server.database)
    await collector(server).collect()
    after = rows_of(await dump(server), session)
    assert [name for name in before if before[name] != after[name] and name != "heads"] == ["discards"]
    assert await sql(server, "SELECT replay_floor FROM heads") == [(0,)] and await api.items(session)

    blob.write_bytes(b"hi\n")
    ok(await release(api))
    ok(await create(api))
    await delete(api, session)


async def test_past_repair_the_session_is_deleted_and_collected_and_then_released(server, api, tmp_path):
    session = ok(await create(api))["id"]
    await api.turn(session, script(["run", "echo hi"]))
    files_under(tmp_path / "data/blobs" / session)[0].unlink()
    assert refusal(await release(api))[0] == 409
    ok(await api.delete(f"{APP}/release"))
    await delete(api, session)
    await reaches(server, session, "retired")
    assert refusal(await create(api)) == OCCUPIED

    assert refusal(await release(api)) == (409, "csi_application_inventory_blocked")
    await collector(server).collect()
    assert (await retirement(server, session))["blockers"] == ["session_frozen", "grace_period"]
    ok(await api.delete(f"{APP}/release"))
    await collector(server).collect()
    ok(await release(api))
    ok(await create(api))
    assert (await server.core.inventory.check()).blockers == []


async def test_forks_and_older_sessions_take_it_with_their_next_input(serve, exclusive):
    async with serve(**SETTINGS) as server:
        first, second = [ok(await create(server.api))["id"] for _ in range(2)]
    async with serve(**exclusive) as server:
        api = server.api
        await api.turn(first, script())
        fork = ok(await api.command("POST", f"{SESSIONS}/{first}/fork", {}))["id"]
        for session in second, fork:
            assert refusal(await api.submit(session, script())) == OCCUPIED
        ok(await release(api))
        await api.turn(fork, script())
    async with serve(**exclusive) as server:
        assert await holder(server.api) == (fork, False)


async def test_an_owner_releases_only_its_own_tenants_session(server):
    operator = await server.actor("operator", role="operator")
    ok(await create(operator))
    for api in operator, await server.actor("owner", "other", role="owner"):
        assert refusal(await release(api)) == refusal(await api.get(f"{APP}/holder"))
        assert refusal(await release(api)) == (403, "workspace_forbidden")
    ok(await release(await server.actor("owner", role="owner")))


@pytest.mark.slow_on_postgres
async def test_children_share_the_hold_and_are_closed_and_audited_with_it(server, api, tmp_path):
    parent = ok(await create(api))["id"]
    events = await api.turn(parent, script(["spawn", script(["run", "echo child"])]))
    assert events[-1]["type"] == "turn.completed"
    ((child,),) = await sql(server, "SELECT id FROM sessions WHERE parent_id = $1", parent)
    turn = ok(await api.submit(child, script("hang")))["turn_id"]
    assert refusal(refused := await release(api)) == (409, "turn_active") and child in refused.text
    assert await holder(api) == (parent, False)
    ok(await api.cancel(child, turn))
    await idle(api, child)
    (blob,) = files_under(tmp_path / "data/blobs" / child)
    aside = blob.rename(tmp_path / "aside")
    assert child in (await release(api)).json()["error"]["message"]
    assert refusal(await api.submit(child, script())) == FROZEN
    aside.rename(blob)
    ok(await release(api))
    assert (await api.read(child))["status"] == "closed" and not await sql(server, "SELECT 1 FROM occupants")
