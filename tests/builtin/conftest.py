from functools import partial

import pytest

from tests.support.model import running_model
from tests.support.servers import running_node


@pytest.fixture(autouse=True)
def _no_outside_model(monkeypatch):
    for name in "OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def model():
    with running_model(alternating=True) as model:
        yield model


def _node(folder, model, database, node=None, /, **settings):
    agent = {"model": "m", "base_url": model.url, "approval": "yolo", **settings}
    return running_node(folder, database, agents={"local": agent}, **node or {})


@pytest.fixture
def serve_model(tmp_path, model):
    """Like `serve`, with the agent `local` and its settings. On SQLite only."""
    return partial(_node, tmp_path, model, None)


@pytest.fixture
def serve_model_on_both(tmp_path, model, database_url):
    return partial(_node, tmp_path, model, database_url)
