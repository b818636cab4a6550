import psutil
import pytest

from greenroom_actors.processes import sandbox
from tests.support.api import eventually

needs_sandbox = pytest.mark.skipif(bool(sandbox.why_unusable()), reason=sandbox.why_unusable() or "")


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def gone(*pids):
    await eventually(lambda: not any(map(is_alive, pids)))


async def run(launcher, place, command, **options):
    """(exit code, output), with standard error left out."""
    async with launcher.launch(["sh", "-c", command], place, **options) as process:
        output = b"".join([chunk async for chunk in process.stdout])
        return await process.wait(), output.decode()
