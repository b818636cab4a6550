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


def test_a_backup_is_checked_itself_whatever_the_settings_name(greenroom, tmp_path, monkeypatch):
    with node_in_thread(tmp_path, agents=AGENTS) as server:
        server.call(server.api.turn, session := server.call(server.api.create, "producer"), "10")
    (tmp_path / "greenroom.toml").write_text('blobs = "data/blobs"')
    monkeypatch.setenv("GREENROOM_DATABASE", "sqlite:///data/greenroom.db")
    assert greenroom("backup", "copy").code == 0
    [blob] = (tmp_path / "copy/blobs" / session).iterdir()
    blob.unlink()
    assert "[missing_blob]" in greenroom("inventory", "--data-dir", "copy").out
    for command in ["mark-restored"], ["backup", "again"], ["keys", "create", "--actor", "a"]:
        assert "[backup_not_used]" in greenroom(*command, "--data-dir", "copy").code


def test_pruning_touches_only_the_restored_store(greenroom, server, tmp_path):
    assert greenroom("backup", "copy").code == 0
    (tmp_path / "copy/backup.txt").unlink()  # as another tool would have copied it
    (tmp_path / "greenroom.toml").write_text('blobs = "data/blobs"')
    strays = [tmp_path / store / "sessions/later/file" for store in ("data", "copy")]
    for stray in strays:
        stray.parent.mkdir(parents=True)
        stray.touch()
    (tmp_path / "copy/sessions/.DS_Store").touch()
    prune = ["mark-restored", "--prune", "--database", "sqlite:///copy/greenroom.db", "--blobs", "copy/blobs"]
    assert "[store_incomplete]" in greenroom(*prune).code
    assert "[store_incomplete]" in greenroom(*prune[:2], "--data-dir", "copy").code
    assert "[data_dir_in_use]" in greenroom(*prune, "--data-dir", "data").code
    assert greenroom(*prune, "--data-dir", "copy").out.startswith("Deleted 2 ")
    assert [stray.exists() for stray in strays] == [True, False]


def test_a_remote_server_cannot_be_backed_up_from_here(greenroom, monkeypatch):
    monkeypatch.setenv("GREENROOM_URL", "http://127.0.0.1:1")
    assert "[not_local]" in greenroom("backup", "copy").code
