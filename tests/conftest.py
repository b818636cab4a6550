import gc
import os
from functools import partial

import pytest

from greenroom.cli import GC_THRESHOLD

from .support import postgres, seaweed
from .support.servers import running_node


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """These keep `make test` quick. CI has the time."""
    if os.environ.get("CI"):
        return
    for item in items:
        database = getattr(item, "callspec", None) and item.callspec.params.get("database_url")
        marks = {mark.name for mark in item.iter_markers()}
        if "slow" in marks or (database == "postgres" and "slow_on_postgres" in marks):
            item.add_marker("soak")


def pytest_collection_finish():
    """As in `greenroom serve`: the collector would keep walking all that has been imported."""
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI everything is installed, so a skip means that something went untested."""
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Skipping is a failure in CI. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GREENROOM_", "AWS_"))]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def cluster():
    if (binaries := postgres.find_binaries()) is None:
        pytest.skip("PostgreSQL's initdb is not installed")
    with postgres.running_cluster(binaries) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def s3_server():
    if (weed := seaweed.find_binary()) is None:
        pytest.skip("SeaweedFS is not installed: put `weed` on PATH, or micromamba for `make test` to use")
    with seaweed.running_s3(weed) as server:
        yield server


@pytest.fixture
def s3(s3_server):
    """An empty bucket prefix: `serve(**s3.settings)`, or `ServerProcess(..., env=s3.env)`."""
    return s3_server.new_prefix()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database. A test that uses it runs once on each kind."""
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/data/greenroom.db"
    else:
        with request.getfixturevalue("cluster").new_database() as url:
            yield url


@pytest.fixture
def serve(tmp_path, database_url):
    """`async with serve(**settings) as server`. Entering it again is a restart on the same data."""
    return partial(running_node, tmp_path, database_url)


@pytest.fixture
async def server(serve):
    async with serve() as server:
        yield server


@pytest.fixture
async def api(server):
    return server.api
