"""Driven by `ROUTES`, so that a new route is held to its declared access rule without a new test."""

import itertools
import re
import uuid

import pytest

from greenroom_http.routes import ROUTES
from greenroom_http.routing import ACCESS_RULES
from greenroom_http.wire.webshell import PREFIX
from tests.support.agents import script
from tests.support.api import ok, refusal
from tests.support.ledger import ledger, writes
from tests.support.socket import open_socket, refused
from tests.support.worker import INTERNAL, Worker

from .scene import SETTINGS, fill, send, stage, takes
from .support import conversation, one_database, transition

ON_A_RESOURCE = ("reader", "operator", "creator", "workspace_owner")
PARTS = ("turn_id", "operation_id", "action_id", "item_id", "artifact_id")


def having(*rules):
    routes = [route for route in ROUTES if route.access in rules]
    assert routes
    return routes


def name_of(route):
    return f"{route.method} {route.path}"


def told(response):
    return (
        (*refusal(response), response.json()["error"]["message"])
        if response.is_error
        else response.status_code
    )


@pytest.fixture
async def server(serve):
    async with serve(**SETTINGS) as server:
        yield server


def test_every_route_has_a_description_and_an_access_rule():
    assert [
        name_of(route) for route in ROUTES if not route.description or route.access not in ACCESS_RULES
    ] == []
    assert len({name_of(route) for route in ROUTES}) == len(ROUTES)
    for route in ROUTES:
        if takes(route, "session_id", required=True):
            assert route.access in (*ON_A_RESOURCE, "admin", "worker"), name_of(route)
        assert (route.access == "worker") == route.path.startswith("/internal/"), name_of(route)


@one_database
async def test_only_open_routes_answer_without_the_right_kind_of_credential(server):
    nobody, worker = await server.client(None), await server.client(INTERNAL["key"])
    for route in ROUTES:
        if route.access != "open":
            for api in nobody, server.api if route.access == "worker" else worker:
                response = await api.request(route.method, re.sub(r"\{\w+\}", "x", route.path))
                assert refusal(response)[0] == 401, name_of(route)


@one_database
async def test_internal_routes_do_not_exist_without_their_key(serve):
    async with serve() as server:
        for route in having("worker"):
            response = await server.api.request(route.method, re.sub(r"\{\w+\}", "x", route.path))
            assert refusal(response) == (404, "not_found")
        assert "/internal/" not in (await server.api.get("/openapi.json")).text


async def test_to_an_outsider_everything_looks_missing(server, monkeypatch):
    creator = await server.actor("creator", role="owner")
    bound, private = await stage(creator), await stage(creator, workspace=None)
    narrow = ok(await creator.post("/v1/auth/tokens", json={"session_id": await conversation(creator, 1)}))
    without_grant = [await server.actor("member"), await server.actor("admin", "other")]
    on_sessions_only = [
        await server.actor("creator", "other", role="owner"),
        await server.client(narrow["secret"]),
    ]
    colleague = await server.actor("colleague", role="owner")
    cases = [(api, bound) for api in without_grant + on_sessions_only] + [(colleague, private)]

    with ledger(monkeypatch) as statements:
        for route, (api, values) in itertools.product(having(*ON_A_RESOURCE), cases):
            if takes(route, "session_id"):
                missing = await send(creator, route, values | {"session_id": str(uuid.uuid4())})
                assert refusal(missing) == (404, "session_not_found")
                assert told(await send(api, route, values)) == told(missing), name_of(route)
            elif api in without_grant:
                assert refusal(await send(api, route, values)) == (404, "workspace_not_found"), name_of(route)
    assert writes(statements) == []

    # The same requests get through for the creator, so it was the rule that refused the others.
    for route in having(*ON_A_RESOURCE):
        response = await send(creator, route, bound)
        assert response.is_success or refusal(response)[0] == 409, (name_of(route), response.text)


