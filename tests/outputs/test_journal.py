import base64
import json

import pytest

from greenroom_actors.journal.activation import read_expiry
from greenroom_actors.journal.documents import SessionKey
from greenroom_storage.values import digest_of
from tests.support.agents import script
from tests.support.api import SESSIONS, ok, refusal
from tests.support.worker import INTERNAL, Worker, attachment, records_of

from .conftest import replace_writer, sql

pytestmark = pytest.mark.slow_on_postgres

WRITER_CONFLICT = (409, "managed_session_writer_conflict")
MALFORMED = (400, "invalid_managed_session_store_request")


async def test_internal_routes_are_off_by_default(serve):
    async with serve() as server:
        worker = Worker(await server.client(INTERNAL["key"]), await server.api.create())
        assert refusal(await worker.acquire()) == (404, "not_found")


async def test_only_the_internal_key_opens_them_and_it_opens_nothing_else(server, worker):
    assert refusal(await Worker(server.api, worker.session).acquire()) == (401, "authentication_required")
    assert refusal(await worker.http.get(SESSIONS)) == (401, "invalid_credential")


async def test_a_wrong_scope_looks_like_a_missing_session(worker):
    missing = (404, "managed_session_not_found")
    assert refusal(await Worker(worker.http, "no-such-session").acquire()) == missing
    assert refusal(await worker.get("restore", workspaceId="app")) == missing
    worker.headers["X-Qwen-Tenant-Id"] = "other"
    assert refusal(await worker.acquire()) == missing


async def test_generations(server, worker):
    rival = Worker(worker.http, worker.session, "rival")
    assert refusal(await rival.acquire()) == WRITER_CONFLICT
    again = ok(await worker.acquire())
    assert (again["writerGeneration"], again["replayed"]) == (1, True)
    assert (
        ok(await worker.post("writers:renew", **worker.owner, leaseMillis=1000))["leaseUntil"]
        == again["leaseUntil"]
    )

    seals = [ok(await worker.post("writers:seal", **worker.owner))["replayed"] for _ in range(2)]
    assert seals == [False, True]
    assert refusal(await worker.post("writers:renew", **worker.owner, leaseMillis=1000)) == WRITER_CONFLICT
    assert ok(await rival.acquire())["writerGeneration"] == 2
    assert refusal(await worker.commit(worker.compose(("note", {})))) == WRITER_CONFLICT
    assert refusal(await worker.get("transactions")) == WRITER_CONFLICT

    await sql(server, "UPDATE journal_heads SET lease_until = 1")
    assert refusal(await rival.commit(rival.compose(("note", {})))) == WRITER_CONFLICT
    assert ok(await rival.post("writers:seal", **rival.owner))["state"] == "SEALED"


async def test_an_identical_retry_replays_even_after_the_lease(server, worker):
    body, other = (worker.compose(("note", {"n": n}), command="c") for n in (1, 2))
    first = ok(await worker.commit(body))
    await replace_writer(server, worker)
    assert ok(await worker.commit(body)) == first | {"replayed": True}
    assert refusal(await worker.commit(other)) == (409, "managed_session_idempotency_conflict")


async def test_a_commit_must_continue_the_head(worker):
    stale = worker.compose(("note", {}))
    await worker.append()
    assert refusal(await worker.commit(stale)) == (409, "managed_session_head_conflict")
    fallen = worker.compose(("note", {}), activation_epoch=0)
    assert refusal(await worker.commit(fallen)) == (409, "managed_session_activation_conflict")


def rewritten(body, old, new):
    records = base64.b64decode(body["recordBytesBase64"])
    assert old in records
    records = records.replace(old, new, 1)
    return body | {
        "recordBytesBase64": base64.b64encode(records).decode(),
        "recordDigest": digest_of(records),
    }


