"""`greenroom serve`: what it prints, and how it refuses to start."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from .support import Terminal, run


def test_its_hints_work_from_anywhere_and_a_log_gets_no_credential(tmp_path, monkeypatch):
    monkeypatch.delenv("GREENROOM_DATA_DIR")
    scripts = Path(sys.executable).parent
    command = [scripts / "greenroom", "serve", "--port", "0", "--data-dir", "my data"]
    as_make_does = os.environ | {"PATH": os.defpath}
    with subprocess.Popen(command, env=as_make_does, stdout=subprocess.PIPE, text=True) as process:
        try:
            greeting = [process.stdout.readline() for _ in range(7)]
            assert greeting[0].startswith("Greenroom is listening on http://127.0.0.1:")
            assert "gr_" not in "".join(greeting)
            hint = shlex.split(greeting[5].partition("from: ")[2])
            assert b"/#code=gr_link_" in subprocess.check_output(hint, cwd="/", env={"PATH": os.defpath})
        finally:
            process.terminate()
    assert process.returncode == 0


def test_on_a_terminal_it_prints_a_link_and_stops_at_ctrl_c():
    with Terminal("serve", "--port", "0") as terminal:
        assert "/#code=gr_link_" in terminal.expect("greenroom chat")
        with Terminal("link") as link:
            assert "█" in link.expect("/#code=") and link.exit_code() == 0
        terminal.type("\x03")
        assert terminal.exit_code() == 0


@pytest.mark.parametrize("code", ["database_in_use", "port_in_use", "invalid_config"])
def test_it_refuses_to_start_in_one_line(server, tmp_path, code):
    (tmp_path / "bad.toml").write_text("prot = 1")
    arguments = {
        "database_in_use": ["--port", "0"],
        "port_in_use": ["--data-dir", "other", "--port", server.url.rpartition(":")[2]],
        "invalid_config": ["--config", "bad.toml"],
    }
    ran = run("serve", *arguments[code])
    [line] = ran.stderr.splitlines()
    assert (ran.returncode, ran.stdout) == (1, "") and line.endswith(f"[{code}]")


def test_help_loads_neither_the_server_nor_the_client():
    ran = run("chat", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"httpx", "trio", "greenroom_actors"}
