"""Keys, and the tokens, sign-ins, links and tickets that descend from them."""

import pytest

from tests.support.api import SESSIONS, eventually, ok, refusal
from tests.support.socket import open_socket

from .support import conversation, execute, ids, one_database, reading, rename, sequences, transition

ME = "/v1/auth/me"
DEAD = (401, "invalid_credential")


async def token(server, api, **fields):
    return await server.client(ok(await api.post("/v1/auth/tokens", json=fields), 201)["secret"])


async def sign_in(server, secret):
    return await (await server.client(None)).post("/v1/auth/sign-in", json={"secret": secret})


async def test_a_key_names_its_actor_until_it_is_revoked(server):
    admin, member = server.api, await server.actor("member", "team", label="laptop")
    me = await member.read(ME)
    assert (me["tenant"], me["actor"], me["admin"]) == ("team", "member", False)
    assert [key.get("label") for key in await admin.pages("/v1/admin/keys")] == ["start-up key", "laptop"]
    assert member.key not in str(await execute(server, "SELECT * FROM credentials"))

    ok(await admin.delete(f"/v1/admin/keys/{member.key_id}"))
    assert refusal(await member.get(ME)) == DEAD
    assert member.key_id not in ids(await admin.pages("/v1/admin/keys"))
    assert refusal(await admin.delete(f"/v1/admin/keys/{member.key_id}")) == (404, "key_not_found")


@one_database
async def test_a_key_needs_a_valid_tenant_and_actor(api):
    async def create(tenant, actor):
        return refusal(await api.post("/v1/admin/keys", json={"tenant": tenant, "actor": actor}))

    for tenant in ("", "a b", "t" * 129, "team\n"):
        assert await create(tenant, "member") == (400, "invalid_tenant")
    for actor in ("", " ", "a\nb", "a" * 513):
        assert await create("team", actor) == (400, "invalid_request")


@one_database
async def test_tenant_and_actor_headers_must_match_the_key(server):
    member = await server.actor("成员", "team")
    ok(await member.get(ME, headers={"X-Qwen-Tenant-Id": "team", "X-Qwen-Actor-Id": "成员".encode()}))
    for headers, expected in [
        ({"X-Qwen-Tenant-Id": "default"}, (403, "actor_scope_mismatch")),
        ({"X-Qwen-Actor-Id": "admin"}, (403, "actor_scope_mismatch")),
        ({"X-Qwen-Tenant-Id": "no spaces"}, (400, "invalid_tenant")),
    ]:
        assert refusal(await member.get(ME, headers=headers)) == expected
    claimed = {"X-Qwen-Tenant-Id": "default", "X-Qwen-Actor-Id": "admin"}
    response = await (await server.client(None)).get(ME, headers=claimed)
    assert refusal(response) == (401, "authentication_required")
    assert response.headers["WWW-Authenticate"] == "Bearer"


async def test_a_link_signs_one_browser_in_once(server):
    link = ok(await server.api.post("/v1/auth/links"), 201)
    assert link["url"] == f"{server.url}/#code={link['secret']}"
    assert refusal(await (await server.client(link["secret"])).get(ME)) == DEAD

    issued = ok(await sign_in(server, link["secret"]), 201)
    assert issued["credential"]["expires_at"] > link["credential"]["expires_at"]
    browser = await server.client(issued["secret"])
    assert (await browser.read(ME))["admin"]
    assert refusal(await sign_in(server, link["secret"])) == DEAD
    assert refusal(await sign_in(server, browser.key)) == DEAD
    assert refusal(await browser.post("/v1/auth/links")) == (403, "key_required")
    assert refusal(await browser.get("/v1/admin/keys")) == (403, "admin_required")


async def test_signing_out_ends_that_browser_and_its_socket_only(server):
    first, second = [ok(await sign_in(server, f" {server.api.key}\n"))["secret"] for _ in range(2)]
    browser = await server.client(first)
    async with open_socket(server.url, first) as socket:
        ok(await browser.post("/v1/auth/sign-out"))
        assert await socket.until_closed() == 4401
    assert refusal(await browser.get(ME)) == DEAD
    ok(await (await server.client(second)).get(ME))
    assert refusal(await server.api.post("/v1/auth/sign-out")) == (400, "invalid_request")


async def test_revoking_a_key_ends_all_that_descends_from_it(server):
    member, nobody = await server.actor("member"), await server.client(None)
    session = await member.create()
    front_end = await token(server, member)
    browser = await server.client(ok(await sign_in(server, member.key))["secret"])
    link = ok(await member.post("/v1/auth/links"))["secret"]
    ticket = ok(await front_end.post(f"{SESSIONS}/{session}/tickets", json={}))["url"]
    for client, url in (front_end, ME), (browser, ME), (nobody, ticket):
        ok(await client.get(url))

    async with front_end.follow(session) as stream:
        ok(await server.api.delete(f"/v1/admin/keys/{member.key_id}"))
        await stream.until_closed()
    for client, url in (front_end, ME), (browser, ME), (nobody, ticket):
        assert refusal(await client.get(url)) == DEAD
    assert refusal(await sign_in(server, link)) == DEAD


