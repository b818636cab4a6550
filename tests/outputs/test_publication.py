import json
import os
import re
import sys
import threading

import pytest
import trio

from greenroom_storage.values import digest_of
from tests.support.api import SESSIONS, eventually, ok, refusal
from tests.support.ledger import ledger
from tests.support.servers import ROOT
from tests.support.worker import INTERNAL, extent

from .conftest import replace_writer, sql, start_worker
from .test_artifacts import content_of

pytestmark = pytest.mark.slow_on_postgres

CODE = "managed_tool_publication_"
CONFLICT = (409, "managed_tool_result_conflict")
MISMATCH = (400, "managed_tool_result_digest_mismatch")
QUOTA = (507, f"{CODE}quota_exhausted")


async def results_of(api, session):
    async def probe():
        return [
            e["data"]["result"] for e in await api.events(session) if e["type"] == "item.tool_result.updated"
        ]

    return await eventually(probe)


def on_journal(statements):
    return [sql for sql, _ in statements if re.search(r"\bjournal\b", sql)]


async def test_the_whole_path_delivers_once(server, worker):
    producer = await worker.reserved(worker.turn)
    assert refusal(await producer.dispatch("0" * 64)) == MISMATCH
    ok(await producer.dispatch())
    ok(await producer.publish(1, b"world"))
    assert ok(await producer.call("streams/stdout/prefix")) == extent() | {"sealed": False}
    ok(await producer.publish(0, b"\x1b[1mhello ", operation="first"))
    assert refusal(await producer.finish()) == CONFLICT
    ok(await producer.seal(b"\x1b[1mhello ", b"world"))
    ok(await producer.seal(stream="stderr"))
    assert refusal(await producer.publish(2, b"late")) == CONFLICT
    terminal = ok(await producer.finish())["terminal"]
    assert ok(await producer.call("finished", method="GET"))["terminal"] == terminal
    assert refusal(await producer.commit_receipt(producer.receipt({"digest": "0" * 64}))) == CONFLICT

    body = producer.receipt(terminal)
    receipts = [ok(await producer.commit_receipt(body)) for _ in range(3)]
    assert receipts == [receipts[0]] * 3 and receipts[0]["decision"] == "committed"
    await eventually(lambda: sql(server, "SELECT 1 FROM publications WHERE delivered"))
    (result,) = await results_of(server.api, worker.session)
    assert (result["capture_status"], result["preview"]["text"]) == ("complete", "hello world")
    assert [await content_of(server.api, a) for a in result["artifacts"]] == [b"\x1b[1mhello world", b""]
    assert (await server.api.items(worker.session))[-1]["attributes"]["result"] == result


async def test_slots_are_written_once_and_operations_replay(worker):
    producer = await worker.reserved(worker.turn)
    receipt = ok(await producer.publish(0, b"a", operation="op"))
    assert (
        ok(await producer.publish(0, b"a", operation="op")) == ok(await producer.publish(0, b"a")) == receipt
    )
    assert (
        refusal(await producer.publish(0, b"b"))
        == refusal(await producer.publish(1, b"a", operation="op"))
        == CONFLICT
    )
    assert ok(await producer.call("operations/op", method="GET")) == {
        "state": "SUCCEEDED",
        "receipt": receipt,
    }
    assert refusal(await producer.call("operations/other", method="GET")) == (404, f"{CODE}operation_unknown")
    assert (
        refusal(await producer.publish(1, b"b", headers={"X-Qwen-Tool-Segment-Digest": "0" * 64})) == MISMATCH
    )
    assert refusal(await producer.seal(b"b")) == refusal(await producer.seal()) == MISMATCH
    wrong = {"X-Qwen-Tool-Publication-Token": "x" * 43}
    assert refusal(await producer.publish(1, b"b", headers=wrong)) == (403, f"{CODE}token_invalid")
    assert refusal(await producer.publish(1, b"x" * (16 * 2**20 + 1))) == (413, "payload_too_large")


async def test_seal_and_finish_rehash_what_is_stored(server, worker, tmp_path):
    producer = await worker.reserved(worker.turn)
    ok(await producer.publish(0, b"good"))
    (blob,) = (tmp_path / "data/blobs" / worker.session).iterdir()
    blob.write_bytes(b"evil")
    assert refusal(await producer.seal(b"good")) == refusal(await producer.seal(b"evil")) == MISMATCH
    blob.write_bytes(b"good")
    ok(await producer.seal(b"good"))
    ok(await producer.seal(stream="stderr"))
    blob.write_bytes(b"evil")
    assert refusal(await producer.finish()) == MISMATCH