async def test_bad_lines_are_refused_and_nothing_is_written(worker):
    good = worker.compose(("note", {"n": 1}))
    deep = json.loads('{"a":' * 70 + "1" + "}" * 70)
    bad = {
        "another Session": worker.compose(("note", {}), key=SessionKey(tenant_id="default", session_id="x")),
        "unknown version": rewritten(good, b'"v":1', b'"v":2'),
        "duplicate key": rewritten(good, b'"n":1', b'"n":1,"n":1'),
        "eventsDigest": rewritten(good, b'"n":1', b'"n":2'),
        "one line for each": rewritten(good, b"\n", b"\n\n"),
        "must be managed_session_event_v1": rewritten(good, b"_event_v1", b"_event_v2"),
        "recordDigest": good | {"recordDigest": "0" * 64},
        "marker": good | {"commitDigest": "0" * 64},
        "deeper": worker.compose(("note", deep)),
        "latestCheckpoint": worker.compose(("note", {}), latest_checkpoint_resource_id="absent"),
        "reserved": worker.compose(("note", {}), resources=(attachment("message-parts:0", b"x"),)),
    }
    for reason, body in bad.items():
        response = await worker.commit(body)
        assert refusal(response) == MALFORMED and reason in response.text, reason
    large = worker.compose(("note", {}), resources=(attachment("big", b"x" * (2**16 + 1)),))
    assert refusal(await worker.commit(large)) == (413, "managed_session_payload_too_large")
    assert ok(await worker.get("restore"))["journalRevision"] == 2
    ok(await worker.commit(good))


async def test_resources_are_immutable_and_a_checkpoint_pointer_stays(worker):
    state = attachment("state", b"\0\xff", "managed-checkpoint")
    await worker.append(resources=(state,), latest_checkpoint_resource_id="state")
    await worker.append()
    assert ok(await worker.get("restore"))["latestCheckpointResourceId"] == "state"
    assert (await worker.get("resources/state")).content == b"\0\xff"

    other = worker.compose(("note", {}), resources=(attachment("state", b"other", "managed-checkpoint"),))
    assert refusal(await worker.commit(other)) == (409, "managed_session_resource_conflict")
    absent = worker.compose(("note", {}), resources=(attachment("absent", b"x"),))
    del absent["resources"][0]["bytesBase64"]
    assert refusal(await worker.commit(absent)) == (409, "managed_session_resource_missing")


async def read_all(worker, path, member):
    found, page = [], {"hasMore": True, "nextRevision": 0}
    while page["hasMore"]:
        page = ok(await worker.get(path, afterRevision=page["nextRevision"], limit=3))
        found += page[member]
    return found


async def test_paging_returns_what_was_sent_and_notices_damage(server, worker):
    sent = []
    for number in range(6):
        sent.append(worker.compose(("note", {"text": f"é{number}"})))
        ok(await worker.commit(sent[-1]))
    stored = await read_all(worker, "transactions", "transactions")
    assert [t["recordBytesBase64"] for t in stored[2:]] == [t["recordBytesBase64"] for t in sent]

    await sql(server, "UPDATE journal SET lines = $1 WHERE revision = 7", b"{}\n")
    await sql(server, "DELETE FROM journal WHERE revision = 2")
    for after in 0, 5:
        assert refusal(await worker.get("transactions", afterRevision=after)) == (
            500,
            "managed_session_journal_corrupt",
        )


async def publish_snapshot(worker, name, **changes):
    head = worker.head
    expected = {
        "expectedJournalRevision": head.revision,
        "expectedCommittedSequence": head.committed_sequence,
        "expectedLastCommitDigest": head.last_commit_digest,
    }
    return await worker.post(
        "journal-snapshots:publish", **worker.owner, snapshotId=name, **expected | changes
    )


