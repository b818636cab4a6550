"""Asking, commands and their retries."""

import asyncio
import subprocess
import sys

import pytest
import trio

from greenroom import ApiError, AsyncClient, Client, TurnFailed, Unreachable
from greenroom.client.api import Api
from tests.support.agents import script

from .support import collect, node_in_thread, numbers, proxied, raise_floor, until_turn_ends


def test_the_blocking_client_asks_streams_and_pages(tmp_path):
    with node_in_thread(tmp_path) as server, Client(server.url, server.api.key) as client:
        reply = client.ask(script(["count", 500]), agent="scripted")
        assert "".join(reply) == reply.text() == numbers(500)
        logged = list(client.events(reply.session_id))
        for stream in client.follow(reply.session_id), client.subscribe({reply.session_id: 0}):
            with stream:
                assert [next(stream) for _ in logged] == logged
        assert [item.role for item in client.items(reply.session_id)] == ["user", "assistant"]


def test_the_async_client_works_under_asyncio(tmp_path):
    async def main():
        async with AsyncClient(server.url, server.api.key) as client:
            reply = await client.ask("hello")
            assert await reply.text() == "You said: hello"
            followed = await until_turn_ends(client.follow(reply.session_id))
            assert followed == await until_turn_ends(client.subscribe({reply.session_id: 0}))

    with node_in_thread(tmp_path) as server:
        asyncio.run(main())


def test_both_clients_have_every_call():
    assert {name for name in dir(Api) if not name.startswith("_")} <= vars(Client).keys()


def test_importing_the_client_leaves_the_server_out():
    code = "import sys, greenroom; greenroom.Client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "greenroom.client" in loaded
    assert not loaded & {"greenroom_actors", "greenroom_storage.database", "quart", "pydantic"}


async def test_a_later_ask_gives_only_its_own_answer(client):
    first = await client.ask("one")
    await first.text()
    assert await collect(await client.ask("two \ud83d", session_id=first.session_id)) == [
        "You said: two \ufffd"
    ]


async def test_the_whole_text_leaves_out_reasoning_and_what_was_retracted(client):
    steps = ["say", "a"], ["tool", {"name": "t"}], ["say", "draft"], "retract", ["think", "hm"], ["say", "b"]
    assert await (await client.ask(script(*steps), agent="scripted")).text() == "a\n\nb"


async def test_a_failed_turn_raises_after_its_text(client):
    reply = await client.ask(script(["say", "so far"], ["raise", "no"]), agent="scripted")
    assert await anext(reply) == "so far"
    with pytest.raises(TurnFailed) as raised:
        await anext(reply)
    assert raised.value.code == "agent_error"


async def test_a_cancelled_turn_raises(client):
    reply = await client.ask(script("hang"), agent="scripted")
    await client.cancel(reply.session_id, reply.turn_id)
    with pytest.raises(TurnFailed) as raised:
        await reply.text()
    assert raised.value.code == "turn_cancelled"


async def test_approvals_are_denied_unless_the_caller_says_otherwise(client):
    text = script(["approve", "rm", {"path": "x" * 20_000}], ["ask", "Which?", ["a", "b"]])

    async def decide(action, whole):
        return len(whole.input["path"]) == 20_000 if action.kind == "permission" else action.options[1].id

    for options, expected in (
        ({}, "[False]"),
        ({"approve": True}, "[True]"),
        ({"approve": decide}, "[True]\n\n[b]"),
    ):
        assert await (await client.ask(text, agent="scripted", **options)).text() == expected


async def test_someone_else_may_answer_first(client):
    async def too_slow(action, whole):
        await client.answer(await client.pending_action(action.session_id), True)
        return False

    assert (
        await (await client.ask(script(["approve", "rm"]), agent="scripted", approve=too_slow)).text()
        == "[True]"
    )


async def test_a_reply_read_after_the_floor_has_passed_is_still_whole(server, client):
    reply = await client.ask(script(["count", 50]), agent="scripted")
    await raise_floor(server, reply.session_id)
    assert "".join(await collect(reply)) == await reply.text() == numbers(50)


async def test_a_refusal_has_the_servers_code_and_request_id(client):
    with pytest.raises(ApiError) as raised:
        await client.session("../../admin/keys")
    assert raised.value.status == 404 and raised.value.details["request_id"]


async def test_a_command_whose_answer_is_lost_takes_effect_once(tmp_path):
    async with proxied(tmp_path) as (_, proxy, client):
        proxy.budgets = [0, 30]
        session = await client.create_session("echo")
        proxy.budgets = [0]
        assert (await client.submit(session.id, "once")).replayed
        assert proxy.sent("POST ") == 5
        assert len(await collect(client.sessions())) == len(await collect(client.turns(session.id))) == 1


async def test_a_request_without_an_idempotency_key_is_not_sent_twice(tmp_path):
    async with proxied(tmp_path) as (_, proxy, client):
        proxy.budgets = [0]
        with pytest.raises(Unreachable):
            await client.create_key("acme", "ci")
        assert [key.actor for key in await client.keys()].count("ci") == 1


async def test_retries_end_with_the_clients_patience(tmp_path):
    async with proxied(tmp_path, patience=0.3) as (_, proxy, client):
        proxy.budgets = [0] * 1000
        with pytest.raises(Unreachable) as raised:
            await client.agents()
        assert raised.value.code == "connection_lost" and 1 < proxy.sent("GET ") < 10


async def test_lists_are_read_past_their_first_page(client):
    async with trio.open_nursery() as nursery:
        for _ in range(103):
            nursery.start_soon(client.create_session, "echo")
    assert len({session.id async for session in client.sessions()}) == 103


async def test_a_sessions_lifecycle(client):
    session_id = (await client.create_session(workspace="app", title="First")).id
    assert (await client.rename_session(session_id, "Second")).title == "Second"
    await client.close_session(session_id)
    await client.archive_session(session_id)
    assert [s.id async for s in client.sessions(archive_state="archived", title="sec")] == [session_id]
    assert (await client.unarchive_session(session_id)).status == "closed"
    await client.delete_session(session_id)
    assert await collect(client.sessions()) == []


async def test_keys_grants_and_tokens(server, client):
    issued = await client.create_key("acme", "backend", delegate=True)
    given = await client.grant("app", "backend", "operator", tenant="acme")
    assert await client.grants("app") == [given] and (await client.status()).shared
    async with AsyncClient(server.url, issued.secret) as backend:
        session = await backend.create_session(workspace="app")
        token = await backend.create_token("viewer", session_id=session.id, read_only=True)
        assert (token.credential.actor, token.credential.read_only) == ("viewer", True)
        assert "?ticket=" in (await backend.create_ticket(session.id)).url
        await client.revoke("app", "backend", tenant="acme")
        assert await collect(backend.workspaces()) == []
        await client.revoke_key(issued.credential.id)
        with pytest.raises(ApiError, match="revoked"):
            await backend.identity()
