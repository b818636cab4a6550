"""Faults that other agent servers have had. docs/reliability.md lists them all, with their tests."""

import json
import shutil
import statistics
import sys
import time
from contextlib import asynccontextmanager, suppress

import pytest
import trio

from greenroom_actors.sessions.tool_calls import OUTPUT_LIMIT
from tests.contract.support import (
    PIECE,
    Puppet,
    conversation,
    quiet,
    send_raw,
    settled,
)
from tests.contract.test_costs import add_history, measure_postgres, measure_sqlite
from tests.contract.test_sse import FRAME, request_line
from tests.outputs.test_artifacts import AGENTS, content_of, result_in, stdout_of
from tests.support.agents import script
from tests.support.api import SESSIONS, Api, blocks, eventually, ok, refusal, text_of
from tests.support.ledger import ledger
from tests.support.postgres import free_port
from tests.support.revocation import check_revoked_key

from .support import JSON, Process

pytestmark = pytest.mark.slow_on_postgres

SEARCH = "/v1/agents/search"
YOLO = '[agents.yolo]\npython = "tests.support.agents:scripted"\napproval = "yolo"\n'


def said(items):
    return "".join(p["text"] for item in items for p in item["content"] if p["type"] == "output_text")


async def test_a_late_joiner_sees_the_whole_message_that_is_being_written(serve):
    puppet = Puppet()
    async with serve(agents={"puppet": puppet.agent}) as server:
        api = server.api
        session = await api.create("puppet")
        async with api.follow(session) as first, puppet.turn(api, session) as turn:
            for text in "one ", "two ":
                await turn.say(text)
                await first.until("item.output_text.delta")
            history = await api.read(f"{session}/transcript")
            async with api.follow(session, history["covered_sequence"]) as late:
                while history["covered_sequence"] + len(late.events) < len(first.events):
                    await late.next_frame()
                assert said(history["items"]) + text_of(late.events) == text_of(first.events) == "one two "
                await turn.say("three")
                for stream in first, late:
                    await stream.until("item.output_text.delta")
                assert (
                    said(history["items"]) + text_of(late.events) == text_of(first.events) == "one two three"
                )


@pytest.mark.soak
async def test_200_mb_flow_past_a_stalled_reader_in_flat_memory(tmp_path, database_url):
    pieces = 200_000_000 // len(PIECE)

    async def count_text(raw):
        total, rest, ended = 0, b"", False
        while not ended:
            data = await raw.receive_some(2**20)
            assert data, "the stream was cut"
            whole, separator, rest = (rest + data).rpartition(b"\n\n")
            events = [json.loads(data) for _, data in FRAME.findall(whole + separator)]
            total, ended = total + len(text_of(events)), any(event["terminal"] for event in events)
        return total

    with Process(tmp_path, database_url) as server:
        async with server.api() as api:
            session = await api.create("flood")
            stalled, stuck, prompt = [
                await send_raw(server.raw, request_line(session, "1.0")) for _ in range(3)
            ]
            async with stalled, stuck, prompt:
                before = server.memory()
                ok(await api.submit(session, str(pieces)))
                assert await count_text(prompt) == pieces * len(PIECE)
                assert server.memory("VmHWM") - before < 100_000_000
                assert await count_text(stalled) == pieces * len(PIECE)
                assert server.stop() == 0
    shutil.rmtree(tmp_path / "data")


@asynccontextmanager
async def nginx_before(url, folder, directives):
    """Nothing is set but where its files go, what it passes to, and `directives`."""
    if (program := shutil.which("nginx")) is None:
        pytest.skip("nginx is not on PATH")
    port = free_port()
    paths = "".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}} "
        f"http {{ access_log off; {paths}"
        f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {url}; {directives} }} }} }}"
    )

    async def listening():
        with suppress(OSError):
            await (await trio.open_tcp_stream("127.0.0.1", port)).aclose()
            return True

    process = await trio.lowlevel.open_process([program, "-p", folder, "-e", "stderr", "-c", "nginx.conf"])
    try:
        await eventually(listening)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()


