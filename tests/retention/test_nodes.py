"""Two nodes that share a database and a blob store, and no data directory."""

import trio

from greenroom_actors.outputs.publications import Publications
from greenroom_actors.retention import leases
from tests.cluster import conftest as cluster_fixtures
from tests.outputs.conftest import sql
from tests.outputs.test_artifacts import LARGE, content_of, result_in, stalled_download
from tests.outputs.test_publication import results_of
from tests.support.agents import script
from tests.support.api import eventually, ok, refusal
from tests.support.worker import INTERNAL

from .support import AT_ONCE, SETTINGS, collector, delete, reaches, retirement, worker_on

database_url, node = cluster_fixtures.database_url, cluster_fixtures.node


async def artifact_on(server, command):
    session = await server.api.create("free")
    return result_in(await server.api.turn(session, script(["run", command])))["artifacts"][0]


async def test_a_download_holds_off_another_nodes_collector_and_ends_at_its_next_chunk(node, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_EVERY", 0.05)
    patient = AT_ONCE | {"artifacts": {"read_revalidation_interval": 600}}
    async with node("a", **patient) as a, node("b", **patient) as b:
        artifact = await artifact_on(b, LARGE)
        session = artifact["session_id"]
        async with stalled_download(a.api, artifact) as completes:
            # The check before each chunk ends once the socket's buffers are full.
            await eventually(lambda: stalled(a))
            ((expiry,),) = await sql(b, "SELECT expires_at FROM read_leases")
            await eventually(lambda: sql(b, "SELECT 1 FROM read_leases WHERE expires_at > $1", expiry))
            await delete(b.api, session)
            await reaches(b, session, "retired")
            await b.core.retention.collect()
            assert (await retirement(b, session))["blockers"] == ["reader_active"]
            assert not await completes()
        await reaches(b, session, "collected")


def stalled(server):
    (download,) = server.core.downloads.active
    return trio.current_time() - download.progressed_at > 0.3


async def test_a_stalled_download_sees_another_nodes_deletion_within_a_window(node):
    async with node("a", artifacts={"read_revalidation_interval": 0.1}) as a, node("b", **SETTINGS) as b:
        artifact = await artifact_on(b, LARGE)
        async with stalled_download(a.api, artifact) as completes:
            await eventually(lambda: stalled(a))
            await delete(b.api, artifact["session_id"])
            await eventually(lambda: not a.core.downloads.active)
            assert not await completes()


async def test_folders_go_on_every_node_even_one_that_was_away(node, tmp_path):
    async with node("a", **SETTINGS) as a:
        early, late, kept = [(await artifact_on(a, "touch file"))["session_id"] for _ in range(3)]
    folders = tmp_path / "a/sessions"
    async with node("b", **AT_ONCE) as b:
        await delete(b.api, early)
        await reaches(b, early, "collected")
        assert (folders / early).exists()
        async with node("a", retention={"deletion_grace": 0}) as a:
            await eventually(lambda: not (folders / early).exists())
            a.core.retention.grace_ms = 10**9  # so that it is `b` that collects
            await delete(b.api, late)
            await eventually(lambda: [path.name for path in folders.iterdir()] == [kept])


async def test_two_collectors_at_once_return_the_quota_once(node):
    async with node("a", **SETTINGS) as a, node("b", **SETTINGS) as b:
        *gone, kept = [await artifact_on(a, "echo four") for _ in range(4)]
        for artifact in gone:
            await delete(b.api, artifact["session_id"])
            await reaches(b, artifact["session_id"], "retired")
        async with trio.open_nursery() as nursery:
            for server in a, b:
                nursery.start_soon(collector(server).collect)
        assert await sql(a, "SELECT stage, position FROM retirements ORDER BY 2") == [
            ("collected", position) for position in (1, 2, 3)
        ]
        assert await sql(a, "SELECT size, captures FROM output_usage") == [(5, 0), (5, 0)]
        assert await content_of(b.api, kept) == b"four\n"


async def test_a_segment_sent_to_two_nodes_at_once_is_counted_once_and_kept(node, monkeypatch):
    async with node("a", **SETTINGS) as a, node("b", **SETTINGS) as b:
        await a.api.turn(session := await a.api.create(), "hi")
        worker = await worker_on(a, session)
        producer, put, through_b = (
            await worker.reserved(worker.turn),
            Publications._put,
            await b.client(INTERNAL["key"]),
        )

        def overtaken(*args):
            monkeypatch.undo()
            put(*args)
            worker.http = through_b
            ok(trio.from_thread.run(producer.publish, 0, b"once"))

        monkeypatch.setattr(Publications, "_put", overtaken)
        assert refusal(await producer.publish(0, b"once")) == (409, "managed_tool_publication_busy")
        ok(await producer.grant("fence"))
        await a.core.retention.collect()
        (result,) = await results_of(b.api, session)
        assert await content_of(b.api, result["artifacts"][0]) == b"once"
        assert await sql(a, "SELECT size FROM output_usage") == [(4,), (4,)]
