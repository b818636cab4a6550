"""Whatever our parsers are fed, they give a right value or a named refusal."""

import base64
import json
import random
from contextlib import suppress

import msgspec
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from greenroom_actors.agents.acp import connection as acp_connection
from greenroom_actors.journal import lines
from greenroom_actors.journal.documents import SessionKey
from greenroom_actors.limits import Limits
from greenroom_http.documents import _check_shape
from greenroom_http.errors import HttpError
from greenroom_http.routes.artifacts import _parse_range
from greenroom_storage.errors import Invalid, TooLarge
from greenroom_storage.records.journal import JournalHead
from greenroom_storage.values import digest_of
from tests.acp.support import acp
from tests.contract.support import all_tasks, conversation, one_database, quiet, read_raw
from tests.support.agents import script
from tests.support.api import SESSIONS, SHELL, blocks, eventually, ok, refusal
from tests.support.socket import open_socket

from .support import HANDSHAKE, frame, raw_socket

quick = settings(max_examples=150, derandomize=True, database=None, deadline=None)

BOUND = st.just("") | st.integers(0, 60)
ODD = [
    None,
    True,
    -1,
    0,
    1,
    2**31,
    2**63,
    10**30,
    1.5,
    float("inf"),
    "",
    "\0",
    "\ud83d",
    "x" * 600,
    [],
    {},
    [[0]],
]


def mutated(value, dice):
    """A copy with one part replaced, dropped or added."""
    if not isinstance(value, dict | list) or not value or dice.random() < 0.1:
        return dice.choice(ODD)
    copy = value.copy()
    key = dice.choice([*copy] if isinstance(copy, dict) else range(len(copy)))
    if (roll := dice.random()) < 0.1:
        del copy[key]
    elif roll < 0.15:
        copy = copy | {"extra": dice.choice(ODD)} if isinstance(copy, dict) else [*copy, dice.choice(ODD)]
    else:
        copy[key] = mutated(copy[key], dice)
    return copy


def garbled(data, dice):
    start = dice.randrange(len(data))
    end = start + dice.choice([0, 1, 1, 1, 5, 40])
    return (
        data[:start]
        + dice.choice([b"", dice.randbytes(1), b"\xff", b"\r\n", data[start:end] * 2])
        + data[end:]
    )


@quick
@given(st.builds("bytes={}-{}".format, BOUND, BOUND) | st.text("bytes=-,019 ٣"), st.integers(0, 50))
def test_a_range_selects_what_a_slice_would(header, size):
    try:
        start, end = _parse_range(header, size)
    except (Invalid, HttpError) as refused:
        assert refused.code in ("invalid_range", "unsupported_range", "range_not_satisfiable")
        return
    first, last = header.strip().removeprefix("bytes=").split("-")
    wanted = slice(int(first), int(last) + 1 if last else None) if first else slice(-int(last), None)
    assert start < end and range(start, end) == range(size)[wanted]


@quick
@given(
    st.recursive(
        st.text('[]{},"\\a', max_size=4),
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.text('[}"', max_size=2), inner, max_size=3)
        ),
        max_leaves=8,
    )
)
def test_json_is_refused_for_its_depth_exactly_when_it_is_too_deep(value):
    def depth(value):
        members = value.values() if isinstance(value, dict) else value
        return 0 if isinstance(value, str) else 1 + max(map(depth, members), default=0)

    _check_shape(json.dumps(value), Limits(json_depth=depth(value)))
    if depth(value):
        with pytest.raises(Invalid, match="nest"):
            _check_shape(json.dumps(value), Limits(json_depth=depth(value) - 1))


def test_a_changed_journal_line_is_refused_or_means_the_same():
    dice, key = random.Random(1), SessionKey(tenant_id="default", session_id="s")
    head, refusals = JournalHead("s", writer_id="w", writer_generation=1), 0
    for events in [], [("note", {"a": [1, "é"]}), ("note", {})]:
        commit = lines.compose(key, head, "step" if events else lines.GENESIS, "c", events)
        original = lines.parse(key, commit)
        documents = [json.loads(line) for line in commit.record_bytes_base64.splitlines()]
        for _ in range(1000):
            data = garbled(commit.record_bytes_base64, dice)
            if dice.random() < 0.5 and isinstance(changed := mutated(documents, dice), list):
                data = b"".join(json.dumps(document).encode() + b"\n" for document in changed)
            forged = msgspec.structs.replace(commit, record_bytes_base64=data, record_digest=digest_of(data))
            try:
                assert lines.parse(key, forged) == original
            except (Invalid, TooLarge):
                refusals += 1
    assert refusals > 1500


async def test_a_forged_cursor_gives_a_page_or_a_named_error(api):
    """Cursors are not signed, so each keeps its fingerprint and changes what lies behind it."""
    dice, session = random.Random(1), await conversation(api, 2)
    await api.create()
    lists = [(SESSIONS, {}), ("/v1/agents/search", {"query": "said"})]
    lists += [(f"{SESSIONS}/{session}/{name}", {}) for name in ("turns", "export", "transcript/items")]
    for path, params in lists:

        async def first_cursor(path=path, params=params):
            return (await api.read(path, limit=1, **params))["next_cursor"]

        body = base64.urlsafe_b64decode(await eventually(first_cursor) + "==")
        *start, position = json.loads(body)
        for number in range(25):
            forged = (
                json.dumps([*start, mutated(position, dice)]).encode() if number % 5 else garbled(body, dice)
            )
            response = await api.get(
                path, params=params | {"cursor": base64.urlsafe_b64encode(forged).decode()}
            )
            assert response.is_success or refusal(response)[0] in (400, 409), (path, forged)


