import pytest

from greenroom import AsyncClient


@pytest.fixture
def database_url(tmp_path):
    """A client cannot tell one database from the other."""
    return f"sqlite:///{tmp_path}/data/greenroom.db"


@pytest.fixture
async def client(server):
    async with AsyncClient(server.url, server.api.key) as client:
        yield client