@pytest.mark.timeout(240)
@pytest.mark.parametrize(
    ("silence", "directives", "events"),
    [
        (2.5, "proxy_read_timeout 2s;", {"heartbeat_interval": 0.2}),
        pytest.param(130, "", {}, marks=pytest.mark.soak),
    ],
    ids=["short", "defaults"],
)
async def test_a_stream_holds_behind_nginx_while_a_tool_is_silent(
    serve, tmp_path, silence, directives, events
):
    async with (
        serve(agents=AGENTS, events=events) as server,
        nginx_before(server.url, tmp_path, directives) as url,
        Api(url, server.api.key) as api,
    ):
        # A few small events would sit in nginx's buffer for good, were it allowed to keep them.
        events = await api.turn(await api.create("runner"), f"sleep {silence}; echo done")
        assert result_in(events)["preview"]["text"] == "done\n"


@pytest.mark.soak
async def test_a_tool_that_outlasts_the_lease_runs_once(serve, tmp_path):
    async with serve(agents=AGENTS, cluster={"lease": 3}, sessions={"idle_timeout": 1}) as server:
        session = await server.api.create("runner", workspace="app")
        events = await server.api.turn(session, "echo ran >> count; sleep 8")
    assert (events[-1]["type"], (tmp_path / "app/count").read_text()) == ("turn.completed", "ran\n")


async def test_a_prompt_whose_answer_was_never_read_makes_one_turn_across_a_restart(serve):
    async with serve() as server:
        session = await server.api.create()
        body = json.dumps({"type": "agent.session.input.message", "input": blocks("hi")}).encode()
        headers = JSON | {"Content-Length": len(body), "Idempotency-Key": "k"}
        async with await send_raw(server, f"POST {SESSIONS}/{session}/events HTTP/1.1", headers, body):
            (turn,) = await eventually(lambda: server.api.pages(f"{session}/turns"))
    async with serve() as server:
        again = ok(await server.api.submit(session, "hi", key="k"))
        assert (again["turn_id"], again["replayed"]) == (turn["id"], True)
        assert refusal(await server.api.submit(session, "other", key="k")) == (409, "idempotency_conflict")
        assert len(await server.api.pages(f"{session}/turns")) == 1


@pytest.mark.parametrize("long", [5000, pytest.param(60_000, marks=pytest.mark.soak)])
async def test_opening_and_prompting_after_a_restart_cost_the_same_at_any_length(
    serve, database_url, monkeypatch, long
):
    """The cost is the database's own count of the work that all the reads take."""
    measure = measure_postgres if database_url.startswith("postgres") else measure_sqlite
    async with serve() as server:
        sessions = [await conversation(server.api, 1) for _ in range(2)]
    async with serve() as server:
        for session, events in zip(sessions, (500, long), strict=True):
            await add_history(server, session, events)
    costs = []
    async with serve() as server:
        for session in sessions:
            await quiet(server)
            with ledger(monkeypatch) as statements:
                await server.api.read(f"{session}/transcript")
                await server.api.turn(session, "again")
                await server.api.read(f"{session}/transcript")
            reads = {
                sql: args
                for sql, args in statements
                if sql.lstrip().startswith(("SELECT", "WITH")) and session in str(args)
            }
            costs.append(
                {
                    sql: (await server.database.snapshot(measure, sql, args))[0]
                    for sql, args in reads.items()
                    if "FOR UPDATE" not in sql
                }
            )
    short, dearer = costs
    assert len(short) >= 4
    assert {sql: cost for sql, cost in dearer.items() if cost > 2 * short.get(sql, 100) + 20} == {}


