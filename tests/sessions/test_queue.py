"""Input that waits for the running Turn."""

from collections import defaultdict

import pytest
import trio

from greenroom_actors.sessions import queue
from greenroom_storage.queries import store
from tests.contract.support import one_database
from tests.support.agents import script
from tests.support.api import SESSIONS, blocks, eventually, ok, refusal, text_of
from tests.support.servers import ServerProcess
from tests.support.socket import open_socket

pytestmark = pytest.mark.slow_on_postgres


class Gated:
    """Repeats its input, and waits in mid-word if that starts with "wait", until it is let go."""

    def __init__(self):
        self.gates = defaultdict(trio.Event)
        self.heard = []

    async def agent(self, turn):
        self.heard.append((turn.actor, turn.text))
        await turn.say(turn.text[:2])
        if turn.text.startswith("wait"):
            await self.gates[turn.text].wait()
        if turn.text.endswith("fail"):
            raise ValueError
        await turn.say(turn.text[2:])

    @property
    def texts(self):
        return [text for _, text in self.heard]


@pytest.fixture
def gated():
    return Gated()


@pytest.fixture
async def server(serve, gated):
    async with serve(agents={"gated": gated.agent}) as server:
        yield server


async def enqueue(api, session, *texts):
    admissions = [ok(await api.submit(session, text, queue=True), 202) for text in texts]
    assert all(admission["queued"] for admission in admissions)
    return [admission["turn_id"] for admission in admissions]


async def waiting(api, session):
    found = await api.read(f"{session}/queue")
    return [entry["input"][0]["text"] for entry in found["data"]], found["paused"]


async def at_rest(api, session):
    async def probe():
        found = await api.read(session)
        return "active_turn" not in found and found.get("queue", {"paused": True})["paused"] and found

    return await eventually(probe)


async def changes(api, session):
    return [
        event["data"]["change"] for event in await api.events(session) if event["type"] == "queue.updated"
    ]


def withdraw(api, session, turn, key=None):
    return api.command("DELETE", f"{SESSIONS}/{session}/queue/{turn}", key=key)


def resume(api, session):
    return api.command("POST", f"{SESSIONS}/{session}/queue/resume")


async def test_queued_input_starts_in_order_under_the_turn_id_it_was_given(server, gated):
    api, reader = server.api, await server.actor("reader", role="reader")
    session = await api.create("gated", "wait", "app")
    assert refusal(await api.submit(session, "plain")) == (409, "turn_active")
    turns = await enqueue(api, session, "one", "two", "three")
    assert await waiting(reader, session) == (["one", "two", "three"], False)
    assert (await reader.read(SESSIONS))["data"][0]["queue"] == {"length": 3, "paused": False}

    gated.gates["wait"].set()
    assert "queue" not in await at_rest(api, session)
    assert gated.texts == ["wait", "one", "two", "three"]
    assert [turn["id"] for turn in await api.pages(f"{session}/turns")][2::-1] == turns
    assert await changes(reader, session) == ["added"] * 3 + ["started"] * 3
    assert "queued" not in ok(await api.submit(session, "idle", queue=True))


@one_database
async def test_queueing_does_not_cut_the_answer_that_is_streaming(api, gated):
    session = await api.create("gated", "wait")
    async with api.follow(session) as stream:
        await stream.until("item.output_text.delta")
        await enqueue(api, session, "one", "two")
        gated.gates["wait"].set()
        await stream.until()
    assert len({event["content_part_id"] for event in stream.events if "content_part_id" in event}) == 1
    assert [part["text"] for part in (await api.items(session))[1]["content"]] == ["wait"]


async def test_withdrawn_input_never_starts_and_a_retry_does_not_bring_it_back(api, gated):
    session = await api.create("gated", "wait")
    first = ok(await api.submit(session, "one", "key", queue=True))
    assert ok(await api.submit(session, "one", "key", queue=True)) == first | {"replayed": True}
    operation = f"{session}/operations/{first['operation_id']}"
    assert (await api.read(operation))["status"] == "running"
    second, third = await enqueue(api, session, "two", "three")

    ok(await withdraw(api, session, first["turn_id"], "out"), 202)
    assert ok(await withdraw(api, session, first["turn_id"], "out"))["replayed"]
    assert refusal(await withdraw(api, session, first["turn_id"])) == (404, "queued_input_not_found")
    assert (await api.read(operation))["failure_code"] == "input_withdrawn"
    assert "queued" not in ok(await api.submit(session, "one", "key", queue=True))
    ok(await api.cancel(session, second))

    gated.gates["wait"].set()
    await at_rest(api, session)
    assert gated.texts == ["wait", "three"]
    assert refusal(await withdraw(api, session, third)) == (409, "turn_started")


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
async def test_after_a_cancel_or_a_failure_the_queue_waits_to_be_resumed(api, gated, ending):
    session = await api.create("gated", "wait and fail")
    await enqueue(api, session, "one")
    if ending == "failed":
        gated.gates["wait and fail"].set()
    else:
        ok(await api.cancel(session, (await api.read(session))["active_turn"]["id"]))
    assert (await at_rest(api, session))["latest_turn"]["status"] == ending

    await enqueue(api, session, "two")
    assert text_of(await api.turn(session, "at once")) == "at once"
    assert await waiting(api, session) == (["one", "two"], True)
    ok(await resume(api, session), 202)
    await at_rest(api, session)
    assert gated.texts[-3:] == ["at once", "one", "two"]


