import importlib
import socket
import sys
from pathlib import Path

import pytest

from greenroom_storage.errors import Conflict
from tests.support.agents import script
from tests.support.api import text_of
from tests.support.servers import ServerProcess

from .support import needs_sandbox, run

pytestmark = needs_sandbox


def plant(folder, *names):
    """Each file holds its own name."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{name}\n")


async def readable(where, folder, *names):
    _, output = await run(*where, f"cat {' '.join(str(folder / name) for name in names)}")
    return output.split()


@pytest.mark.parametrize(
    ("sandbox", "shared", "sandboxed"),
    [(None, False, False), (None, True, True), (False, True, False), (True, False, True)],
)
async def test_it_is_required_once_the_server_is_shared(open_place, sandbox, shared, sandboxed):
    assert (await open_place(sandbox=sandbox, shared=shared))[1].sandboxed == sandboxed


async def test_without_bubblewrap_the_refusal_says_what_to_install(open_place, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Conflict, match=r"apt install bubblewrap.*sandbox = false") as refusal:
        await open_place(shared=True)
    assert refusal.value.code == "sandbox_unavailable"


@pytest.mark.parametrize("inside", ["", "app/", "app/deep/er/"], ids=["beside", "inside", "deep inside"])
@pytest.mark.parametrize("mounted", [False, True], ids=["", "under a mount"])
async def test_only_its_own_workspace_can_be_read(open_place, tmp_path, inside, mounted):
    names = ("data/admin.key", "data/sessions/other/home/file", "other/file", "greenroom.toml", "db/main.db")
    secrets = [inside + name for name in names]
    plant(tmp_path, "app/own", *secrets)
    (tmp_path / "app" / "link").symlink_to(tmp_path / secrets[0])
    layout = {"data": f"{inside}data", "others": [f"{inside}other"], "private": secrets[3:]}
    layout |= {"mounts": (tmp_path,) * mounted}
    names = ["app/own", "app/link", *secrets]
    assert len(await readable(await open_place(sandbox=False, **layout), tmp_path, *names)) == len(names)
    where = await open_place(sandbox=True, **layout)
    assert await readable(where, tmp_path, *names) == ["app/own"]
    assert await run(*where, "touch made ~/made") == (0, "")
    assert (tmp_path / "app" / "made").exists()


async def test_secrets_cannot_be_changed_or_moved_from_under_their_cover(open_place, tmp_path):
    secrets = ["app/etc/greenroom.toml", "app/var/data/admin.key"]
    plant(tmp_path, *secrets)
    where = await open_place(sandbox=True, data="app/var/data", private=secrets[:1])
    await run(*where, "mv etc a; mv var b; mv var/data c; rm -rf etc var; echo x | tee etc/greenroom.toml")
    assert [(tmp_path / name).read_text().strip() for name in secrets] == secrets


@pytest.mark.parametrize(("root", "outer"), [("data/app", "data"), ("other/app", "other")])
async def test_a_workspace_within_a_hidden_folder_is_all_that_shows_of_it(open_place, tmp_path, root, outer):
    plant(tmp_path, *(names := [f"{root}/own", f"{outer}/secret"]))
    where = await open_place(root, sandbox=True, others=["other"], mounts=(tmp_path,))
    assert await readable(where, tmp_path, *names) == names[:1]


async def test_a_workspace_that_is_the_data_directory_is_refused(open_place, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "alias").symlink_to("data")
    for root in "data", "alias":
        with pytest.raises(Conflict, match="data directory"):
            await open_place(root, sandbox=True)


async def test_a_mount_may_name_another_workspace_but_not_the_data(open_place, tmp_path):
    plant(tmp_path, *(names := ["other/file", "data/admin.key"]))
    (tmp_path / "alias").symlink_to("data")
    mounts = tuple(tmp_path / name for name in ("other", "data", "alias"))
    where = await open_place(sandbox=True, others=["other"], mounts=mounts)
    assert await readable(where, tmp_path, *names, "alias/admin.key") == names[:1]


async def test_only_the_workspace_the_home_and_writable_mounts_can_be_written(open_place, tmp_path):
    plant(tmp_path, "app/ro/file", "rw/file")
    where = await open_place(sandbox=True, mounts=(tmp_path / "app/ro",), writable_mounts=(tmp_path / "rw",))
    command = f'for path in /usr /etc . ro {tmp_path}/rw ~; do test -w "$path" && echo "$path"; done'
    assert (await run(*where, command))[1].split() == [".", f"{tmp_path}/rw", str(where[1].home)]


async def test_the_home_lasts_and_is_the_sessions_own(open_place):
    await run(*await open_place(sandbox=True), "echo kept >~/note; echo lost >/tmp/note")
    assert (await run(*await open_place(sandbox=True), "cat ~/note /tmp/note"))[1] == "kept\n"
    assert (await run(*await open_place(sandbox=True, session="next"), "cat ~/note"))[1] == ""


async def test_other_processes_cannot_be_seen(open_place):
    command = f"test -e /proc/{Path('/proc/self').resolve().name}/environ"
    assert [(await run(*await open_place(sandbox=on), command))[0] for on in (False, True)] == [0, 1]


@pytest.mark.parametrize(("allowed", "agent", "reached"), [(0, 0, False), (1, 0, True), (0, 1, True)])
async def test_commands_have_no_network_unless_allowed(open_place, allowed, agent, reached):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f"bash -c ': </dev/tcp/127.0.0.1/{listener.getsockname()[1]}'"
        code, _ = await run(
            *await open_place(sandbox=True, network=bool(allowed)), command, network=bool(agent)
        )
    assert (code == 0) == reached


async def test_a_shared_server_hides_its_own_files_from_a_workspace_that_holds_them(tmp_path):
    config = """
        database = "sqlite:///main.db"
        workspaces.outer.path = ".."
        agents.runner = {python = "tests.support.agents:scripted", approval = "yolo"}
    """
    names = ["own", "app/file", "greenroom.toml", "main.db", "main.db-wal", "data/server.url"]
    text = script(*(["run", f"head -c 1 server/{name}"] for name in names))
    plant(folder := tmp_path / "server", *names[:2])
    with ServerProcess(folder, config=config) as server:
        async with server.api() as api:
            session = await api.create("runner", workspace="outer")
            assert text_of(await api.turn(session, text)) == "[0]" * 6
            await api.post("/v1/admin/keys", json={"tenant": "default", "actor": "second"})
            assert text_of(await api.turn(session, text)) == "[0]" + "[1]" * 5


async def test_the_servers_own_code_cannot_be_changed_or_moved(open_place, tmp_path, monkeypatch):
    plant(tmp_path, name := "app/venv/lib/module.py")
    monkeypatch.syspath_prepend(tmp_path / "app/venv/lib")
    where = await open_place(sandbox=True)
    await run(*where, "echo x > venv/lib/module.py; touch venv/lib/json.py; mv venv other; touch made")
    assert await readable(where, tmp_path, name, "app/venv/lib/json.py") == [name]
    assert [path.name for path in (tmp_path / "app/venv/lib").iterdir()] == ["module.py"]
    assert (tmp_path / "app/made").exists()
    with pytest.raises(Conflict, match="imports Python code"):
        await open_place("app/venv/lib", sandbox=True)


async def test_a_package_that_the_server_imported_is_its_own_code_too(open_place, tmp_path, monkeypatch):
    plant(tmp_path, name := "project/agents/note")
    (tmp_path / "project/agents/mine.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("project.agents.mine")
    for imported in "project", "project.agents", "project.agents.mine":
        monkeypatch.setitem(sys.modules, imported, sys.modules.pop(imported))  # forgotten after the test
    for root in "project", "project/agents":
        with pytest.raises(Conflict, match="imports Python code"):
            await open_place(root, sandbox=True)
    where = await open_place(sandbox=True, writable_mounts=(tmp_path / "project/agents",))
    await run(*where, f"echo changed > {tmp_path / name}")
    assert await readable(where, tmp_path, name) == [name]


async def test_what_etc_keeps_from_other_users_cannot_be_read(open_place):
    where = await open_place(sandbox=True)
    assert (await run(*where, "find /etc -type f ! -perm -o=r -readable"))[1] == ""
    assert "root" in (await run(*where, "cat /etc/passwd"))[1]