async def test_acp_lines_are_the_same_however_they_are_cut():
    dice = random.Random(1)
    messages = [{"method": "note", "params": {"text": f"😀\u2028\r{number}"}} for number in range(20)]

    async def pieces(data):
        while data:
            size = dice.randrange(1, 40)
            piece, data = data[:size], data[size:]
            yield piece

    async def pass_on(notifications):
        received.extend(notifications)

    for _ in range(50):
        noise = [dice.randbytes(20).replace(b"\n", b""), b"", b"[" * 2000, b"null", b'"text"']
        data = b"".join(
            dice.choice(noise)
            + b"\n"
            + json.dumps(m, ensure_ascii=False).encode()
            + dice.choice([b"\n", b"\r\n"])
            for m in messages
        )
        received, reader = [], acp_connection.Connection()
        reader._pass_on = pass_on
        await reader.read_from(pieces(data))
        assert received == messages


@one_database
async def test_a_misshapen_acp_message_never_breaks_its_turn(serve):
    dice = random.Random(1)
    content = [{"type": "content", "content": {"text": "out"}}, {"type": "diff", "path": "a", "newText": "b"}]
    call = {"toolCallId": "c", "title": "t", "kind": "edit", "rawInput": {"a": 1}, "content": content}
    ended = {"status": "completed", "rawOutput": {"exitCode": 1, "metadata": {"exit": 1, "truncated": True}}}
    usage = {"_meta": {"toolName": "n", "usage": {"inputTokens": 1, "outputTokens": 2}}}
    updates = [
        {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "hi"}} | usage,
        {"sessionUpdate": "tool_call", "status": "pending"} | call | usage,
        {"sessionUpdate": "tool_call_update"} | call | ended,
    ]
    options = [
        {"kind": "allow_once", "optionId": "y", "name": "Yes"},
        {"kind": "reject_once", "optionId": "n"},
    ]
    samples = [{"method": "session/update", "params": {"sessionId": "s", "update": u}} for u in updates]
    samples += [
        {"id": 9, "method": acp_connection.PERMISSION, "params": {"toolCall": call, "options": options}}
    ]
    agent = acp(approval="yolo")
    agent["acp"][-1] = __file__.replace("test_fuzz", "parrot_agent")
    async with serve(agents={"parrot": agent}) as server:
        session = await server.api.create("parrot")
        for _ in range(10):
            batch = [mutated(dice.choice(samples), dice) for _ in range(100)]
            events = await server.api.turn(session, "\n".join(map(json.dumps, batch)))
            assert events[-1]["type"] == "turn.completed", events[-1]
        assert len(await server.api.items(session)) > 20


async def test_a_misshapen_socket_message_gets_one_answer(api):
    dice, session = random.Random(1), await api.create("scripted")
    submit = {"sessionId": session, "idempotencyKey": "k", "input": blocks(script())}
    samples = [
        {"type": "subscribe", "sessionId": session, "afterSequence": 0, "storeId": None},
        {"type": "unsubscribe", "sessionId": session},
        {"type": "request", "method": "turns/submit", "params": submit},
        {"type": "request", "method": "events/query", "params": {"sessionId": session, "afterSequence": 0}},
        {"type": "request", "method": "transcript/query", "params": {"sessionId": session, "limit": 1}},
    ]
    async with open_socket(api.url, api.key) as socket:
        for number in range(300):
            text = json.dumps(mutated(dice.choice(samples) | {"id": number}, dice))
            await socket.connection.send_message(text if number % 6 else garbled(text.encode(), dice))
            assert (await socket.take("response", "error")).get("status", 200) < 500, text
        assert (await socket.call("sessions/get", sessionId=session))["sessionId"] == session
        assert sum(message["type"] in ("response", "error") for message in socket.messages) == 301


@one_database
async def test_garbled_requests_and_frames_leave_nothing_behind(server):
    dice, capacity = random.Random(1), server.node.app.capacity
    common = f"Host: {server.url.removeprefix('http://')}\r\nAuthorization: Bearer {server.api.key}\r\n"
    upgrade = "".join(f"{name}: {value}\r\n" for name, value in HANDSHAKE.items())
    post = f"POST {SHELL}/sessions/query HTTP/1.1\r\n{common}Content-Type: application/json\r\n"
    requests = [
        f"{post}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n{{}}",
        f"{post}Transfer-Encoding: chunked\r\n\r\n1\r\n{{\r\n" + "1\r\n \r\n" * 15 + "1\r\n}\r\n0\r\n\r\n",
        f"HEAD /healthz?a=%20 HTTP/1.1\r\n{common}\r\n" * 2,
        f"GET {SHELL}/ws HTTP/1.1\r\n{common}{upgrade}Sec-WebSocket-Protocol: a, b\r\n\r\n",
    ]
    frames = frame(b'{"type":"watch_', final=False) + frame(b"ping", 9) + frame(b'sessions","id":1}', 0)
    frames += frame(b"\xff", 2) + frame(b"") * 25 + frame(b"\x03\xe8bye", 8)
    await quiet(server)
    tasks = len(all_tasks())
    for number in range(200):
        if number % 4:
            raw, data = (
                await trio.open_tcp_stream("127.0.0.1", server.api.base_url.port),
                dice.choice(requests).encode(),
            )
        else:
            raw, data = await raw_socket(server), frames
        async with raw:
            with suppress(trio.BrokenResourceError):
                await raw.send_all(data := garbled(data, dice))
                await trio.testing.wait_all_tasks_blocked()
                await raw.send_eof()
            assert b"HTTP/1.1 500" not in await read_raw(raw), data
    await eventually(lambda: len(all_tasks()) <= tasks)
    assert capacity.connections == capacity.requests.total == capacity.buffered.total == 0
    ok(await server.api.get("/readyz"))
