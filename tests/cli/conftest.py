import json
import sys
from typing import NamedTuple

import pytest

from greenroom import Client
from greenroom.cli import main
from tests.client.support import node_in_thread


class Ran(NamedTuple):
    code: int | str
    out: str
    err: str

    def json(self):
        assert self.code == 0, self
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GREENROOM_DATA_DIR", str(tmp_path / "data"))


@pytest.fixture
def server(tmp_path):
    with node_in_thread(tmp_path) as server:
        yield server


@pytest.fixture
def client(server):
    with Client() as client:
        yield client


@pytest.fixture
def greenroom(monkeypatch, capsys):
    """Runs a command in this process, which is quicker. A refusal's message is its `code`."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["greenroom", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code or 0, *capsys.readouterr())

    return run
