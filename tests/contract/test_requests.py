"""What every request goes through: Host and Origin, signatures, bodies, request ids and errors."""

import re
import time
import uuid

import pytest

from greenroom_actors.limits import Limits
from greenroom_http import auth, call
from greenroom_http.connection import KEEP_ALIVE
from tests.support.api import SESSIONS, SHELL, ok, refusal
from tests.support.socket import open_socket

from .support import advance, execute, one_database, quiet, read_raw, send_raw

MAX_BODY = Limits.body_bytes
JSON = {"Content-Type": "application/json"}
CREATE = {"json": {"agentId": "echo", "idempotencyKey": "k"}, "url": f"{SHELL}/sessions/create"}
SIGNING_KEY = "0123456789abcdef0123456789abcdef"
TEAM = "https://team.test"


def signed(method="POST", target=SESSIONS, body=b"", key="k1", tenant="t1", actor="member", skew=0):
    path, _, query = target.partition("?")
    timestamp = str(int(time.time()) + skew)
    fields = {"method": method, "path": path, "query": query, "tenant": tenant, "actor": actor}
    signature = auth.signature(SIGNING_KEY, **fields, timestamp=timestamp, body=body, idempotency_key=key)
    headers = {auth.TENANT: tenant, auth.ACTOR: actor, auth.TIMESTAMP: timestamp, auth.SIGNATURE: signature}
    return headers | JSON | ({"Idempotency-Key": key} if key else {})


async def test_another_web_page_cannot_drive_the_server(server):
    api, port = server.api, server.url.rpartition(":")[2]
    for host in (
        "other.test",
        f"127.0.0.1.test:{port}",
        "127.0.0.1:1",
        f"localhost.:{port}",
        "a b",
        "[",
        "a..b",
    ):
        response = await api.post(**CREATE, headers={"Host": host})
        assert refusal(response) == (403, "host_not_allowed") and "public_url" in response.text
    for origin in ("https://other.test", "null", "", "http://127.0.0.1:1", f"https://127.0.0.1:{port}"):
        response = await api.post(**CREATE, headers={"Origin": origin})
        assert refusal(response) == (403, "origin_not_allowed")
        assert "Access-Control-Allow-Origin" not in response.headers
    response = await api.post(**CREATE, headers={"Content-Type": "text/plain"})
    assert refusal(response) == (415, "unsupported_media_type")
    assert await api.pages(SESSIONS) == []
    for name in ("localhost", "127.0.0.1"):
        ok(await api.post(**CREATE, headers={"Host": f"{name}:{port}", "Origin": f"http://{name}:{port}"}))


@one_database
async def test_an_allowed_origin_gets_cors_without_cookies(serve):
    async with serve(allowed_origins=["https://Team.test:443/"]) as server:
        browser, asking = await server.client(None), {"Access-Control-Request-Method": "PATCH"}
        preflight = await browser.options(f"{SESSIONS}/any", headers={"Origin": TEAM} | asking)
        assert preflight.status_code == 204 and "PATCH" in preflight.headers["Access-Control-Allow-Methods"]
        assert "Idempotency-Key" in preflight.headers["Access-Control-Allow-Headers"]
        success, failure = [
            await api.get(SESSIONS, headers={"Origin": TEAM}) for api in (server.api, browser)
        ]
        async with server.api.follow(await server.api.create(), headers={"Origin": TEAM}) as stream:
            for response in preflight, success, failure, stream.response:
                assert (response.headers["Access-Control-Allow-Origin"], response.headers["Vary"]) == (
                    TEAM,
                    "Origin",
                )
                assert "Access-Control-Allow-Credentials" not in response.headers
        for origin in (f"{TEAM}.other.test", f"{TEAM}:444", "http://team.test"):
            response = await browser.options(SESSIONS, headers={"Origin": origin} | asking)
            assert refusal(response) == (403, "origin_not_allowed")


@one_database
async def test_public_url_sets_the_host_the_origin_the_prefix_and_links(serve):
    async with serve(public_url=f"{TEAM}/rooms/") as server:
        api, proxied = server.api, {"Host": "team.test", "Origin": TEAM}
        session = await api.create()
        for prefix in ("", "/rooms"):
            ok(await api.get(f"{prefix}{SESSIONS}", headers=proxied))
        assert refusal(await api.get(f"/roomsx{SESSIONS}", headers=proxied)) == (404, "not_found")
        response = await api.get(SESSIONS, headers=proxied | {"Origin": "http://team.test"})
        assert refusal(response) == (403, "origin_not_allowed")

        assert ok(await api.post("/v1/auth/links"))["url"].startswith(f"{TEAM}/rooms/#code=")
        ticket = ok(await api.post(f"{SESSIONS}/{session}/tickets", json={}))["url"]
        ok(await (await server.client(None)).get(ticket.removeprefix(TEAM), headers=proxied))
        async with open_socket(f"{server.url}/rooms", api.key, {"Origin": TEAM}) as socket:
            assert (await socket.call("sessions/get", sessionId=session))["sessionId"] == session


