"""The code in README.md, docs/ and examples/ runs.

- A page's ```python blocks run in order, as one script, in an empty directory. GREENROOM_URL and
  GREENROOM_API_KEY name a fresh server with the agents `echo` and `shell` and the Workspace `default`.
- A ```text output block is exactly what the Python block before it prints.
- A block's `async def agent` is also served, on asyncio if the block mentions it and else on Trio. It
  must complete a Turn for "hello", with every approval granted.
- A ```toml block must load as a greenroom.toml.
- After ```python fragment or ```toml fragment, only the syntax is checked.
"""

import ast
import re
import runpy
import shutil
import sys
import textwrap
import tomllib
from typing import NamedTuple

import anyio
import pytest

import greenroom
from greenroom.settings import load_settings

from .client.support import node_in_thread
from .support.servers import ROOT

FENCE = re.compile(
    r"^(?P<indent> *)(?P<ticks>```+)(?P<info>.*)\n(?P<code>(?s:.*?))^(?P=indent)(?P=ticks)$", re.M
)


class Block(NamedTuple):
    page: str
    line: int
    info: str
    code: str

    def compile(self):
        return compile(
            "\n" * self.line + self.code, str(ROOT / self.page), "exec"
        )  # tracebacks show the page


def read_blocks(path):
    text, page = path.read_text(), str(path.relative_to(ROOT))
    return [
        Block(
            page,
            text.count("\n", 0, found.start()) + 1,
            found["info"].strip(),
            textwrap.dedent(found["code"]),
        )
        for found in FENCE.finditer(text)
    ]


BLOCKS = [
    block for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] for block in read_blocks(path)
]


@pytest.fixture(autouse=True)
def _away_from_the_users_files(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)


async def complete_a_turn(agent, data_dir):
    async with greenroom.open_server(agents={"documented": agent}, data_dir=data_dir) as server:
        await (await server.client.ask("hello", agent="documented", approve=True)).text()


@pytest.mark.parametrize("page", sorted({block.page for block in BLOCKS if block.info == "python"}))
def test_a_pages_python_runs(page, tmp_path, monkeypatch, capsys):
    script, printed = {"__name__": "__main__"}, None
    with node_in_thread(tmp_path, workspaces={"default": {"path": tmp_path / "app"}}) as server:
        monkeypatch.setenv("GREENROOM_URL", server.url)
        monkeypatch.setenv("GREENROOM_API_KEY", server.api.key)
        for block in [block for block in BLOCKS if block.page == page]:
            if block.info == "text output":
                assert printed.rstrip() == block.code.rstrip(), f"{page}:{block.line}"
            elif block.info == "python":
                exec(block.compile(), script)
                printed = capsys.readouterr().out
                if re.search(r"^async def agent\(", block.code, re.M):
                    loop = "asyncio" if "asyncio" in block.code else "trio"
                    anyio.run(complete_a_turn, script["agent"], tmp_path / "agent", backend=loop)


@pytest.mark.parametrize("block", [b for b in BLOCKS if b.info == "toml"], ids=lambda b: f"{b.page}:{b.line}")
def test_settings_load(block, tmp_path):
    (path := tmp_path / "greenroom.toml").write_text(block.code)
    assert load_settings(path).config == path


def test_fragments_parse():
    for block in BLOCKS:
        if block.info == "python fragment":
            compile(block.code, f"{block.page}:{block.line}", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        elif block.info == "toml fragment":
            tomllib.loads(block.code)
        else:
            assert not re.match(r"py(?!thon$)|toml.", block.info), (
                f"{block.page}:{block.line} would go untested"
            )


def test_the_embedding_example(capsys):
    runpy.run_path(str(ROOT / "examples/embedded.py"), run_name="__main__")
    assert capsys.readouterr().out.count("every token is on disk") == 2


@pytest.mark.parametrize("write", [True, False])
async def test_the_example_agent(tmp_path, monkeypatch, write):
    monkeypatch.setattr(sys, "path", [*sys.path])  # serving adds the example's folder
    folder = shutil.copytree(ROOT / "examples/agent", tmp_path / "agent")
    (folder / "notes/list.txt").write_text("milk\n-it's $(here)\n")

    def decide(action, whole):
        return action.options[0].id if action.kind == "question" else write or not whole.diffs

    async with greenroom.open_server(config=folder / "greenroom.toml", data_dir=tmp_path / "data") as server:
        reply = await server.client.ask("-it's $(here)", workspace="default", approve=decide)
        assert (
            await reply.text() == f"Matching lines: 1.\n\n{'Saved to survey.txt.' if write else 'Not saved.'}"
        )
    assert [path.read_text() for path in folder.glob("notes/survey.txt")] == [
        "./list.txt:2:-it's $(here)\n"
    ] * write
