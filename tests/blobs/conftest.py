import uuid

import pytest

from greenroom_storage.blobs import Blobs


@pytest.fixture(params=["folder", "s3"])
def new_store(request, tmp_path):
    """Makes empty stores. A test that uses it runs once on each kind."""
    if request.param == "folder":
        return lambda: Blobs(tmp_path / f"odd #1 %20 名 {uuid.uuid4().hex}")
    server = request.getfixturevalue("s3_server")
    return lambda: Blobs(server.new_prefix().bucket)
