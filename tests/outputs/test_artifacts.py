import base64
import hashlib
from contextlib import asynccontextmanager

import httpx
import pytest
import trio.testing

from tests.support.api import SESSIONS, eventually, ok, refusal
from tests.support.ledger import ledger

from .conftest import sql

pytestmark = pytest.mark.slow_on_postgres


async def run_prompt(turn):
    await turn.run(turn.text)


AGENTS = {"runner": {"python": run_prompt, "approval": "yolo", "sandbox": False}}


def path_of(artifact):
    return SESSIONS + "/{session_id}/artifacts/{id}/content?revision={revision}".format(**artifact)


async def content_of(api, artifact):
    response = await api.get(path_of(artifact))
    assert response.status_code == 200, response.text
    assert hashlib.sha256(response.content).hexdigest() == artifact["sha256"]
    return response.content


def result_in(events):
    (result,) = [event["data"]["result"] for event in events if event["type"] == "item.tool_result.updated"]
    return result


async def stdout_of(api, command, session=None):
    session = session or await api.create("runner", workspace="app")
    return result_in(await api.turn(session, command))["artifacts"][0]


async def test_metadata_on_both_surfaces(serve):
    async with serve(agents=AGENTS) as server:
        api = server.api
        session = await api.create("runner")
        results = [result_in(await api.turn(session, f"echo {number}")) for number in range(3)]
        newest_first = [artifact for result in results[::-1] for artifact in result["artifacts"]]

        first = await api.read(f"{session}/artifacts", limit=3)
        await api.turn(session, "echo later")
        rest = ok(await api.shell("artifacts/query", sessionId=session, cursor=first["next_cursor"]))
        assert [view["artifact"] for view in first["data"] + rest["data"]] == newest_first

        artifact, item = newest_first[0], results[0]["item_id"]
        view = {"artifact": artifact, "access": {"can_read_content": True}}
        assert await api.read(f"{session}/artifacts/{artifact['id']}") == view
        assert ok(await api.shell("artifacts/get", sessionId=session, artifactId=artifact["id"])) == view
        assert (await api.read(f"{session}/items/{item}/tool-result"))["result"] == results[0]
        assert ok(await api.shell("tool-results/get", sessionId=session, itemId=item))["result"] == results[0]
        elsewhere = artifact | {"session_id": await api.create()}
        assert refusal(await api.get(path_of(elsewhere))) == (404, "artifact_not_found")


async def test_ranges_and_conditions(serve):
    async with serve(agents=AGENTS) as server:
        api = server.api
        artifact = await stdout_of(api, "seq 1500000")
        whole, path, etag = await content_of(api, artifact), path_of(artifact), f'"{artifact["sha256"]}"'
        size, edge = len(whole), 4 * 2**20

        for asked, start, end in [
            ("0-0", 0, 1),
            (f"{edge - 3}-{2 * edge + 3}", edge - 3, 2 * edge + 4),
            (f"{size - 5}-", size - 5, size),
            ("-7", size - 7, size),
            (f"-{size * 2}", 0, size),
            (f"9-{size * 2}", 9, size),
        ]:
            response = await api.get(
                path, headers={"Range": f"bytes={asked}", "If-Range": etag, "If-Match": etag}
            )
            assert (response.status_code, response.content == whole[start:end]) == (206, True), asked
            assert response.headers["Content-Range"] == f"bytes {start}-{end - 1}/{size}"
        assert (
            response.headers["Repr-Digest"]
            == f"sha-256=:{base64.b64encode(hashlib.sha256(whole).digest()).decode()}:"
        )
        assert (await api.get(path, headers={"Range": "bytes=0-0", "If-Range": '"old"'})).status_code == 200
        assert (await api.head(path)).headers["Content-Length"] == str(size)

        for headers, expected in [
            ({"If-Match": '"old"'}, (412, "artifact_revision_mismatch")),
            ({"Range": "bytes=0-1,3-4"}, (400, "unsupported_range")),
            *[({"Range": bad}, (400, "invalid_range")) for bad in ("bytes=5-4", "bytes=-", "lines=1-2")],
            *[({"Range": bad}, (416, "range_not_satisfiable")) for bad in (f"bytes={size}-", "bytes=-0")],
        ]:
            assert refusal(await api.get(path, headers=headers)) == expected
        assert refusal(await api.get(path.partition("?")[0])) == (400, "revision_required")
        assert refusal(await api.get(path + "0")) == (404, "artifact_not_found")

        ticket = ok(
            await api.post(
                f"{SESSIONS}/{artifact['session_id']}/tickets", json={"artifact_id": artifact["id"]}
            )
        )
        anonymous = await server.client(None)
        assert (await anonymous.get(f"{ticket['url']}&revision={artifact['revision']}")).content == whole


