"""A full disk refuses writes by name, goes on serving reads, and recovers by itself."""

import errno
from pathlib import Path

import pytest

from tests.contract.support import execute, settled
from tests.sessions.test_recovery import assert_whole
from tests.support.agents import script
from tests.support.api import SESSIONS, eventually, ok, refusal, text_of

from .support import Process

FULL = (507, "storage_full")
# In a mount namespace of the server's own, which needs no privilege.
SMALL_DISK = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=16m none data && exec "$@"', "sh"]


async def ride_out(api, fill, free):
    calm, running = await api.create(), await api.create("scripted", script(["count", 10**9, 0.001]))
    history = await api.turn(calm, "before")
    await settled(api, calm)
    async with api.follow(running) as stream:
        await stream.until("item.output_text.delta")
        await fill()

        async def refused():  # the last pages of the log still take a write or two
            return not (await api.command("POST", SESSIONS, {"agent_id": "echo"})).is_success

        await eventually(refused)
        for _ in range(7):  # more than a supervisor would put up with, were they crashes
            assert refusal(await api.submit(calm, "x" * 200_000, key="k")) == FULL
            assert refusal(await api.command("POST", SESSIONS, {"agent_id": "echo"})) == FULL
        assert (await api.events(calm))[1:] == history and len(await api.items(calm)) == 2
        async with api.follow(calm) as replay:
            await replay.until()
        ok(await api.get("/readyz"))

        await free()

        async def accepted():
            response = await api.submit(calm, "x" * 200_000, key="k")
            assert response.is_success or refusal(response) == FULL
            return response.is_success

        await eventually(accepted)
        turn = stream.events[1]["turn_id"]
        ok(await api.cancel(running, turn))
        await stream.until()
        assert text_of(await api.turn(running, script(["say", "after"]))) == "after"
    events = await api.events(running)
    assert events[: len(stream.events)] == stream.events
    assert_whole(events)


async def test_sqlite_on_a_file_system_that_fills(tmp_path):
    async def fill():
        with pytest.raises(OSError) as caught:
            ballast.write_bytes(bytes(16 * 2**20))
        assert caught.value.errno == errno.ENOSPC

    async def free():
        ballast.unlink()

    (tmp_path / "data").mkdir()
    with Process(tmp_path, config="artifacts.keep_free_bytes = 0", wrapper=SMALL_DISK) as server:
        ballast = Path(f"/proc/{server.process.pid}/root{tmp_path}/data/ballast")
        async with server.api() as api:
            await ride_out(api, fill, free)
        assert server.stop() == 0
    log = server.log.read_text()
    assert "the disk is full" in log and "Traceback" not in log


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_postgres_that_reports_a_full_disk(server):
    async def fill():
        body = "BEGIN RAISE disk_full; END"
        await execute(server, f"CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS '{body}'")
        await execute(server, "CREATE TRIGGER no_room BEFORE INSERT ON events EXECUTE FUNCTION no_room()")

    await ride_out(server.api, fill, lambda: execute(server, "DROP FUNCTION no_room CASCADE"))
