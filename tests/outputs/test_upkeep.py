"""One Session's damaged files or unfinished work must not stop the node's background tasks."""

import subprocess
import sys

from greenroom_storage.queries import heads, sessions
from tests.support.api import SESSIONS, eventually, ok, refusal

from .conftest import replace_writer, sql, start_worker
from .test_artifacts import content_of, path_of
from .test_publication import results_of


async def collected(server, session):
    return (await server.database.read(sessions.get, "", session)).session.collected


async def test_an_unreadable_blob_only_puts_its_own_delivery_off(server, worker, tmp_path):
    ok(await (await worker.reserved(worker.turn)).publish(0, b"kept"))
    (blob,) = (tmp_path / "data/blobs" / worker.session).iterdir()
    aside = blob.rename(tmp_path / "aside")
    blob.mkdir()  # reading it fails even for root
    await replace_writer(server, worker)
    others = [await start_worker(server) for _ in range(8)]  # more rounds than a supervisor allows crashes
    for other in others:
        ok(await (await other.reserved(other.turn)).grant("fence"))
        assert await results_of(server.api, other.session)

    blob.rmdir()
    aside.rename(blob)
    (result,) = await results_of(server.api, worker.session)
    artifact = result["artifacts"][0]
    assert await content_of(server.api, artifact) == b"kept"

    blob.unlink()
    blob.mkdir()
    assert refusal(await server.api.get(path_of(artifact))) == (503, "storage_unavailable")


async def test_files_that_cannot_be_removed_hold_up_no_other_collection(serve, tmp_path):
    async with serve(sessions={"deletion_grace": 0}) as server:
        stuck, other = await server.api.create(), await server.api.create()
        (tmp_path / "data/blobs").mkdir(exist_ok=True)
        (obstacle := tmp_path / "data/blobs" / stuck).touch()  # no folder, which stops root too
        for session in stuck, other:
            ok(await server.api.command("DELETE", f"{SESSIONS}/{session}"))
        await eventually(lambda: collected(server, other))
        assert not await collected(server, stuck)
        obstacle.unlink()
        await eventually(lambda: collected(server, stuck))


async def test_a_session_collected_before_it_was_projected_is_not_woken_for_ever(serve):
    async with serve() as server:
        await server.api.turn(session := await server.api.create(), "hi")
        ok(await server.api.command("DELETE", f"{SESSIONS}/{session}"))
    async with serve(sessions={"deletion_grace": 0}) as server:
        await sql(server, "UPDATE heads SET covered_sequence = 0")
        await eventually(lambda: collected(server, session))
        assert await server.database.read(heads.unfinished) == []


READ_ONLY_TREE = """
import os, pathlib
from greenroom_storage.blobs import remove_tree
if os.getuid() == 0:
    os.setuid(65534)  # permissions do not bind root
os.makedirs("home/cache/module")
os.mkdir("outside", 0o500)
os.symlink("../../outside", "home/cache/link")
os.chmod("home/cache/module", 0)
os.chmod("home/cache", 0o555)
remove_tree(pathlib.Path("home"))
"""


def test_read_only_folders_are_removed_and_links_are_not_followed(tmp_path):
    tmp_path.chmod(0o777)
    subprocess.run([sys.executable, "-c", READ_ONLY_TREE], cwd=tmp_path, check=True)
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("outside", 0o500)]
