import re
import socket
from pathlib import Path

import pytest

from greenroom.node import open_node
from greenroom.settings import load_settings
from greenroom_storage.errors import SetupError
from tests.support.api import SESSIONS, refusal
from tests.support.servers import running_node

CONFIG = """
data_dir = "state"
[events]
read_grant_recheck_interval = "PT1M30S"
[artifacts]
execution_bytes = "1 GiB"
[workspaces.app]
path = "~/src/app"
"""


def load(tmp_path, text, **arguments):
    (tmp_path / "greenroom.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(tmp_path / "greenroom.toml", **arguments)


@pytest.mark.parametrize(
    "text", [CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n")], ids=["plain", "from Notepad"]
)
def test_values_are_read_as_people_write_them(tmp_path, text):
    settings = load(tmp_path, text)
    assert settings.data_dir == tmp_path / "state"
    assert settings.events.read_grant_recheck_interval == 90
    assert settings.artifacts.execution_bytes == 2**30
    assert settings.workspaces["app"].path == Path.home() / "src/app"


def test_the_windows_default_to_five_seconds():
    settings = load_settings(search=False)
    assert settings.events.read_grant_recheck_interval == settings.artifacts.read_revalidation_interval == 5


def test_arguments_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GREENROOM_PORT", "2")
    monkeypatch.setenv("GREENROOM_EVENTS__HEARTBEAT_INTERVAL", "7")
    text = "port = 1\n[events]\nheartbeat_interval = 1\nread_grant_recheck_interval = 0"
    settings = load(tmp_path, text)
    assert (
        settings.port,
        settings.events.heartbeat_interval,
        settings.events.read_grant_recheck_interval,
    ) == (2, 7, 0)
    assert load(tmp_path, text, port=3).port == 3


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("prot = 1", "unknown key prot. Did you mean port?"),
        ("_env_file = 'x'", "unknown key _env_file"),
        ("[agents.a]\naproval = 'yolo'", "unknown key agents.a.aproval. Did you mean approval?"),
        ("[events]\nport = 1", "unknown key events.port. It belongs in another section"),
        ("[sessions]\ndeletion_grace = 1", "It belongs in another section: [retention]"),
        ("[agents.a]\nacp = 'qwen --acp'", "agents.a.acp: Input should be a valid list"),
        ("[events]\nheartbeat_interval = '5 s'", "events.heartbeat_interval: give seconds"),
        ("[events]\nheartbeat_interval = 'P?'", "events.heartbeat_interval: give seconds"),
        ("allowed_origins = ['*']", "allowed_origins.0: give one exact URL"),
        ("[retention]\ndeletion_grace = false", "retention.deletion_grace: give seconds"),
        ("public_url = 'https://example.com:80a'", "public_url: the URL's port must be a number"),
        ("port = ", "is not valid TOML"),
        ("port = 1".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_key(tmp_path, text, complaint):
    with pytest.raises(SetupError, match=re.escape(complaint)) as raised:
        load(tmp_path, text)
    assert str(tmp_path / "greenroom.toml") in raised.value.message


@pytest.mark.parametrize(
    "key", ["data_dir = '", "blobs = '", "database = 'sqlite:///", "workspaces.a.path = '"]
)
def test_a_home_that_does_not_exist_is_named(tmp_path, key):
    with pytest.raises(SetupError, match="~src/app starts with the home of no known user"):
        load(tmp_path, f"{key}~src/app'")


def test_a_bad_variable_is_blamed_and_a_secret_is_not_repeated(monkeypatch):
    monkeypatch.setenv("GREENROOM_AUTH__SIGNING_KEY", "too-short")
    with pytest.raises(SetupError, match=r"GREENROOM_ variables, auth\.signing_key") as raised:
        load_settings(search=False)
    assert "too-short" not in raised.value.message


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[agents.a]\npython = 'no_such_module:agent'", "agents.a.python: cannot import"),
        ("[agents.a]\napproval = 'yolo'", "agents.a: give exactly one of"),
        ("[workspaces.a]\npath = 'absent'", "workspaces.a.path"),
        ("data_dir = 'greenroom.toml'", "Cannot create the data directory"),
    ],
)
async def test_what_cannot_start_says_why(tmp_path, text, complaint):
    settings = load(tmp_path, text, port=0, data_dir=None if "data_dir" in text else tmp_path / "data")
    with pytest.raises(SetupError, match=complaint):
        async with open_node(settings):
            pass


async def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SetupError, match=r"in use.*--port"):
        async with running_node(tmp_path, port=taken.getsockname()[1]):
            pass


async def test_the_start_up_key_lasts_until_it_is_replaced(serve):
    async with serve() as server:
        generated = server.api.key
    async with serve() as server:
        assert server.api.key == generated
    async with serve(api_key="chosen") as server:
        assert await server.api.pages(SESSIONS) == []
        assert refusal(await (await server.client(generated)).get(SESSIONS)) == (401, "invalid_credential")
    with pytest.raises(SetupError, match="at least 16"):
        async with serve(api_key="chosen", public_url="https://greenroom.example"):
            pass
