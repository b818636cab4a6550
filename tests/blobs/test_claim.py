"""One blob store for each database, and one database for each blob store."""

import pytest
import trio

from greenroom_storage.blobs import Blobs
from greenroom_storage.blobs.claim import claim, copy_marks
from greenroom_storage.database import open_database
from greenroom_storage.errors import SetupError


@pytest.fixture
async def database(database_url, tmp_path):
    (tmp_path / "data").mkdir()
    async with open_database(database_url) as database:
        yield database


async def outcomes(*claims):
    """Of claims made at the same moment."""
    codes = [None] * len(claims)

    async def attempt(index):
        try:
            await claim(*claims[index])
            codes[index] = "ok"
        except SetupError as error:
            codes[index] = error.code

    async with trio.open_nursery() as nursery:
        for index in range(len(claims)):
            nursery.start_soon(attempt, index)
    return codes


@pytest.mark.slow_on_postgres
async def test_nodes_that_start_together_settle_on_one_store(database, new_store):
    claims = [(database, store) for store in (new_store(), new_store()) for _ in range(3)]
    first = await outcomes(*claims)
    assert first in (["ok"] * 3 + ["blobs_mismatch"] * 3, ["blobs_mismatch"] * 3 + ["ok"] * 3)
    assert await outcomes(*claims) == first


async def test_a_store_serves_one_database(new_store, tmp_path):
    async with (
        open_database(f"sqlite:///{tmp_path}/1") as one,
        open_database(f"sqlite:///{tmp_path}/2") as two,
    ):
        blobs = new_store()
        assert "blobs_foreign" in await outcomes((one, blobs), (two, blobs))
        again = await outcomes((one, blobs)) + await outcomes((two, blobs))
        assert sorted(again) == ["blobs_foreign", "ok"]
        assert await outcomes(((one, two)[again.index("blobs_foreign")], new_store())) == ["ok"]


async def test_a_store_that_holds_other_files_is_left_alone(database, new_store):
    (blobs := new_store()).put(("photos", "cat.jpg"), b"precious")
    assert await outcomes((database, blobs)) == ["blobs_foreign"]
    assert list(blobs.of_session(".greenroom")) == []


async def test_a_nearly_full_disk_can_be_claimed(database, tmp_path):
    assert await outcomes((database, Blobs(tmp_path / "blobs", keep_free=2**60))) == ["ok"]


async def test_a_store_moves_with_its_mark(database, s3, tmp_path):
    folder, bucket = Blobs(tmp_path / "blobs"), Blobs(s3.bucket)
    await claim(database, folder)
    assert await outcomes((database, bucket)) == ["blobs_mismatch"]
    copy_marks(folder, bucket)
    assert await outcomes((database, bucket)) == ["ok"]
    assert bucket.sessions() == []
