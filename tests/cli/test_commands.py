"""The commands that print and exit."""

import json
import re
from importlib.metadata import version

import pytest

from greenroom import Client
from tests.client.support import node_in_thread
from tests.support.agents import script


def finished(client, text, agent="scripted"):
    reply = client.ask(text, agent=agent, approve=True)
    reply.text()
    return reply.session_id


def test_sessions_are_listed_and_changed_by_the_start_of_their_id(greenroom, client):
    assert "No Sessions yet" in greenroom("sessions").err
    idle = client.create_session(title="[red]日本語\x9b", workspace="app").id
    busy = client.create_session("scripted", script("hang")).id
    assert [re.split(r"  +", line) for line in greenroom("sessions").out.splitlines()] == [
        ["ID", "STATE", "AGENT", "WORKSPACE", "UPDATED", "TITLE"],
        [busy[:8], "running", "scripted", "-", "just now"],
        [idle[:8], "idle", "echo", "app", "just now", r"[red]日本語\x9b"],
    ]
    assert "--limit 0" in greenroom("sessions", "list", "--limit", 1).err
    assert greenroom("sessions", "cancel", busy[:8], "--json").json()["session_id"] == busy

    assert greenroom("sessions", "rename", idle[:8], "New", "--json").json()["title"] == "New"
    assert "must be closed" in greenroom("sessions", "archive", idle).code
    for command in "rebuild", "close", "archive":
        assert greenroom("sessions", command, idle[:8]).code == 0
    assert [session["id"] for session in greenroom("sessions", "--archived", "--json").json()] == [idle]
    assert greenroom("sessions", "unarchive", idle[:8], "--json").json()["status"] == "closed"
    assert "--yes" in greenroom("sessions", "delete", idle[:8]).code
    assert greenroom("sessions", "delete", idle[:8], "--yes").out == f"Deleted {idle}.\n"
    assert "[session_not_found]" in greenroom("sessions", "close", idle[:8]).code


def test_an_id_that_names_no_single_session_changes_none(greenroom, client):
    ids = [client.create_session("echo").id for _ in range(17)]
    shared = max((id[0] for id in ids), key=[id[0] for id in ids].count)
    assert "[ambiguous_id]" in greenroom("sessions", "delete", shared, "-y").code
    assert "[session_not_found]" in greenroom("sessions", "delete", "", "-y").code
    assert greenroom("sessions", "--data-dir", "elsewhere", "delete", ids[0], "-y").code == 2
    assert len(list(client.sessions())) == 17


def test_export(greenroom, client, tmp_path):
    tool = {"name": "cat", "input": {"command": "cat a.md"}, "output": "```\n", "status": "completed"}
    text = script(["think", "Hm."], ["say", "Before \x9b."], ["tool", tool], ["say", "After."])
    session = finished(client, text)
    out = greenroom("export", session).out
    items = [json.loads(line) for line in out.splitlines()]
    assert [item["type"] for item in items] == ["message", "message", "tool_call"]
    assert items[1]["content"][1]["text"] == "Before \x9b." and "\x9b" not in out
    assert len(greenroom("export", session, "-f", "events").out.splitlines()) == 8

    assert greenroom("export", session[:8], "-o", "out.md").code == 0
    assert (tmp_path / "out.md").read_text().split("\n\n")[2:] == [
        *("## User", text, "## scripted", "> Hm.", r"Before \x9b.", "**Tool:** cat (completed)"),
        *("```text\n$ cat a.md\n```", "````text\n```\n````", "After.", ""),
    ]
    assert "No such file or directory" in greenroom("export", session, "-o", "missing/out.md").code


def test_artifacts_are_listed_and_downloaded(greenroom, client, tmp_path):
    session = finished(client, r"printf 'raw \377\0'; echo oops >&2", "shell")
    rows = {
        row.split()[1]: row.split()[0] for row in greenroom("artifacts", "list", session).out.splitlines()
    }
    saved = greenroom("artifacts", "download", session[:8], rows["stdout"]).out.strip()
    assert (tmp_path / saved).read_bytes() == b"raw \xff\0"
    assert greenroom("artifacts", "download", session, rows["stderr"], "-o", "-").out == "oops\n"
    assert "[artifact_not_found]" in greenroom("artifacts", "download", session, "zz").code


