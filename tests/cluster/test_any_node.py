"""Whichever node a request reaches, the answer is the same."""

import pytest
import trio

from greenroom_storage.drivers.postgres import PostgresTransaction
from greenroom_storage.errors import SetupError
from greenroom_storage.queries import access, cluster, heads
from greenroom_storage.values import now_ms
from tests.outputs.test_artifacts import AGENTS
from tests.processes.support import needs_sandbox
from tests.support.agents import echo, script
from tests.support.api import ENDINGS, SESSIONS, eventually, ok, refusal, text_of
from tests.support.ledger import ledger
from tests.support.revocation import check_revoked_key
from tests.support.servers import ADMIN_KEY
from tests.support.socket import open_socket

from .conftest import acquainted


async def owner_of(node, session):
    return (await node.database.read(heads.get, session)).owner


async def test_a_non_owner_passes_on_commands_and_verdicts(pair):
    a, b = pair
    session = await a.api.create("scripted")
    async with b.api.follow(session) as stream:
        turn = ok(await b.api.submit(session, script(["count", 3000], "hang")), 202)["turn_id"]
        assert refusal(await b.api.submit(session, script())) == (409, "turn_active")
        await stream.until("item.output_text.delta")
        ok(await b.api.cancel(session, turn), 202)
        assert (await stream.until())["type"] == "turn.cancelled"
    assert stream.events == await a.api.events(session)
    assert await b.api.items(session) == await a.api.items(session)
    assert await owner_of(b, session) == a.cluster.membership.node_id
    assert await a.database.read(lambda tx: tx.fetch("SELECT id FROM inbox")) == []


async def test_an_approval_is_answered_and_its_output_read_through_another_node(pair):
    a, b = pair
    session = await a.api.create("scripted", workspace="app")
    async with b.api.follow(session) as stream:
        ok(await a.api.submit(session, script(["run", "echo from a"])), 202)
        ok(await b.api.answer(await b.api.pending_action(session), "allow"))
        assert (await stream.until())["type"] == "turn.completed"
    listed = [view["artifact"] for view in (await b.api.read(f"{session}/artifacts"))["data"]]
    (stdout,) = [artifact for artifact in listed if artifact["stream_role"] == "stdout"]
    url = f"{SESSIONS}/{session}/artifacts/{stdout['id']}/content?revision={stdout['revision']}"
    assert (await b.api.get(url)).content == b"from a\n"


async def test_a_command_for_an_unowned_session_makes_that_node_its_owner(node):
    async with node("a", sessions={"idle_timeout": 0.05}) as a, node("b") as b:
        await acquainted(a, b)
        session = await a.api.create()

        async def released():
            return await owner_of(b, session) is None

        await eventually(released)
        async with a.api.follow(session) as stream:
            assert text_of(await b.api.turn(session, "hi")) == "You said: hi"
            await stream.until()
        assert await owner_of(b, session) == b.cluster.membership.node_id
        assert stream.events == await b.api.events(session)


async def test_many_viewers_on_a_non_owner_share_one_read(pair, monkeypatch):
    a, b = pair
    session = await a.api.create()
    streams = []

    async def watch(task_status):
        async with b.api.follow(session) as stream:
            await stream.until("session.created")
            task_status.started()
            await stream.until()
            streams.append(stream)

    async with trio.open_nursery() as nursery:
        for _ in range(40):
            await nursery.start(watch)
        with ledger(monkeypatch) as statements:
            ok(await a.api.submit(session, "hi"), 202)
            await eventually(lambda: len(streams) == 40)
    assert {text_of(stream.events) for stream in streams} == {"You said: hi"}
    assert len([sql for sql, _ in statements if "FROM events" in sql]) < 10


async def test_one_key_sent_to_both_nodes_at_once_does_its_work_once(pair):
    async def both(send):
        responses = []

        async def one(api):
            responses.append(ok(await send(api), 202))

        async with trio.open_nursery() as nursery:
            for running in pair:
                nursery.start_soon(one, running.api)
        return responses

    a, _ = pair
    for round in range(8):
        body = {"agent_id": "echo"}
        first, second = await both(lambda api: api.command("POST", SESSIONS, body, f"c{round}"))  # noqa: B023
        session = first["id"]
        assert session == second["id"]
        first, second = await both(lambda api: api.submit(session, "hi", f"s{round}"))  # noqa: B023
        assert first["turn_id"] == second["turn_id"]
        async with a.api.follow(session) as stream:
            assert (await stream.until())["type"] == "turn.completed"
    assert len(await a.api.pages(SESSIONS)) == 8


