"""One Session's damaged files or unfinished work must not stop the node's background tasks."""

import subprocess
import sys

import pytest

from tests.support.api import ok, refusal

from .conftest import replace_writer, start_worker
from .test_artifacts import content_of, path_of
from .test_publication import results_of


@pytest.mark.slow_on_postgres
async def test_an_unreadable_blob_only_puts_its_own_delivery_off(server, worker, tmp_path):
    ok(await (await worker.reserved(worker.turn)).publish(0, b"kept"))
    (blob,) = (tmp_path / "data/blobs" / worker.session).iterdir()
    aside = blob.rename(tmp_path / "aside")
    blob.symlink_to(blob)  # a loop, which stops root too
    await replace_writer(server, worker)
    others = [await start_worker(server) for _ in range(8)]  # more rounds than a supervisor allows crashes
    for other in others:
        ok(await (await other.reserved(other.turn)).grant("fence"))
        assert await results_of(server.api, other.session)

    aside.replace(blob)  # in one step, or the courier could find it missing
    (result,) = await results_of(server.api, worker.session)
    artifact = result["artifacts"][0]
    assert await content_of(server.api, artifact) == b"kept"

    blob.unlink()
    blob.symlink_to(blob)  # a loop, which stops root too
    assert refusal(await server.api.get(path_of(artifact))) == (503, "storage_unavailable")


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