@one_database
async def test_a_signature_matches_the_published_example(database_url):
    example = {"method": "POST", "path": SESSIONS, "query": "", "tenant": "t1", "actor": "alice"}
    body = b'{"agent_id":"qwen-code"}'
    assert auth.signature(
        SIGNING_KEY, **example, timestamp="1700000000", body=body, idempotency_key="k1"
    ) == ("v1=c7d4428fc96a9875173cd1562696cd8c14654ca8aed76f92ae756454f32932c5")


@one_database
async def test_a_signed_request_acts_as_its_actor(serve):
    async with serve(auth={"signing_key": SIGNING_KEY}) as server:
        broker, body = await server.client(None), b'{"agent_id":"echo"}'
        session = ok(await broker.post(SESSIONS, content=body, headers=signed(body=body, skew=-200)), 202)[
            "id"
        ]
        target = "/v1/agents/%73essions?title_query=%20&limit=5"
        for actor, expected in ("member", [session]), ("other", []):
            page = ok(await broker.get(target, headers=signed("GET", target, key="", actor=actor)))
            assert [shown["id"] for shown in page["data"]] == expected
        async with open_socket(server.url, headers=signed("GET", f"{SHELL}/ws", key="")) as socket:
            assert (await socket.take("ready"))["tenant"] == "t1"
        ok(await server.api.get(SESSIONS))
    async with serve() as server:
        response = await (await server.client(None)).post(SESSIONS, content=body, headers=signed(body=body))
        assert refusal(response) == (401, "authentication_required")


@one_database
async def test_a_signed_request_is_checked_in_the_published_order(serve):
    def without(name):
        return {key: value for key, value in signed().items() if key != name}

    wrong, huge = (401, "invalid_signature"), b" " * (MAX_BODY + 1)
    async with serve(auth={"signing_key": SIGNING_KEY}) as server:
        broker = await server.client(None)
        for headers, body, expected in [
            ({}, b"", (400, "invalid_tenant")),
            *[
                (without(n), b"", (401, "authentication_required"))
                for n in (auth.ACTOR, auth.TIMESTAMP, auth.SIGNATURE)
            ],
            ([*signed(skew=999).items(), ("Idempotency-Key", "k2")], b"", (400, "invalid_request")),
            (signed(skew=-400), huge, wrong),
            (signed(skew=400), b"", wrong),
            (signed() | {auth.TIMESTAMP: "soon"}, b"", wrong),
            (signed(), huge, (413, "payload_too_large")),
            (signed(), b"{}", wrong),
            (signed("GET"), b"", wrong),
            (signed(target=f"{SESSIONS}?limit=1"), b"", wrong),
            *[(signed() | {n: "other"}, b"", wrong) for n in (auth.TENANT, auth.ACTOR, "Idempotency-Key")],
            (signed() | {auth.SIGNATURE: b"\xff"}, b"", wrong),
            (signed(actor="a" * 513), b"", (403, "actor_scope_mismatch")),
        ]:
            assert refusal(await broker.post(SESSIONS, content=body, headers=headers)) == expected, headers


@one_database
async def test_a_body_that_is_not_the_right_json_is_400(api):
    for body in (
        b"",
        b"{",
        b"[]",
        b"null",
        b"\xff",
        b'{"limit":' + b"9" * 5000 + b"}",
        b'{"limit":NaN}',
    ):
        response = await api.post(f"{SHELL}/sessions/query", content=body, headers=JSON)
        assert refusal(response) == (400, "invalid_request"), body[:20]
    ok(
        await api.post(
            f"{SHELL}/sessions/query",
            content="{}",
            headers={"Content-Type": "Application/JSON; charset=utf-8"},
        )
    )


@pytest.mark.parametrize("chunked", [False, True])
@one_database
async def test_a_body_over_the_limit_is_413_however_it_is_sent(mock_clock, api, chunked):
    async def pieces(body):
        for start in range(0, len(body), 2**18):
            yield body[start : start + 2**18]

    async def post(path, size):
        body = b"{}".ljust(size)
        return await api.post(path, content=pieces(body) if chunked else body, headers=JSON)

    ok(await post(f"{SHELL}/sessions/query", MAX_BODY))
    for size in (MAX_BODY + 1, 4 * MAX_BODY):
        assert refusal(await post(f"{SHELL}/sessions/query", size)) == (413, "payload_too_large")
    assert refusal(await post("/v1/auth/sign-in", 4097)) == (413, "payload_too_large")