async def test_reserve_needs_the_journals_evidence(worker):
    producer = await worker.intend(worker.turn)
    await worker.append()
    sequence, ref = producer.binding["intentSequence"], producer.binding["argsRef"]
    for change in (
        {"intentSequence": 0},
        {"intentSequence": sequence + 1},
        {"intentSequence": sequence + 9},
        {"executionCallId": "other"},
        {"argsRef": ref | {"digest": "0" * 64}},
        {"turnId": "turn_unknown"},
    ):
        assert refusal(await producer.reserve(**change)) == (409, f"{CODE}evidence_missing"), change
    assert refusal(await producer.reserve(activationId="other")) == (409, f"{CODE}activation_fenced")
    assert ok(await producer.reserve()) == ok(await producer.reserve())
    assert (
        refusal(await producer.reserve(size=5))
        == refusal(await producer.reserve(publicationId="again"))
        == CONFLICT
    )


async def lose_writer(server, worker, producer):
    await replace_writer(server, worker)


async def release_activation(server, worker, producer):
    await worker.activate(phase="released")


async def expire_activation(server, worker, producer):
    await worker.activate(phase="active", expiresAt=1)


async def drop_expiry(server, worker, producer):
    await worker.activate(phase="active", expiresAt="never")


async def fence(server, worker, producer):
    assert ok(await producer.grant("fence"))["state"] == "FENCED"


@pytest.mark.parametrize(
    ("cause", "code"),
    [
        (lose_writer, "writer_fenced"),
        (release_activation, "activation_fenced"),
        (expire_activation, "activation_fenced"),
        (drop_expiry, "activation_fenced"),
        (fence, "fenced"),
    ],
)
async def test_a_fenced_producer_cannot_publish_a_byte(server, worker, tmp_path, monkeypatch, cause, code):
    producer = await worker.reserved(worker.turn)
    ok(await producer.publish(0, b"before"))
    await cause(server, worker, producer)
    with ledger(monkeypatch) as statements:
        for response in (
            await producer.publish(1, b"after"),
            await producer.dispatch(),
            await producer.call("streams/stdout/prefix"),
            await producer.seal(b"before"),
            await producer.finish("partial"),
        ):
            assert refusal(response) == (409, CODE + code)
        assert (await producer.grant("renew")).status_code == 409
    assert on_journal(statements) == []
    assert [blob.read_bytes() for blob in (tmp_path / "data/blobs" / worker.session).iterdir()] == [b"before"]

    (result,) = await results_of(server.api, worker.session)
    assert (result["capture_status"], result["reason_code"]) == ("partial", "producer_lost")
    assert (
        result["artifacts"][0]["partial"]
        and await content_of(server.api, result["artifacts"][0]) == b"before"
    )


async def test_a_takeover_during_an_upload_leaves_nothing(server, worker, tmp_path, monkeypatch):
    producer, blobs = await worker.reserved(worker.turn), server.core.blobs
    entered, proceed, put = threading.Event(), threading.Event(), blobs.put

    def slow_put(key, data):
        entered.set()
        proceed.wait()
        put(key, data)

    async def upload():
        assert refusal(await producer.publish(0, b"late", operation="op")) == (409, f"{CODE}writer_fenced")

    monkeypatch.setattr(blobs, "put", slow_put)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(upload)
        try:
            await eventually(entered.is_set)
            assert ok(await producer.call("operations/op", method="GET")) == {"state": "PENDING"}
            assert refusal(await producer.publish(1, b"x")) == (409, f"{CODE}busy")
            await replace_writer(server, worker)
        finally:
            proceed.set()
    await results_of(server.api, worker.session)
    await server.core.retention.collect()
    assert list((tmp_path / "data/blobs" / worker.session).iterdir()) == []


@pytest.mark.parametrize("depth", [0, 60])
async def test_statement_budgets_hold_at_any_depth(worker, monkeypatch, depth):
    producer = await worker.reserved(worker.turn)
    for _ in range(depth):
        await worker.append()
    with ledger(monkeypatch) as statements:
        ok(await producer.grant("renew"))
    assert len(on_journal(statements)) == 2
    with ledger(monkeypatch) as statements:
        ok(await producer.dispatch())
        ok(await producer.publish(0, b"x"))
        ok(await producer.call("streams/stdout/prefix"))
        ok(await producer.seal(b"x"))
        ok(await producer.finish("partial"))
    assert statements and on_journal(statements) == []


async def test_renew_notices_a_gap_in_the_chain(server, worker):
    producer = await worker.reserved(worker.turn)
    await worker.append()
    await worker.append()
    await sql(server, "DELETE FROM journal WHERE revision = $1", worker.head.revision - 1)
    assert refusal(await producer.grant("renew")) == (500, "managed_session_journal_corrupt")


