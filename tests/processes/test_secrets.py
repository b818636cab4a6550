"""What a command outside a sandbox can learn from the server's process."""

import os
import sys

import pytest

from tests.support.agents import script
from tests.support.api import text_of
from tests.support.servers import ServerProcess

# Root may read any process, so it gives up its capabilities for this.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.getuid() == 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
async def test_a_command_cannot_read_the_servers_environment_or_memory(tmp_path):
    config = 'agents.runner = {python = "tests.support.agents:scripted", approval = "yolo"}'
    server = ServerProcess(tmp_path, config=config)
    server.wrapper = UNPRIVILEGED
    with server:
        files = [f"/proc/{server.process.pid}/{name}" for name in ("status", "environ", "mem")]
        async with server.api() as api:
            text = script(*(["run", f"true < {file}"] for file in files))
            assert text_of(await api.turn(await api.create("runner"), text)) == "[0][1][1]"