@pytest.mark.parametrize("rounds", [15, pytest.param(500, marks=pytest.mark.soak)])
async def test_a_cancel_through_another_node_races_completion_to_one_ending(pair, rounds):
    a, b = pair
    session = await a.api.create("scripted")
    async with b.api.follow(session) as stream:
        endings = {}
        for round in range(rounds):
            turn = ok(await a.api.submit(session, script(["count", round % 15, 0.002])), 202)["turn_id"]
            ok(await b.api.cancel(session, turn), 202)
            endings[turn] = (await stream.until())["type"]
    events = await a.api.events(session)
    for turn, ending in endings.items():
        own = [event["type"] for event in events if event.get("turn_id") == turn]
        assert [type for type in own if type in ENDINGS] == [ending] == own[-1:]
        assert f"turn.{(await b.api.read(f'{session}/turns/{turn}'))['status']}" == ending


async def test_a_grant_that_is_revoked_on_one_node_ends_streams_on_the_other(node):
    never = {"events": {"read_grant_recheck_interval": 3600}}  # so only the hint can do it
    async with node("a", **never) as a, node("b", **never) as b:
        await acquainted(a, b)
        session = await a.api.create(workspace="app")
        guest = await b.client((await a.actor("guest", role="operator")).key)
        async with guest.follow(session) as stream:
            await stream.until("session.created")
            ok(await a.api.delete("/v1/agents/workspaces/app/grants", params={"actor": "guest"}))
            await stream.until_closed()
        assert (await guest.submit(session, "hi")).status_code == 404


async def test_without_hints_everything_still_arrives(node, monkeypatch):
    quick = {"cluster": {"lease": 2}, "events": {"read_grant_recheck_interval": 0.2}}
    async with node("a", **quick) as a, node("b", **quick) as b:
        await acquainted(a, b)
        for running in a, b:
            monkeypatch.setattr(running.cluster.hints, "handlers", {"missed": lambda _: None})
        session = await a.api.create(workspace="app")
        issued = await a.actor("guest", role="operator")
        async with (await b.client(issued.key)).follow(session) as stream:
            await stream.until("session.created")
            ok(await b.api.submit(session, "hi"), 202)
            await stream.until()
            ok(await a.api.delete(f"/v1/admin/keys/{issued.key_id}"))
            await stream.until_closed()
        assert text_of(stream.events) == "You said: hi"


async def test_a_node_serves_an_agent_and_a_workspace_that_only_another_has(node, tmp_path):
    (tmp_path / "special/src").mkdir(parents=True)
    offers = {"agents": {"special": echo}, "workspaces": {"special": {"path": tmp_path / "special"}}}
    async with node("b") as b:
        async with node("a", **offers) as a:
            await acquainted(a, b)
            body = {"agent_id": "special", "workspace": {"workspace_id": "special", "cwd_relative": "none"}}
            assert refusal(await b.api.command("POST", SESSIONS, body)) == (400, "invalid_cwd")
            session = await b.api.create("special", workspace="special")
            assert text_of(await b.api.turn(session, "hi")) == "You said: hi"
            assert await owner_of(b, session) == a.cluster.membership.node_id
        await eventually(lambda: b.cluster.membership.away)
        assert refusal(await b.api.submit(session, "anyone?")) == (503, "node_unavailable")
        async with node("a", **offers) as a:
            await acquainted(a, b)
            assert text_of(await b.api.turn(session, "back")) == "You said: back"


async def test_an_agent_and_a_workspace_that_no_node_has_together_are_refused(node, tmp_path):
    async with (
        node("a", agents={"special": echo}) as a,
        node("b", workspaces={"special": {"path": tmp_path}}) as b,
    ):
        await acquainted(a, b)
        body = {"agent_id": "special", "workspace": {"workspace_id": "special"}}
        for api in a.api, b.api:
            assert refusal(await api.command("POST", SESSIONS, body)) == (409, "workspace_unavailable")


@needs_sandbox
async def test_a_sandbox_hides_what_is_another_nodes(node, tmp_path):
    for name in "open", "hr", "b":
        (tmp_path / "app" / name).mkdir(parents=True)
        (tmp_path / "app" / name / "file").write_text(f"[{name}]")

    async def peek(turn):
        await turn.say((await turn.run("cat */file")).stdout + str(await turn.search_files(r"\[(hr|b)")))

    async with node("a", agents={"peek": {"python": peek, "sandbox": True, "approval": "yolo"}}) as a:
        async with node("app/b", workspaces={"hr": {"path": tmp_path / "app/hr"}}) as b:
            await acquainted(a, b)
        assert text_of(await a.api.turn(await a.api.create("peek", workspace="app"), "go")) == "[open][]"