@one_database
async def test_a_full_queue_refuses_and_loses_nothing(api, monkeypatch):
    monkeypatch.setattr(queue, "MAX_LENGTH", 3)
    monkeypatch.setattr(queue, "MAX_SIZE", 2000)
    session = await api.create("gated", "wait")
    (large,) = await enqueue(api, session, "x" * 1000)
    assert refusal(await api.submit(session, "y" * 1000, queue=True)) == (409, "queue_full")
    ok(await withdraw(api, session, large))
    await enqueue(api, session, "y" * 1000, "two", "three")
    assert refusal(await api.submit(session, "four", queue=True)) == (409, "queue_full")
    assert await waiting(api, session) == (["y" * 1000, "two", "three"], False)


async def test_input_is_dropped_if_its_sender_has_lost_the_role_or_the_key(server, gated):
    api, grants = server.api, "/v1/agents/workspaces/app/grants"
    session = await api.create("gated", "wait", "app")
    senders = {name: await server.actor(name, role="operator") for name in ("demoted", "keyless", "kept")}
    for name, sender in senders.items():
        await enqueue(sender, session, name)
    ok(await api.put(grants, json={"tenant": "default", "actor": "demoted", "role": "reader"}))
    ok(await api.delete(f"/v1/admin/keys/{senders['keyless'].key_id}"))

    gated.gates["wait"].set()
    await at_rest(api, session)
    assert gated.heard == [("admin", "wait"), ("kept", "kept")]
    assert (await changes(api, session))[3:] == ["refused", "refused", "started"]


async def test_a_queue_outlives_a_kill_and_pauses_for_the_interrupted_turn(tmp_path, database_url):
    with ServerProcess(tmp_path, database_url) as server:
        async with server.api() as api:
            session = await api.create("scripted", script("hang"))
            await enqueue(api, session, script(["say", "one"]), script(["say", "two"]))
        server.kill()
        server.start()
        async with server.api() as api:
            assert (await at_rest(api, session))["queue"] == {"length": 2, "paused": True}
            ok(await resume(api, session))
            await at_rest(api, session)
            assert text_of(await api.events(session)) == "onetwo"


async def stop_between_turns(server, gated, monkeypatch):
    """Ends a Turn, and holds the input behind it until the server is stopping."""
    session = await server.api.create("gated", "wait")
    await enqueue(server.api, session, "one")
    peek, peeked = queue.Queue.peek, trio.Event()
    mailbox = server.core.registry._slots[session].mailbox

    async def peek_once_stopping(self):
        peeked.set()
        await eventually(lambda: mailbox.closed)
        return await peek(self)

    monkeypatch.setattr(queue.Queue, "peek", peek_once_stopping)
    gated.gates["wait"].set()
    await peeked.wait()
    return session


async def test_input_that_was_due_when_the_server_stopped_starts_by_itself(serve, gated, monkeypatch):
    async with serve(agents={"gated": gated.agent}) as server:
        session = await stop_between_turns(server, gated, monkeypatch)
    monkeypatch.undo()
    assert gated.texts == ["wait"]
    async with serve(agents={"gated": gated.agent}) as server:
        await at_rest(server.api, session)
    assert gated.texts == ["wait", "one"]


@one_database
async def test_input_is_kept_while_nobody_could_start_it(server, gated):
    creator = await server.actor("creator", role="operator")
    session = await creator.create("gated", "wait", "app")
    await enqueue(server.api, session, "one")
    demotion = {"tenant": "default", "actor": "creator", "role": "reader"}
    ok(await server.api.put("/v1/agents/workspaces/app/grants", json=demotion))
    gated.gates["wait"].set()
    await at_rest(server.api, session)
    assert await waiting(server.api, session) == (["one"], True)
    assert refusal(await resume(server.api, session)) == (409, "workspace_unavailable")


@pytest.mark.parametrize("method, path", [("POST", "/close"), ("DELETE", "")])
async def test_closing_or_deleting_discards_a_paused_queue(server, gated, method, path):
    api = server.api
    session = await api.create("gated", "wait and fail")
    await enqueue(api, session, "one")
    gated.gates["wait and fail"].set()
    await at_rest(api, session)
    ok(await api.command(method, f"{SESSIONS}/{session}{path}"))
    assert await server.database.read(lambda tx: tx.fetch("SELECT 1 FROM queued_inputs")) == []
    if method == "POST":
        assert await changes(api, session) == ["added", "paused", "discarded"]


@one_database
async def test_the_queue_over_the_websocket(server, gated):
    session = await server.api.create("gated", "wait and fail")
    async with open_socket(server.url, server.api.key) as socket:

        async def call(method, key=None, **params):
            return await socket.call(
                method, sessionId=session, **({"idempotencyKey": key} if key else {}), **params
            )

        sent = [await call("turns/submit", text, input=blocks(text), queue=True) for text in ("one", "two")]
        await call("queue/withdraw", "out", turnId=sent[0]["turnId"])
        gated.gates["wait and fail"].set()
        await at_rest(server.api, session)
        found = await call("queue/query")
        assert found["paused"] and [entry["turnId"] for entry in found["data"]] == [sent[1]["turnId"]]
        await call("queue/resume", "on")
    await at_rest(server.api, session)
    assert gated.texts == ["wait and fail", "two"]


@one_database
async def test_after_a_restore_nothing_starts_by_itself(serve, gated, monkeypatch):
    async with serve(agents={"gated": gated.agent}) as server:
        session = await stop_between_turns(server, gated, monkeypatch)
        await server.database.write(store.mark_restored)
    monkeypatch.undo()
    async with serve(agents={"gated": gated.agent}) as server:
        assert await waiting(server.api, session) == (["one"], True)
        ok(await resume(server.api, session))
        await at_rest(server.api, session)
    assert gated.texts == ["wait", "one"]
