"""Workspaces, grants, and what each role may see and do."""

from greenroom_storage.queries import sessions
from tests.support.agents import echo, script
from tests.support.api import SESSIONS, ok, refusal

from .support import execute, ids, rename, settled, transition

WORKSPACES = "/v1/agents/workspaces"
GRANTS = f"{WORKSPACES}/app/grants"
FORBIDDEN = (403, "session_operation_forbidden")


async def allowed(api, session):
    capabilities = ok(await api.shell("sessions/get", sessionId=session))["capabilities"]
    return {name for name in ("workspaceTurns", "rename", "cancel", "sessionClose") if capabilities[name]}


async def test_an_operator_runs_turns_and_only_the_creator_ends_the_session(server):
    creator, operator = [await server.actor(name, role="operator") for name in ("creator", "operator")]
    reader, owner = [await server.actor(role, role=role) for role in ("reader", "owner")]
    session = await creator.create("scripted", workspace="app")
    operating = {"workspaceTurns", "rename", "cancel"}
    assert [await allowed(api, session) for api in (reader, operator, owner, creator, server.api)] == [
        set(),
        *[operating] * 2,
        *[operating | {"sessionClose"}] * 2,
    ]

    ok(await operator.submit(session, script(["approve", "tool"])))
    action = await reader.pending_action(session)
    assert refusal(await reader.answer(action, "allow")) == (403, "action_forbidden")
    ok(await owner.answer(action, "allow"))
    await settled(reader, session)
    for api in operator, owner:
        assert refusal(await transition(api, session, "close")) == FORBIDDEN
    ok(await transition(creator, session, "close"))
    ok(await transition(server.api, session, "delete"))


async def test_a_demoted_creator_stops_input_but_not_cancel_or_close(server):
    creator, operator = [await server.actor(name, role="operator") for name in ("creator", "operator")]
    session = await creator.create("scripted", workspace="app")
    turn = ok(await operator.submit(session, script("hang")))["turn_id"]
    ok(await server.api.put(GRANTS, json={"actor": "creator", "role": "reader"}))

    assert await allowed(operator, session) == {"cancel"}
    ok(await operator.cancel(session, turn))
    await settled(operator, session)
    assert refusal(await operator.submit(session, "hi")) == (409, "workspace_unavailable")
    assert refusal(await rename(operator, session, "new")) == (409, "workspace_unavailable")
    ok(await transition(creator, session, "close"))
    ok(await server.api.delete(GRANTS, params={"actor": "creator"}))
    assert refusal(await transition(creator, session, "delete")) == (404, "session_not_found")


async def test_sessions_outlive_their_workspace_and_their_agent(serve):
    async with serve(agents={"passing": echo}) as server:
        member = await server.actor("member", role="operator")
        bound, unbound = await member.create(workspace="app"), await member.create("passing")
    async with serve(workspaces={}) as server:
        member = await server.client(member.key)
        assert set(ids(await member.pages(SESSIONS))) == {bound, unbound}
        assert refusal(await member.submit(bound, "hi")) == (409, "workspace_unavailable")
        assert refusal(await member.submit(unbound, "hi")) == (404, "agent_not_found")
        ok(await server.api.delete(GRANTS, params={"actor": "member"}))
        assert ids(await member.pages(SESSIONS)) == [unbound]


async def test_a_list_holds_exactly_what_its_caller_may_read(serve, tmp_path, monkeypatch):
    async with serve(workspaces={name: {"path": tmp_path} for name in ("app", "secret")}) as server:
        admin, member = server.api, await server.actor("member", role="reader")
        namesake = await server.actor("member", "other", role="operator")
        made = {}
        for _ in range(2):
            for api, workspace in (
                (admin, None),
                (admin, "app"),
                (admin, "secret"),
                (member, None),
                (namesake, "app"),
            ):
                made[await api.create(workspace=workspace)] = api, workspace
        everything = ids(await admin.pages(SESSIONS))
        assert set(everything) == {session for session, (api, _) in made.items() if api is not namesake}

        readable = [session for session in everything if made[session] in ((admin, "app"), (member, None))]
        assert ids(await member.pages(SESSIONS, limit=1)) == readable
        monkeypatch.setattr(sessions, "MAX_RANGES", 1)  # as for an actor with very many grants
        assert ids(await member.pages(SESSIONS, limit=3)) == readable
        assert {made[session][0] for session in ids(await namesake.pages(SESSIONS))} == {namesake}


async def test_workspaces_are_listed_by_id_with_the_callers_role(serve, tmp_path):
    async with serve(workspaces={name: {"path": tmp_path} for name in ("default", "b", "app")}) as server:
        admin, reader = server.api, await server.actor("reader", role="reader")
        assert ids(await admin.pages(WORKSPACES, limit=2)) == ["app", "b", "default"]
        first = await admin.read(WORKSPACES, limit=2)
        assert first["default_workspace"]["id"] == "default"

        response = await reader.shell("workspaces/query")
        (shown,) = ok(response)["data"]
        assert (shown["workspaceId"], shown["role"], shown["canCreateSession"]) == ("app", "reader", False)
        assert ok(response)["defaultWorkspace"] is None and "no-store" in response.headers["Cache-Control"]
        cursor = first["next_cursor"]
        for api, params in (
            (reader, {"cursor": cursor, "limit": 2}),
            (admin, {"cursor": cursor}),
            (admin, {"limit": 0}),
        ):
            assert refusal(await api.get(WORKSPACES, params=params)) == (400, "invalid_workspace_cursor")


async def test_an_owner_manages_the_roles_of_its_own_tenant_only(server):
    owner = await server.actor("owner", "team", role="owner")
    await server.actor("member", "other", role="reader")
    ok(await owner.put(GRANTS, json={"actor": "member", "role": "operator"}))
    ok(await owner.put(GRANTS, json={"actor": "member", "role": "reader"}))
    shown = [(grant["tenant"], grant["actor"], grant["role"]) for grant in await owner.pages(GRANTS)]
    assert shown == [("team", "member", "reader"), ("team", "owner", "owner")]
    assert len(await server.api.pages(GRANTS)) == 3

    foreign = {"actor": "member", "tenant": "other"}
    for response in (
        await owner.put(GRANTS, json=foreign | {"role": "owner"}),
        await owner.delete(GRANTS, params=foreign),
    ):
        assert refusal(response) == (403, "workspace_forbidden")
    ok(await owner.delete(GRANTS, params={"actor": "member"}))
    assert refusal(await owner.delete(GRANTS, params={"actor": "member"})) == (404, "grant_not_found")
    assert await execute(server, "SELECT role FROM grants WHERE tenant = 'other'") == [("reader",)]


async def test_an_agent_is_offered_only_to_its_tenants_and_the_shell_to_the_administrator(serve):
    async with serve(agents={"ours": {"python": echo, "tenants": ["team"]}}) as server:
        insider, outsider = (
            await server.actor("member", "team"),
            await server.actor("member", role="operator"),
        )
        assert ids(await insider.pages("/v1/agents")) == ["echo", "scripted", "ours"]
        assert ids(await outsider.pages("/v1/agents")) == ["echo", "scripted"]
        for agent in ("ours", "shell"):
            assert refusal(await outsider.command("POST", SESSIONS, {"agent_id": agent})) == (
                404,
                "agent_not_found",
            )
        shell = await server.api.create("shell", workspace="app")
        assert refusal(await outsider.submit(shell, "true")) == FORBIDDEN
