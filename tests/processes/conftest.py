import pytest

from greenroom_actors.options import Options
from greenroom_actors.processes.launcher import Launcher
from greenroom_actors.processes.policy import ProcessPolicy


@pytest.fixture
def open_place(tmp_path):
    """`await open_place(**policy)` gives a Launcher and a Place in the Workspace `root`."""

    async def open_place(root="app", data="data", others=(), private=(), shared=False, session="s", **policy):
        async def is_shared():
            return shared

        for folder in (root, data, *others):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        options = Options(
            tmp_path / data, tmp_path / data / "blobs", tuple(tmp_path / path for path in private)
        )
        launcher = Launcher(options, lambda: [tmp_path / folder for folder in (root, *others)], is_shared)
        return launcher, await launcher.place(
            session, tmp_path / root, tmp_path / root, ProcessPolicy(**policy)
        )

    return open_place
