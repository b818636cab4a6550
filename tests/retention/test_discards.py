"""What a living Session no longer needs."""

from functools import partial

import pytest

from greenroom_actors.journal import snapshots
from greenroom_actors.outputs.publications import Publications
from greenroom_storage.errors import Unavailable
from greenroom_storage.queries import discards, leases, resources
from tests.outputs.conftest import sql
from tests.outputs.test_artifacts import content_of
from tests.outputs.test_publication import results_of
from tests.support.api import eventually, ok, refusal
from tests.support.worker import attachment

from .support import (
    SETTINGS,
    collector,
    delete,
    files_under,
    reaches,
    retirement,
    settled,
    snapshot,
    worker_on,
)


@pytest.fixture
async def server(serve):
    async with serve(**SETTINGS) as server:
        yield server


@pytest.fixture
async def worker(server):
    await server.api.turn(session := await server.api.create(), "hi")
    return await worker_on(server, session)


async def collect_due(server):
    await sql(server, "UPDATE discards SET due_at = 1")
    await collector(server).collect()


def crash_after_put(patch):
    """The blob is written, and the server never gets to say so."""
    put, add = Publications._put, discards.add

    def lost(*args):
        put(*args)
        raise Unavailable("storage_unavailable", "Lost.")

    async def announce_only(tx, session_id, kind, names, delay_ms=0):
        if delay_ms:
            await add(tx, session_id, kind, names, delay_ms)

    patch.setattr(Publications, "_put", lost)
    patch.setattr(discards, "add", announce_only)


async def test_an_abandoned_upload_goes_once_nothing_can_claim_it(server, worker, tmp_path, monkeypatch):
    producer = await worker.reserved(worker.turn)
    with monkeypatch.context() as patch:
        crash_after_put(patch)
        for ordinal, data in enumerate([b"sent again", b"abandoned"]):
            assert refusal(await producer.publish(ordinal, data)) == (503, "storage_unavailable")
    await collect_due(server)
    assert len(files_under(tmp_path / "data/blobs" / worker.session)) == 2

    ok(await producer.publish(0, b"sent again"))
    ok(await producer.publish(1, b", and other bytes"))
    (blob,) = [f for f in files_under(tmp_path / "data/blobs" / worker.session) if b"sent" in f.read_bytes()]
    # As a node would that lost the race for this segment.
    await server.database.write(discards.add, worker.session, "upload", [blob.name])
    ok(await producer.grant("fence"))
    await collect_due(server)
    assert len(files_under(tmp_path / "data/blobs" / worker.session)) == 2
    assert not await sql(server, "SELECT 1 FROM discards")
    (result,) = await results_of(server.api, worker.session)
    assert await content_of(server.api, result["artifacts"][0]) == b"sent again, and other bytes"


async def test_a_session_is_not_collected_under_an_upload(server, worker, tmp_path, monkeypatch):
    producer = await worker.reserved(worker.turn)
    with monkeypatch.context() as patch:
        crash_after_put(patch)
        await producer.publish(0, b"on its way")
    await delete(server.api, worker.session)
    await reaches(server, worker.session, "retired")
    await collector(server).collect()
    assert (await retirement(server, worker.session))["blockers"] == ["grace_period", "put_unresolved"]
    await collect_due(server)
    assert (await retirement(server, worker.session))["stage"] == "collected"
    assert not (tmp_path / "data/blobs" / worker.session).exists()


async def test_a_superseded_body_is_freed_unless_it_is_referenced_or_leased(server):
    api, bodies = server.api, partial(sql, server, "SELECT id FROM resources ORDER BY id")
    await api.turn(session := await api.create(), "x" * 70_000)
    items, both = await api.items(session), await bodies()
    assert len(both) == 2

    # A rebuild drops both references, and makes the same ones again.
    ok(await api.post(f"/v1/admin/sessions/{session}/rebuild"))
    await eventually(lambda: settled(server, session))
    assert len(await sql(server, "SELECT 1 FROM discards")) == 2
    await collect_due(server)
    assert (await bodies(), await api.items(session)) == (both, items)

    await server.database.write(resources.release_slice, session, "message", 1)
    await server.database.write(leases.take, (session, "lease"), 60_000)
    await collect_due(server)
    assert await bodies() == both
    await sql(server, "UPDATE read_leases SET expires_at = 1")
    await collect_due(server)
    assert await bodies() == await sql(server, "SELECT resource_id FROM resource_references")
    assert len(await bodies()) == 1 and not await sql(server, "SELECT 1 FROM discards")


async def test_a_snapshot_that_never_landed_loses_its_pins(server, worker, monkeypatch):
    async def never(*args):
        raise Unavailable("storage_unavailable", "Lost.")

    pinned = partial(sql, server, "SELECT DISTINCT owner_key FROM resource_references ORDER BY 1")
    await worker.append(resources=(attachment("file", b"bytes"),))
    ok(await snapshot(worker, "landed"))
    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "_land", never)
        assert refusal(await snapshot(worker, "lost"))[0] == 503
    assert await pinned() == [("3",), ("landed",), ("lost",)]
    await collect_due(server)
    assert await pinned() == [("3",), ("landed",)]
    assert (await worker.get("resources/file")).content == b"bytes"
