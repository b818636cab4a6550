from contextlib import asynccontextmanager

import pytest

from tests.support import postgres
from tests.support.api import eventually
from tests.support.servers import ADMIN_KEY, running_node


@pytest.fixture
def database_url(cluster):
    with cluster.new_database() as url:
        yield url


@pytest.fixture
def own_cluster(cluster):
    """A PostgreSQL that the test may crash."""
    with postgres.running_cluster(postgres.find_binaries()) as own:
        yield own


@pytest.fixture
def node(tmp_path, database_url):
    """`async with node("a") as a`: a node with a data directory of its own. The Workspace is shared."""

    @asynccontextmanager
    async def start(name, database=database_url, **settings):
        shared = {"data_dir": tmp_path / name, "blobs": str(tmp_path / "blobs"), "api_key": ADMIN_KEY}
        async with running_node(tmp_path, database, **shared | settings) as running:
            running.cluster = running.core.cluster
            yield running

    return start


@pytest.fixture
async def pair(node):
    async with node("a") as a, node("b") as b:
        await acquainted(a, b)
        yield a, b


async def acquainted(*nodes):
    await eventually(
        lambda: all(
            len(n.cluster.membership.peers) == len(nodes) - 1 and n.cluster.hints.listening for n in nodes
        )
    )