async def test_a_snapshot_and_the_tail_restore_the_whole_journal(server, worker):
    for number in range(105):
        await worker.append(resources=(attachment(f"r{number % 3}", b"%d" % (number % 3)),))
    published = ok(await publish_snapshot(worker, "s1"))
    assert ok(await publish_snapshot(worker, "s1")) == published | {"replayed": True}
    assert (published["snapshot"]["pageCount"], published["snapshot"]["resourceCount"]) == (107, 3)
    await worker.append()
    assert refusal(await publish_snapshot(worker, "s1")) == (409, "managed_session_snapshot_conflict")
    assert refusal(await publish_snapshot(worker, "s2", expectedJournalRevision=3)) == (
        409,
        "managed_session_head_conflict",
    )

    successor = await replace_writer(server, worker)
    assert "nativeSnapshot" not in ok(await successor.get("restore"))
    assert ok(await successor.get("restore", includeNativeSnapshot="true"))["nativeSnapshot"] == published
    assert ok(await successor.get("journal-snapshots/s1")) == published
    previous, restored = None, []
    for page in await read_all(successor, "journal-snapshots/s1/pages", "pages"):
        body = base64.b64decode(page["bytesBase64"])
        assert json.loads(body)["previousPageDigest"] == previous
        previous = digest_of(body)
        restored.append(json.loads(body)["transaction"])
    assert previous == published["snapshot"]["lastPageDigest"]
    tail = ok(await successor.get("transactions", afterRevision=107))["transactions"]
    assert restored + tail == await read_all(successor, "transactions", "transactions")

    pinned = await sql(
        server, "SELECT resource_id FROM resource_references WHERE owner_kind = 'native_snapshot'"
    )
    assert {row[0] for row in pinned} == {"r0", "r1", "r2", published["manifest"]["resourceId"]}
    assert await sql(server, "SELECT COUNT(*) FROM resources") == [(4,)]  # no page is stored


async def test_a_damaged_snapshot_says_so(server, worker):
    corrupt = (500, "managed_session_snapshot_corrupt")
    await worker.append(resources=(attachment("r", b"x"),))
    ok(await publish_snapshot(worker, "s1"))
    await sql(server, "UPDATE journal SET operation = 'other' WHERE revision = 2")
    assert refusal(await worker.get("journal-snapshots/s1/pages")) == corrupt
    await sql(server, "UPDATE resources SET body = $1 WHERE id = 'r'", b"y")
    assert refusal(await publish_snapshot(worker, "s2")) == corrupt
    assert refusal(await worker.get("journal-snapshots/s2")) == (404, "managed_session_snapshot_not_found")


async def test_the_sessions_actor_and_a_worker_take_turns(server):
    api = server.api
    session = await api.create("scripted", script(["run", "echo hi"]))
    worker = Worker(await server.client(INTERNAL["key"]), session)
    action = await api.pending_action(session)
    assert refusal(await worker.acquire()) == WRITER_CONFLICT
    async with api.follow(session) as stream:
        await api.answer(action, "allow")
        await stream.until()

    ok(await worker.acquire())
    journal = await read_all(worker, "transactions", "transactions")
    events = [line["managedSession"] for t in journal[1:] for line in records_of(t)[:-1]]
    assert [event["kind"] for event in events] == [
        "activation.changed",
        "action.changed",
        "action.changed",
        "tool.intent",
        "tool.receipt",
        "turn.settled",
        "activation.changed",
    ]
    assert events[2]["payload"]["decidedBy"] == "admin"
    assert (await api.turn(session, script(["run", "true"])))[-1]["data"]["code"] == WRITER_CONFLICT[1]
    assert (await api.turn(session, script(["say", "talk needs no journal"])))[-1]["type"] == "turn.completed"


async def test_deletion_fences_the_journal_for_good(server, worker):
    ok(await server.api.command("DELETE", f"{SESSIONS}/{worker.session}"))
    for response in await worker.acquire(), await worker.get("restore"):
        assert refusal(response) == (409, "tool_output_session_retired")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1700, 1700),
        (1.7e12, 1_700_000_000_000),
        ("1700", 1700),
        ("17e2", 1700),
        ("5.000", 5),
        (str(2**63 - 1), 2**63 - 1),
        *[
            (absent, None)
            for absent in (None, True, 1.5, "", "soon", "NaN", [1], 2**63, 10**4000, float("inf"))
        ],
        *[(absent, None) for absent in ("1e999999999", "1e-999999999", "1." + "0" * 20, "1" * 20)],
    ],
    ids=lambda value: str(value)[:20],
)
def test_expiry_is_read_leniently_and_cheaply(value, expected):
    assert read_expiry(value) == expected