def test_a_link_signs_in_and_says_when_a_phone_cannot_use_it(greenroom, tmp_path):
    with node_in_thread(tmp_path) as server:
        ran = greenroom("link")
        base, _, code = ran.out.strip().partition("/#code=")
        assert base == server.url and "phone cannot" in ran.err
        assert server.call(lambda: server.api.post("/v1/auth/sign-in", json={"secret": code})).is_success
    with node_in_thread(tmp_path, public_url="https://agents.example/gr"):
        ran = greenroom("link")
        assert ran.out.startswith("https://agents.example/gr/#code=") and "phone" not in ran.err


def test_keys_and_grants(greenroom, server, monkeypatch):
    assert "sandbox" not in greenroom("keys", "create", "--actor", "admin").err
    assert greenroom("status", "--json").json()["server"]["shared"] is False
    created = greenroom("keys", "create", "--tenant", "acme", "--actor", "ci", "--label", "nightly")
    assert re.fullmatch(r"gr_key_\w+\n", created.out) and "only in a sandbox" in created.err
    assert "sandbox" not in greenroom("keys", "create", "--actor", "third").err
    granted = greenroom("grant", "app", "ci", "reader", "--tenant", "acme")
    assert (granted.code, granted.err) == (0, "")
    assert greenroom("grants", "app").out.splitlines()[1].split() == ["reader", "acme", "ci"]

    def as_ci(*arguments):
        with monkeypatch.context() as patch:
            patch.setenv("GREENROOM_URL", server.url)
            patch.setenv("GREENROOM_API_KEY", created.out)
            return greenroom(*arguments)

    assert "app (reader)" in as_ci("status").out
    assert "[admin_required]" in as_ci("keys", "create", "--actor", "more").code
    assert greenroom("revoke", "app", "ci", "--tenant", "acme").code == 0
    assert as_ci("status", "--json").json()["workspaces"] == []

    listed = greenroom("keys", "list").out
    [row] = [line for line in listed.splitlines() if line.endswith("nightly")]
    assert created.out.strip() not in listed
    assert "[ambiguous_id]" in greenroom("keys", "revoke", "key_").code
    assert greenroom("keys", "revoke", row[:16]).code == 0
    assert "[invalid_credential]" in as_ci("status").code


def test_a_grant_to_an_actor_without_a_key_says_so(greenroom, client):
    client.create_key("acme", "ci")
    ran = greenroom("grant", "app", "ci", "reader")
    assert ran.code == 0 and "keys create --tenant default --actor ci" in ran.err
    client.create_key("default", "backend", delegate=True)
    assert greenroom("grant", "app", "visitor", "reader").err == ""


def test_a_token_is_revoked_by_its_whole_id(greenroom, client):
    token = client.create_token().credential.id
    assert greenroom("keys", "revoke", token, "--json").json()["id"] == token


def test_the_version_needs_no_server(greenroom):
    assert greenroom("--version") == (0, f"greenroom {version('greenroom')}\n", "")


def test_a_key_can_be_created_while_the_server_is_stopped(greenroom, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        created = greenroom("keys", "create", "--tenant", "acme", "--actor", "backend", "--delegate")
    assert "only in a sandbox" in created.err and "bubblewrap is not installed" in created.err
    assert f"into {tmp_path / 'data/greenroom.db'}" in created.err
    with node_in_thread(tmp_path) as server, Client(server.url, created.out) as client:
        identity = client.identity()
    assert (identity.tenant, identity.actor, identity.credential.delegate) == ("acme", "backend", True)


@pytest.mark.parametrize("arguments", [["status"], ["sessions"], ["link"], ["chat", "hi"], ["keys", "list"]])
def test_with_no_server_it_says_how_to_start_one(greenroom, arguments):
    assert re.search(r"No server is running .*greenroom serve`", greenroom(*arguments).code)


def test_an_unknown_agent_or_workspace_is_refused_with_the_choices(greenroom, server):
    assert "You can use: echo, scripted, shell." in greenroom("chat", "-a", "nope", "hi").code
    assert "You can use: app." in greenroom("chat", "-w", "nope", "hi").code
    assert "[input_required]" in greenroom("chat", " ").code