async def test_the_socket_hides_as_much_as_the_routes_do(server):
    values = await stage(server.api)
    async with open_socket(server.url, (await server.actor("admin", "other")).key) as socket:
        for route in having(*ON_A_RESOURCE):
            if route.path.startswith(PREFIX):
                method, params = (
                    route.path.removeprefix(f"{PREFIX}/"),
                    fill(route.body, values | {"idempotency_key": "k"}),
                )
                assert refused(await socket.ask("request", method=method, params=params))[0] == 404, method
        assert refused(await socket.ask("subscribe", sessionId=values["session_id"])) == (
            404,
            "session_not_found",
        )


async def test_a_caller_who_falls_short_of_the_rule_gets_403(server):
    async def token(api, **fields):
        return await server.client(ok(await api.post("/v1/auth/tokens", json=fields))["secret"])

    admin = server.api
    reader, operator, owner = [
        await server.actor(role, role=role) for role in ("reader", "operator", "owner")
    ]
    values, read_only = await stage(admin), await token(admin, read_only=True)
    for rule, callers in {
        "key": [await token(admin)],
        "operator": [reader, read_only],
        "creator": [reader, owner, read_only],
        "workspace_owner": [operator, await token(owner), await token(admin)],
        "admin": [owner, await token(admin), await server.actor("admin", "other")],
    }.items():
        for route in having(rule):
            for api in callers:
                assert refusal(await send(api, route, values))[0] == 403, name_of(route)
    for route in having("reader"):
        assert (await send(reader, route, values)).is_success, name_of(route)


async def test_another_sessions_ids_and_cursors_look_unknown(server):
    api = server.api
    ours, theirs = await stage(api), await stage(await server.actor("member", "other"), workspace=None)
    neighbour, tried = await stage(api), set()
    for route in having(*ON_A_RESOURCE):
        for part in PARTS:
            if takes(route, part, required=True):
                tried.add(part)
                missing = await send(api, route, ours | {part: "unknown"})
                assert refusal(missing)[0] == 404, name_of(route)
                for other in theirs, neighbour:
                    response = await send(
                        api, route, ours | {part: other[part], "revision": other["revision"]}
                    )
                    assert told(response) == told(missing), name_of(route)
        if takes(route, "cursor") and "actions" not in route.path:  # one Action never needs a cursor
            page = ok(await send(api, route, neighbour | {"limit": 1}))
            (cursor,) = (value for name, value in page.items() if name.lower().endswith("cursor"))
            assert cursor and (await send(api, route, neighbour | {"cursor": cursor})).is_success
            garbage = await send(api, route, ours | {"cursor": "garbage"})
            assert refusal(garbage)[0] == 400
            assert told(await send(api, route, ours | {"cursor": cursor})) == told(garbage), name_of(route)
    assert tried == set(PARTS)


async def test_a_deleted_session_answers_only_for_its_operations(server):
    api = server.api
    values = await stage(api)
    session = values["session_id"]
    async with api.follow(session) as stream:
        ok(await api.cancel(session, (await api.read(session))["active_turn"]["id"]))
        await stream.until("turn.cancelled")
    ok(await transition(api, session, "delete"))
    for route in having(*ON_A_RESOURCE, "admin"):
        if takes(route, "session_id"):
            response = await send(api, route, values)
            of_its_remains = route.path.startswith(("/v1/admin/inventory", "/v1/admin/retirements"))
            expected = 200 if takes(route, "operation_id") or of_its_remains else 404
            assert response.status_code == expected, name_of(route)


async def test_a_worker_that_names_another_tenant_finds_no_session(server):
    api = server.api
    session = await api.create("scripted", script("hang"))
    worker = await Worker(await server.client(INTERNAL["key"]), session).start()
    producer = await worker.reserved((await api.read(session))["active_turn"]["id"])
    values = {
        "session_id": session,
        "publication_id": producer.id,
        "operation_id": "op",
        "stream_id": "stdout",
    }
    values |= {"resource_id": producer.binding["argsRef"]["resourceId"], "snapshot_id": "snapshot"}
    worker.headers["X-Qwen-Tenant-Id"] = "other"
    worker.http.headers.update(worker.headers)

    assert refusal(await worker.acquire())[0] == 404
    for route in having("worker"):
        if route.body is None:
            missing = await send(worker.http, route, values | {"session_id": str(uuid.uuid4())})
            assert refusal(missing)[0] == 404
            assert told(await send(worker.http, route, values)) == told(missing), name_of(route)