@pytest.mark.soak
async def test_an_export_a_search_and_50_mb_of_output_hold_up_no_other_session(tmp_path, database_url):
    delays = []

    async def neighbour():
        session = await api.create()
        while True:
            started = time.monotonic()
            await api.turn(session, "hi")
            delays.append(time.monotonic() - started)
            await trio.sleep(0.01)

    async def export():
        for _ in range(5):  # unparsed, or this process would be the slow one
            assert (await api.get(f"{SESSIONS}/{large}/export")).is_success
        assert len(await api.pages(f"{large}/export", limit=20)) == 2001

    async def search():
        for number in range(100):
            await api.read(SEARCH, query=f"common word{number}")

    async def output():
        events = await api.turn(await api.create("yolo"), script(["run", "head -c 50000000 /dev/urandom"]))
        assert len(await content_of(api, result_in(events)["artifacts"][0])) == 50_000_000

    with Process(tmp_path, database_url, YOLO) as server:
        async with server.api() as api:
            large = await api.create("scripted")
            steps = [["tool", {"id": f"{n}", "output": f"common word{n} " * 20}] for n in range(2000)]
            await api.turn(large, script(*steps))
            await settled(api, large)
            async with trio.open_nursery() as watching:
                watching.start_soon(neighbour)
                async with trio.open_nursery() as nursery:
                    for load in export, search, output:
                        nursery.start_soon(load)
                watching.cancel_scope.cancel()
    print(f"{len(delays)} Turns: median {statistics.median(delays):.3f} s, worst {max(delays):.3f} s")
    assert len(delays) > 5 and max(delays) < 1


async def test_nul_and_other_encodings_come_back_alike_and_spoil_nothing(serve):
    odd = b"nul\0 " + "utf16é".encode("utf-16") + b" bad\xff\xc3"
    shown = odd.decode(errors="replace").replace("\0", "\ufffd")
    async with serve(agents=AGENTS) as server:
        api = server.api
        session = await api.create("runner", title="odd\ud83d")
        command = f"{sys.executable} -c \"import os; os.write(1, bytes.fromhex('{odd.hex()}'))\""
        assert await content_of(api, await stdout_of(api, command, session)) == odd
        assert (await api.items(session))[-1]["attributes"]["output"] == shown
        assert (await api.turn(session, "true"))[-1]["type"] == "turn.completed"

        echoing = await api.create()
        assert text_of(await api.turn(echoing, "needle\0in\udcffit")) == "You said: needle\ufffdin\ufffdit"

        async def found():
            return len(ok(await api.get(f"{SEARCH}?query=needle%00in%00it"))["data"]) == 2

        await eventually(found)
        assert ok(await api.get(f"{SEARCH}?query=%ff%fen%00%ed%a0%bd"))["data"] == []
        response = await api.command("PATCH", f"{SESSIONS}/{session}", {"title": "nul\0"})
        assert ok(response) and (await api.read(session))["metadata"]["title"] == "nul\ufffd"


async def test_an_emoji_across_the_truncation_limit_is_kept_whole_or_left_out(api):
    session = await api.create("scripted")
    outputs = ["x" * shift + "😀" * OUTPUT_LIMIT + "\ud83d" + "x" * shift for shift in range(4)]
    events = await api.turn(session, script(*[["tool", {"id": o[:4], "output": o}] for o in outputs]))
    streamed = [event["data"]["output"] for event in events if event["type"] == "item.tool_call.updated"]
    assert [item["attributes"]["output"] for item in (await api.items(session))[1:]] == streamed
    assert all("😀" in text and text.count("\ufffd") <= 1 and len(text) < OUTPUT_LIMIT for text in streamed)
    assert text_of(await api.turn(session, script(["say", "next"]))) == "next"


async def test_a_revoked_key_ends_an_idle_stream_a_busy_socket_and_a_download(serve):
    async with serve(agents=AGENTS, artifacts={"read_revalidation_interval": 0.5}) as server:
        await check_revoked_key(server, server)