async def test_the_administrators_key_changes_only_for_a_new_one(node):
    new = f"{ADMIN_KEY}-new"
    async with node("a") as a:

        async def living():
            return {key.digest for key in await a.database.read(access.credentials, now_ms(), ["key"])}

        before = await living()
        async with node("b", api_key=None):
            assert before < await living()
        async with node("b", api_key=new):
            with pytest.raises(SetupError, match="was revoked"):
                async with node("c"):
                    pass
            ok(await (await a.client(new)).get(SESSIONS))
            assert not before & await living()


async def test_a_seat_is_never_empty_while_its_node_restarts(node, monkeypatch):
    fetch, seats = PostgresTransaction.fetch, []

    async def looking(tx, sql, *args):
        rows = await fetch(tx, sql, *args)
        if sql.startswith("DELETE FROM nodes WHERE seat"):
            seats.extend(await fetch(tx, "SELECT COUNT(*) FROM nodes"))
        return rows

    async with node("a"):
        monkeypatch.setattr(PostgresTransaction, "fetch", looking)
    async with node("a"):
        assert seats == [(1,)]


async def test_nodes_that_start_together_create_the_schema_once_and_keep_their_own_keys(node):
    nodes, done = [], trio.Event()

    async def run(name):
        async with node(name, api_key=None) as running:
            nodes.append(running)
            await done.wait()

    async with trio.open_nursery() as nursery:
        for name in "abc":
            nursery.start_soon(run, name)
        await eventually(lambda: len(nodes) == 3)
        await acquainted(*nodes)
        for running in nodes:
            await running.api.create(text="hi")
        assert len(await nodes[0].api.pages(SESSIONS)) == 3
        done.set()


async def test_a_node_without_the_agent_does_not_keep_the_session_from_one_with_it(node):
    offers = {"agents": {"special": echo}}
    async with node("a", **offers) as a:
        session = await a.api.create("special")
    async with node("b", cluster={"lease": 1}) as b:
        await b.database.write(
            lambda tx: tx.fetch("UPDATE nodes SET lease_until = 0 WHERE lease_until < {now}")
        )
        await eventually(lambda: not b.cluster.membership.away)
        ok(await b.api.command("PATCH", f"{SESSIONS}/{session}", {"title": "b takes it for this"}))
        async with node("a", **offers) as a:
            await acquainted(a, b)
            assert text_of(await a.api.turn(session, "hi")) == "You said: hi"


async def test_a_letter_that_its_sender_left_is_swept_away(pair):
    a, _ = pair
    for letter, lifetime_ms in ("left", -1), ("awaited", 60_000):
        await a.database.write(cluster.post, letter, "nobody", lifetime_ms, b"a prompt")
    await a.cluster._router.inbox.sweep()
    assert await a.database.read(lambda tx: tx.fetch("SELECT id FROM inbox")) == [("awaited",)]


async def test_the_session_list_changes_live_on_another_node(pair):
    a, b = pair

    async def shown(**fields):
        while True:
            message = await socket.take("sessions")
            listed = (
                (await socket.call("sessions/query"))["data"] if message["reload"] else message["changed"]
            )
            if any(fields.items() <= entry.items() for entry in listed):
                return

    guest = await a.actor("guest")
    async with open_socket(b.url, b.api.key) as socket, open_socket(b.url, guest.key) as guests:
        for watcher in socket, guests:
            await watcher.ask("watch_sessions")
            await watcher.take("sessions", reload=True)
        session = await a.api.create(workspace="app")
        await shown(sessionId=session)
        ok(await a.api.command("PATCH", f"{SESSIONS}/{session}", {"title": "renamed"}))
        await shown(sessionId=session, title="renamed")
        assert not (await guests.call("sessions/query"))["data"] and session not in str(guests.messages)
        guests._unclaimed.clear()
        ok(await a.api.put("/v1/agents/workspaces/app/grants", json={"actor": "guest", "role": "reader"}))
        await guests.take("sessions", reload=True)
        ok(await a.api.command("DELETE", f"{SESSIONS}/{session}"))
        await socket.take("sessions", removed=[session])


@pytest.mark.parametrize("hinted", [True, False])
async def test_a_revoked_key_ends_a_stream_a_busy_socket_and_a_download_on_the_other_node(node, hinted):
    window = 3600 if hinted else 0.3  # either the hint does it, or the window
    settings = {
        "agents": AGENTS,
        "events": {"read_grant_recheck_interval": window},
        "artifacts": {"read_revalidation_interval": 0.3},
    }
    async with node("a", **settings) as a, node("b", **settings) as b:
        await acquainted(a, b)
        if not hinted:
            b.cluster.hints.handlers.pop("access")
        await check_revoked_key(a, b)