@one_database
async def test_a_client_that_goes_silent_is_let_go(mock_clock, server):
    headers = JSON | {"Content-Length": 9}
    async with await send_raw(server, f"POST {SHELL}/sessions/query HTTP/1.1", headers, b"{") as raw:
        await advance(server, mock_clock, call.BODY_TIMEOUT)
        assert b"request_timeout" in await read_raw(raw)
    async with await send_raw(server, "GET /healthz HTTP/1.1") as raw:
        await read_raw(raw, b"}")
        await advance(server, mock_clock, KEEP_ALIVE)
        assert await read_raw(raw) == b""


@one_database
async def test_an_odd_request_is_refused_and_harms_nobody(server):
    close = {"Connection": "close"}
    for line, headers, status in [
        ("nonsense", {}, 400),
        ("PRI * HTTP/2.0", close, 404),
        ("OPTIONS * HTTP/1.1", close, 404),
        ("GET ?a HTTP/1.1", close, 404),
        ("GET http://[ HTTP/1.1", close, 404),
        (f"GET {SESSIONS}/%00%ff%ed%a0%80?%ff=%ff HTTP/1.1", close, 404),
        (f"GET {SHELL}/ws HTTP/1.1", close, 404),
        ("GET /healthz HTTP/1.0", {"Host": None}, 403),
        ("GET /healthz HTTP/1.1", close | {"Host": "\xff:\xb2"}, 403),
        ("GET /healthz HTTP/1.1", close | {"Upgrade": "h2c", "HTTP2-Settings": ""}, 200),
        ("GET /healthz HTTP/1.1", {"Transfer-Encoding": "gzip"}, 501),
        (f"GET {SESSIONS} HTTP/1.1", close | {"Authorization": "Bearer \xff"}, 401),
    ]:
        async with await send_raw(server, line, headers) as raw:
            assert (await read_raw(raw))[:12] == b"HTTP/1.1 %d" % status, line
    await quiet(server)
    ok(await server.api.get("/readyz"))


@one_database
async def test_an_unknown_route_or_method_is_a_named_error(api):
    assert refusal(await api.get("/v1/nothing")) == (404, "not_found")
    response = await api.put(SESSIONS)
    assert (refusal(response), response.headers["Allow"]) == ((405, "method_not_allowed"), "GET, HEAD, POST")


@one_database
async def test_a_valid_request_id_is_echoed_and_the_bodys_wins(api):
    async def answered(header, **body):
        response = await api.post(
            f"{SHELL}/sessions/get", json={"sessionId": ""} | body, headers={"X-Request-Id": header}
        )
        assert refusal(response)
        return response.headers["X-Request-Id"]

    assert await answered("r" * 128) == "r" * 128
    assert await answered("header", requestId="body") == "body"
    assert await answered("header", requestId="not\nvalid") == "header"
    for bad in ("", "a b", "r" * 129):
        assert uuid.UUID(await answered(bad))


@one_database
async def test_a_fault_is_a_500_that_reveals_only_its_request_id(server, faults):
    await execute(server, "ALTER TABLE grants RENAME TO away")
    response = await server.api.get(SESSIONS)
    await execute(server, "ALTER TABLE away RENAME TO grants")
    assert refusal(response) == (500, "internal_error") and "grants" not in response.text
    assert response.headers["X-Request-Id"] in faults.pop().getMessage()


@one_database
async def test_status_and_metrics_count_what_the_node_does(api):
    async with api.follow(await api.create()) as stream:
        await stream.until("session.created")
        status, metrics = await api.read("/v1/admin/status"), (await api.get("/metrics")).text
    assert (status["session_actors"], status["viewers"], status["shared"]) == (1, 1, False)
    assert f'greenroom_requests_total{{method="POST",route="{SESSIONS}",status="202"}} 1.0' in metrics


@one_database
async def test_an_answer_that_comes_before_the_body_says_that_the_connection_ends(server):
    headers = JSON | {"Content-Length": 2, "Authorization": None}
    async with await send_raw(server, f"POST {SHELL}/sessions/query HTTP/1.1", headers) as raw:
        answer = await read_raw(raw)
    assert answer.startswith(b"HTTP/1.1 401") and b"connection: close" in answer.lower()


@one_database
async def test_pipelined_requests_are_answered_in_order(server):
    host = f"Host: {server.url.removeprefix('http://')}"
    more = (
        f"GET /nothing HTTP/1.1\r\n{host}\r\n\r\nGET /readyz HTTP/1.1\r\n{host}\r\nConnection: close\r\n\r\n"
    )
    async with await send_raw(server, "GET /healthz HTTP/1.1", body=more.encode()) as raw:
        assert re.findall(rb"HTTP/1.1 (\d+)", await read_raw(raw)) == [b"200", b"404", b"200"]
