"""Nodes and their blob stores, as an operator sets them up."""

from pathlib import Path

import pytest

from greenroom.settings import load_settings
from greenroom_storage.blobs import Blobs
from greenroom_storage.blobs.bucket import AccessKey, Bucket
from greenroom_storage.errors import SetupError

from ..outputs.test_artifacts import AGENTS, content_of, stdout_of
from ..support.api import SESSIONS, eventually, ok
from ..support.postgres import free_port
from ..support.seaweed import KEY
from ..support.servers import running_node

VARIABLES = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hush", "AWS_SESSION_TOKEN": "token"}


@pytest.fixture
def export(monkeypatch):
    return lambda variables: [monkeypatch.setenv(*pair) for pair in variables.items()]


def location(blobs, **s3):
    return load_settings(search=False, blobs=blobs, s3=s3).blob_location


@pytest.mark.slow_on_postgres
async def test_output_lives_in_the_bucket_until_it_is_collected(serve, s3, export, tmp_path):
    export(s3.env)
    async with serve(agents=AGENTS) as server:
        artifact = await stdout_of(server.api, "env; seq 700000")
    session, bucket = artifact["session_id"], Blobs(s3.bucket)
    assert sum(blob.size for blob in bucket.of_session(session)) > 4 * 2**20
    assert not (tmp_path / "data/blobs").exists()

    async def emptied():
        return not list(bucket.of_session(session))

    async with serve(agents=AGENTS, retention={"deletion_grace": 0}) as server:
        content = await content_of(server.api, artifact)
        assert content.endswith(b"\n700000\n") and b"PATH=" in content
        assert b"AWS_" not in content and KEY.secret.encode() not in content
        ok(await server.api.command("DELETE", f"{SESSIONS}/{session}"))
        await eventually(emptied)


async def test_a_node_with_another_store_refuses_to_start(serve, tmp_path):
    async with serve(blobs=(tmp_path / "shared store").as_uri()):
        assert (tmp_path / "shared store").is_dir()
    with pytest.raises(SetupError, match="is not this database's blob store"):
        async with serve():
            pass


async def test_settings_beat_variables_whole(tmp_path, s3, export):
    export(VARIABLES | {"AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{free_port()}"})
    async with running_node(tmp_path, **s3.settings):
        assert list(Blobs(s3.bucket).of_session(".greenroom"))


async def test_a_node_whose_key_is_refused_says_so_and_does_not_start(tmp_path, s3, export):
    export(s3.env | {"AWS_ACCESS_KEY_ID": "unknown"})
    with pytest.raises(SetupError, match=f"{s3.url} is unusable.*InvalidAccessKeyId"):
        async with running_node(tmp_path):
            pass


def test_the_usual_variables_describe_a_bucket(export):
    export(VARIABLES | {"AWS_DEFAULT_REGION": "one", "AWS_REGION": "two"})
    found = location("s3://bucket/a/b/")
    assert found == Bucket("bucket", "a/b", AccessKey("id", "hush", "token"), "two")
    assert "hush" not in repr(found)
    assert location("file:///srv/blobs") == Path("/srv/blobs")


def test_the_machines_role_is_only_asked_for_by_choice(export):
    export({"AWS_ACCESS_KEY_ID": "id"})
    with pytest.raises(SetupError, match="needs credentials"):
        location("s3://bucket")
    assert location("s3://bucket", instance_role=True).key is None


@pytest.mark.parametrize(
    "blobs, variables, reason",
    [
        ("s3://", {}, "blobs must be"),
        ("gs://bucket", {}, "blobs must be"),
        ("s3://id:hush@bucket", {}, "blobs must be"),
        ("s3://bucket/a/../b", {}, "blobs must be"),
        ("s3://bucket", {"AWS_ENDPOINT_URL": "localhost:9000"}, "In AWS_ENDPOINT_URL: give one exact URL"),
        ("s3://bucket", {"AWS_ENDPOINT_URL": "http://id:hush@localhost"}, "must not hold credentials"),
        ("s3://bucket", {"AWS_SESSION_TOKEN": "hush\nhush"}, "In AWS_SESSION_TOKEN"),
    ],
)
def test_a_bad_location_is_explained_without_its_secrets(export, blobs, variables, reason):
    export(VARIABLES | variables)
    with pytest.raises(SetupError, match=reason) as refusal:
        location(blobs)
    assert "hush" not in str(refusal.value)