async def test_damage_is_never_served(serve, tmp_path):
    async with serve(agents=AGENTS) as server:
        artifact = await stdout_of(server.api, "head -c 9000000 /dev/zero")
        blobs = sorted((tmp_path / "data/blobs" / artifact["session_id"]).iterdir())
        blobs[-1].write_bytes(b"x" * blobs[-1].stat().st_size)
        with pytest.raises(httpx.TransportError):
            await server.api.get(path_of(artifact))
        blobs[0].unlink()
        assert refusal(await server.api.get(path_of(artifact))) == (503, "artifact_unavailable")
        assert not server.core.downloads.active


@asynccontextmanager
async def stalled_download(api, artifact):
    """Yields a function that reads the rest and says whether all of it came."""
    async with api.stream("GET", path_of(artifact)) as response:
        assert response.status_code == 200

        async def completes():
            try:
                return len(await response.aread()) == artifact["byte_length"]
            except httpx.TransportError:
                return False

        yield completes


LARGE = "head -c 40000000 /dev/zero"


@pytest.fixture
def clock():
    """Runs like real time until a test jumps it."""
    return trio.testing.MockClock(rate=1)


async def test_access_is_revalidated_once_a_window_not_once_a_chunk(serve, clock, monkeypatch):
    async with serve(agents=AGENTS, artifacts={"read_revalidation_interval": 60}) as server:
        artifact = await stdout_of(server.api, LARGE)
        reader = await server.actor("reader", role="reader")
        async with stalled_download(reader, artifact) as completes:
            await sql(server, "DELETE FROM grants")
            with ledger(monkeypatch) as statements:
                assert await completes()
            assert not [sql for sql, _ in statements if "grants" in sql]

        await server.actor("reader", role="reader")
        async with stalled_download(reader, artifact) as completes:
            await sql(server, "DELETE FROM grants")
            clock.jump(60)
            await eventually(lambda: not server.core.downloads.active)
            assert not await completes()


async def test_a_window_of_zero_checks_every_chunk(serve, monkeypatch):
    async with serve(agents=AGENTS, artifacts={"read_revalidation_interval": 0}) as server:
        artifact = await stdout_of(server.api, "head -c 5242880 /dev/zero")
        with ledger(monkeypatch) as statements:
            await content_of(server.api, artifact)
        assert len([sql for sql, _ in statements if "UNION ALL SELECT tenant" in sql]) >= 5


async def test_deletion_voids_the_lease_at_once(serve):
    async with serve(agents=AGENTS, artifacts={"read_revalidation_interval": 600}) as server:
        artifact = await stdout_of(server.api, LARGE)
        async with stalled_download(server.api, artifact) as completes:
            ok(await server.api.command("DELETE", f"{SESSIONS}/{artifact['session_id']}"))
            assert not server.core.downloads.active
            assert not await completes()


async def test_the_limit_is_per_actor_and_a_stalled_download_times_out(serve, clock):
    async with serve(agents=AGENTS, artifacts={"max_concurrent_reads": 1, "read_timeout": 50}) as server:
        artifact = await stdout_of(server.api, LARGE)
        reader = await server.actor("reader", role="reader")
        async with stalled_download(server.api, artifact) as completes:
            assert refusal(await server.api.get(path_of(artifact))) == (429, "artifact_read_limit")
            await content_of(reader, artifact)
            clock.jump(50)
            await eventually(lambda: not server.core.downloads.active)
            assert not await completes()
