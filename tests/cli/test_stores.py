"""`inventory`, `backup` and `mark-restored`."""

import json

from tests.client.support import node_in_thread
from tests.inventory.load import AGENTS

from .support import Terminal


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.stat().st_size}


def test_the_inventory_is_the_same_running_and_stopped_and_fails_on_a_blocker(greenroom, tmp_path):
    with node_in_thread(tmp_path, agents=AGENTS) as server:
        session = server.call(server.api.create, "producer")
        server.call(server.api.turn, session, "10")
        clean = greenroom("inventory")
        assert clean.code == 0 and clean.out.endswith("1 blob: clean.\n")
        [blob] = (tmp_path / "data/blobs" / session).iterdir()
        blob.unlink()
        running = greenroom("inventory", session[:8])
    assert running.code == 3 and "1 blocker." in running.err
    assert running.out == f"{session} blobs {blob.name}: A segment needs it. [missing_blob]\n"

    before = files_of(tmp_path / "data")
    assert greenroom("inventory", session)[:2] == running[:2]
    stopped = greenroom("inventory", "--json")
    assert stopped.code == 3 and json.loads(stopped.out)["blockers"][0]["code"] == "missing_blob"
    assert stopped == greenroom("inventory", "--json")
    assert files_of(tmp_path / "data").items() >= before.items()


def test_no_command_takes_a_mistyped_folder_for_an_empty_store(greenroom, tmp_path):
    for command in ["inventory"], ["backup", "copy"], ["mark-restored"]:
        assert "[database_unusable]" in greenroom(*command).code
    assert list(tmp_path.iterdir()) == []


def test_a_backup_is_checked_without_being_changed(greenroom, server, client, tmp_path):
    client.ask("hello", agent="echo").text()
    assert "[database_in_use]" in greenroom("mark-restored").code
    made = greenroom("backup", "copy")
    assert (made.code, made.out) == (0, f"Backed up to {tmp_path / 'copy'}.\n")
    before = files_of(tmp_path / "copy")
    with Terminal("inventory", "--data-dir", "copy") as terminal:
        assert terminal.exit_code() == 0
        assert "━" in terminal.screen and "clean." in terminal.screen
    assert files_of(tmp_path / "copy") == before


def test_a_remote_server_cannot_be_backed_up_from_here(greenroom, monkeypatch):
    monkeypatch.setenv("GREENROOM_URL", "http://127.0.0.1:1")
    assert "[not_local]" in greenroom("backup", "copy").code
