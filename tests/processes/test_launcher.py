import subprocess
import sys
import uuid

import psutil
import pytest
import trio

from greenroom_storage.errors import Conflict
from tests.support.api import eventually

from .support import gone, is_alive, needs_sandbox, run

# One in the background, one that ignores SIGTERM, and a daemon. Each holds the pipes.
BROOD = "sleep 600 & (trap '' TERM; sleep 600) & (setsid sleep 600 &);"

pytestmark = pytest.mark.parametrize("sandbox", [False, pytest.param(True, marks=needs_sandbox)])

SERVER = """
import sys, trio
from pathlib import Path
from greenroom_actors.options import Options
from greenroom_actors.processes.launcher import Launcher
from greenroom_actors.processes.policy import ProcessPolicy

async def main(root, sandbox, mark, command):
    launcher = Launcher(Options(root / "data", root / "blobs"), list, None)
    place = await launcher.place("s", root, root, ProcessPolicy(sandbox == "True", env={"MARK": mark}))
    async with launcher.launch(["sh", "-c", command], place):
        await trio.sleep_forever()

trio.run(main, Path(sys.argv[1]), *sys.argv[2:])
"""


async def brood(mark):
    """Every process that carries `mark`, once the three sleep. A sandbox's own pids mean nothing out here."""

    def probe():
        everyone = psutil.process_iter(["environ", "name"])
        marked = [process for process in everyone if (process.info["environ"] or {}).get("MARK") == mark]
        return sum(process.info["name"] == "sleep" for process in marked) == 3 and [p.pid for p in marked]

    return await eventually(probe)


async def test_exit_codes_and_no_input(open_place, sandbox):
    where = await open_place(sandbox=sandbox)
    assert await run(*where, "cat; pwd; exit 3") == (3, f"{where[1].cwd}\n")
    assert await run(*where, "kill -KILL $$") == (137, "")
    assert await run(*where, "{ yes; echo $? >status; } | head -n 1; cat status") == (0, "y\n141\n")


async def test_the_environment_is_scrubbed(open_place, sandbox, monkeypatch):
    for name in "GREENROOM_API_KEY", "SECRET", "WANTED":
        monkeypatch.setenv(name, "from the server")
    launcher, place = await open_place(sandbox=sandbox, pass_env=("WANTED", "UNSET"), env={"GIVEN": "1"})
    _, output = await run(launcher, place, "env")
    env = dict(line.split("=", 1) for line in output.splitlines())
    assert [name for name, value in env.items() if value == "from the server"] == ["WANTED"]
    assert (env["GIVEN"], env["HOME"]) == ("1", str(place.home))


async def test_when_the_program_exits_its_descendants_end_and_so_do_its_pipes(open_place, sandbox):
    launcher, place = await open_place(sandbox=sandbox, env={"MARK": (mark := uuid.uuid4().hex)})
    async with launcher.launch(["sh", "-c", f"{BROOD} read line; echo ok"], place, stdin=True) as process:
        pids = await brood(mark)
        await process.stdin.send_all(b"\n")
        assert b"".join([chunk async for chunk in process.stdout]) == b"ok\n"
        assert await process.wait() == 0
        assert not any(map(is_alive, pids))


async def test_cancel_ends_them_all(open_place, sandbox):
    launcher, place = await open_place(sandbox=sandbox, env={"MARK": (mark := uuid.uuid4().hex)})
    with trio.CancelScope() as scope:
        async with launcher.launch(["sh", "-c", f"{BROOD} trap '' TERM; wait"], place) as process:
            pids = await brood(mark)
            scope.cancel()
            await process.wait()
    assert not any(map(is_alive, pids))


async def test_a_killed_server_ends_them_all(tmp_path, sandbox):
    arguments = [tmp_path, str(sandbox), mark := uuid.uuid4().hex, f"{BROOD} wait"]
    with subprocess.Popen([sys.executable, "-c", SERVER, *arguments]) as server:
        try:
            pids = await brood(mark)
        finally:
            server.kill()
    await gone(*pids)


@pytest.mark.parametrize("command", ["echo \0", "x" * 2**22], ids=["NUL", "too long"])
async def test_a_command_that_the_system_refuses_is_a_named_error(open_place, sandbox, command):
    where = await open_place(sandbox=sandbox)
    descriptors = psutil.Process().num_fds()
    with pytest.raises(Conflict) as refusal:
        await run(*where, command)
    assert refusal.value.code == "launch_failed"
    assert psutil.Process().num_fds() <= descriptors
