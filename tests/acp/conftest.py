from functools import partial

import pytest

from tests.support.servers import running_node

from .support import acp


@pytest.fixture
def serve(tmp_path):
    """On SQLite alone, since nothing here depends on the database."""
    return partial(running_node, tmp_path, agents={"acp": acp("resume")})