async def test_only_a_delegate_key_mints_for_others_and_never_for_the_administrator(server):
    backend, member = await server.actor("backend", delegate=True), await server.actor("member")
    assert (await (await token(server, backend, actor="visitor")).read(ME))["actor"] == "visitor"
    for api, body, expected in [
        (member, {"actor": "visitor"}, (403, "actor_scope_mismatch")),
        (backend, {"actor": "admin"}, (403, "actor_scope_mismatch")),
        (await token(server, backend), {}, (403, "key_required")),
        (member, {"readonly": True}, (400, "invalid_request")),
        (member, {"expires_in": 86_401}, (400, "invalid_request")),
    ]:
        assert refusal(await api.post("/v1/auth/tokens", json=body)) == expected


async def test_a_read_only_token_changes_nothing(server):
    session = await server.api.create(workspace="app")
    viewer = await token(server, server.api, read_only=True)
    capabilities = (await viewer.read(session))["capabilities"]
    assert not any(capabilities[name] for name in ("workspace_turns", "rename", "cancel", "session_delete"))
    for response in [
        await viewer.submit(session, "hi"),
        await viewer.cancel(session, "turn_any"),
        await rename(viewer, session, "mine"),
        await transition(viewer, session, "delete"),
        await viewer.command("POST", SESSIONS, {"agent_id": "echo"}),
    ]:
        assert refusal(response) == (403, "session_operation_forbidden")
    assert (await viewer.read(session))["last_event_id"] == 1


async def test_a_token_for_one_session_sees_no_other(server):
    api = server.api
    session, other = await api.create(), await api.create()
    guest = await token(server, api, session_id=session)
    assert (await guest.turn(session, "hi"))[-1]["type"] == "turn.completed"
    assert ids(await guest.pages(SESSIONS)) == [session]
    assert await guest.pages("/v1/agents/workspaces") == []
    assert refusal(await guest.get(f"{SESSIONS}/{other}")) == (404, "session_not_found")
    assert refusal(await guest.command("POST", SESSIONS, {"agent_id": "echo"}))[0] == 403

    widened = await token(server, await server.actor("member"), session_id=session)
    assert await widened.pages(SESSIONS) == []
    assert refusal(await widened.get(f"{SESSIONS}/{session}")) == (404, "session_not_found")


async def test_a_ticket_lets_an_event_source_connect_and_reconnect(server):
    api, page = server.api, await server.client(None)
    session = await conversation(api, 1)
    url = ok(await api.shell("tickets/create", sessionId=session), 201)["url"]
    for last_event_id, expected in ({}, [1, 2, 3, 4, 5]), ({"Last-Event-ID": "3"}, [4, 5]):
        async with reading(
            page, "GET", url, headers={"Accept": "text/event-stream"} | last_event_id
        ) as stream:
            await stream.until()
        assert sequences(stream.events) == expected


async def test_a_ticket_opens_one_url_and_nothing_else_is_a_ticket(server):
    api, page = server.api, await server.client(None)
    session, other = await api.create(), await api.create()
    ticket = ok(await api.post(f"{SESSIONS}/{session}/tickets", json={}), 201)["secret"]
    assert refusal(await page.get(f"{SESSIONS}/{other}/events", params={"ticket": ticket})) == DEAD
    assert refusal(await page.get(f"{SESSIONS}/{session}/items", params={"ticket": ticket}))[0] == 401
    assert refusal(await page.command("POST", f"{SESSIONS}/{session}/events?ticket={ticket}", {}))[0] == 401
    assert refusal(await (await server.client(ticket)).get(f"{SESSIONS}/{session}/events")) == DEAD
    assert refusal(await page.get(f"{SESSIONS}/{session}/events", params={"ticket": api.key})) == DEAD
    assert refusal(await sign_in(server, ticket)) == DEAD


@pytest.mark.parametrize("kind", ["token", "link"])
async def test_what_has_expired_is_refused_and_then_forgotten(serve, kind, monkeypatch):
    monkeypatch.setattr("greenroom_actors.upkeep.SWEEP_INTERVAL", 0.1)
    async with serve(events={"read_grant_recheck_interval": 0}) as server:
        secret = ok(await server.api.post(f"/v1/auth/{kind}s", json={}))["secret"]
        await execute(server, "UPDATE credentials SET expires_at = created_at WHERE kind = $1", kind)
        assert refusal(await (await server.client(secret)).get(ME)) == DEAD
        assert refusal(await sign_in(server, secret)) == DEAD

        async def forgotten():
            return await execute(server, "SELECT kind FROM credentials") == [("key",)]

        await eventually(forgotten)


async def test_a_ticket_lives_no_longer_than_its_token(server):
    session = await server.api.create()
    front_end = await token(server, server.api, expires_in=600)
    ticket = ok(await front_end.post(f"{SESSIONS}/{session}/tickets", json={}))
    assert ticket["credential"]["expires_at"] == (await front_end.read(ME))["credential"]["expires_at"]