STAMP = "SELECT activation_revision, activation_phase FROM journal_heads"


@pytest.mark.parametrize(
    "damage", ["activation_revision = 1", "activation_id = NULL, activation_revision = NULL"]
)
async def test_a_bad_stamp_rescans_once_and_no_commit_hides_it(server, worker, monkeypatch, damage):
    producer = await worker.reserved(worker.turn)
    await sql(server, f"UPDATE journal_heads SET {damage}")
    before = await sql(server, STAMP)
    for _ in range(110):
        await worker.append()
    assert await sql(server, STAMP) == before
    for ordinal, rescans in (0, True), (1, False):
        with ledger(monkeypatch) as statements:
            ok(await producer.publish(ordinal, b"x"))
        assert bool(on_journal(statements)) == rescans
    assert await sql(server, STAMP) == [(worker.head.revision, "active")]


async def test_a_rescan_believes_the_journals_last_activation(server, worker):
    producer = await worker.reserved(worker.turn)
    payload = {"activationId": "a", "epoch": 1, "expiresAt": "9e15"}
    events = [("activation.changed", payload | {"phase": phase}) for phase in ("active", "revoked")]
    ok(await worker.commit(worker.compose(*events)))
    await sql(server, "UPDATE journal_heads SET activation_phase = 'active', activation_revision = 2")
    assert refusal(await producer.publish(0, b"x")) == (409, f"{CODE}activation_fenced")
    assert await sql(server, STAMP) == [(worker.head.revision, "revoked")]


async def test_an_over_wide_activation_blanks_the_columns_and_its_backfill_writes_nothing(
    server, worker, monkeypatch
):
    producer = await worker.reserved(worker.turn)
    await worker.activate(activationId="x" * 513)
    assert await sql(server, STAMP) == [(None, None)]
    with ledger(monkeypatch) as statements:
        assert refusal(await producer.publish(0, b"x")) == (409, f"{CODE}activation_fenced")
    assert on_journal(statements) and not [sql for sql, _ in statements if "INTO journal_heads" in sql]


async def test_quotas_are_held_shrunk_and_returned(serve):
    quotas = {"execution_bytes": 100, "session_bytes": 150, "tenant_bytes": 220, "active_captures": 2}
    async with serve(internal=INTERNAL, artifacts=quotas, retention={"deletion_grace": 0}) as server:
        worker, neighbour = await start_worker(server), await start_worker(server)
        first, second = await worker.intend(worker.turn, "first"), await worker.intend(worker.turn, "second")
        third = await neighbour.intend(neighbour.turn)

        async def refused_by(producer, size):
            response = await producer.reserve(size)
            assert refusal(response) == QUOTA
            return re.search(r"artifacts\.(\w+)", response.text)[1]

        assert await refused_by(first, 101) == "execution_bytes"
        ok(await first.reserve(100))
        assert await refused_by(second, 51) == "session_bytes"
        ok(await first.publish(0, b"x" * 50))
        assert refusal(await first.publish(1, b"x" * 51)) == QUOTA
        ok(await first.finish("partial"))
        ok(await second.reserve(100))
        assert await refused_by(third, 71) == "tenant_bytes"
        ok(await third.reserve(10))
        assert await refused_by(await neighbour.intend(neighbour.turn, "fourth"), 1) == "active_captures"

        ok(await server.api.command("DELETE", f"{SESSIONS}/{worker.session}"))
        await eventually(lambda: sql(server, "SELECT 1 FROM retirements WHERE stage = 'collected'"))
        assert await sql(server, "SELECT size, captures FROM output_usage") == [(10, 1), (10, 1)]
        assert not (server.core.blobs.location / worker.session).exists()


async def test_the_example_worker(server):
    session = await server.api.create()
    turn = (await server.api.turn(session, "hi"))[0]["turn_id"]
    environment = os.environ | {"GREENROOM_URL": server.url, "GREENROOM_INTERNAL__KEY": INTERNAL["key"]}
    for _ in range(2):  # the second continues the first's journal
        command = [
            sys.executable,
            ROOT / "examples/worker/worker.py",
            session,
            turn,
            "seq 500000; echo oops >&2; exit 3",
        ]
        done = await trio.run_process(command, env=environment, capture_stdout=True)
        assert json.loads(done.stdout)["decision"] == "committed"
    result = (await results_of(server.api, session))[0]
    assert (result["execution_status"], result["exit_code"]) == ("error", 3)
    stdout = "".join(f"{number}\n" for number in range(1, 500_001)).encode()
    assert [artifact["sha256"] for artifact in result["artifacts"]] == [
        digest_of(stdout),
        digest_of(b"oops\n"),
    ]
