import pytest

from tests.client.support import node_in_thread
from tests.retention.support import SETTINGS, reaches, worker_on
from tests.support.api import ok


@pytest.fixture
def server(tmp_path):
    workspaces = {"app": {"path": tmp_path / "app", "exclusive": True}}
    with node_in_thread(tmp_path, **SETTINGS, workspaces=workspaces) as server:
        yield server


def test_the_administrator_sees_what_blocks_a_collection_and_lifts_protection(server, client, greenroom):
    async def block(session):
        worker = await worker_on(server, session)
        reason = {"recoveryStatus": "BLOCKED_RESOURCE", "recoveryDetailCode": "lost\x1b[2J"}
        ok(await worker.post("recovery:block", **worker.owner, **reason))

    assert "All deleted Sessions are collected" in greenroom("retention").err
    (reply := client.ask("hi", agent="echo")).text()
    server.call(block, session := reply.session_id)
    greenroom("sessions", "delete", session, "--yes")
    server.call(reaches, server, session, "retired")

    row = greenroom("retention").out.splitlines()[1]
    assert row.startswith(session) and "grace_period until 20" in row
    assert r"recovery_protected (BLOCKED_RESOURCE: lost\x1b[2J)" in row
    assert greenroom("retention", "--lift-protection").code == 2
    assert greenroom("retention", session[:8], "--lift-protection", "--json").json()["blockers"] == [
        "grace_period"
    ]
    assert "[session_not_found]" in greenroom("retention", "x").code


def test_release_frees_the_workspace_for_the_next_chat(client, greenroom, tmp_path):
    chat = "chat", "--agent", "echo", "--workspace", "app", "hi"
    assert greenroom(*chat).code == 0
    assert "greenroom release app" in greenroom(*chat).code
    holder = client.holder("app").session_id

    (stray := tmp_path / "data/blobs" / holder).mkdir(parents=True)
    (stray / "stray").write_text("whose?")
    assert "orphan in blobs" in greenroom("release", "app").code
    assert client.holder("app").frozen
    assert not greenroom("release", "app", "--abandon", "--json").json()["frozen"]
    (stray / "stray").unlink()
    assert f"app is free. Session {holder} is closed" in greenroom("release", "app").out
    assert greenroom("release", "app").out == "No Session holds app.\n"
    assert greenroom(*chat).code == 0
