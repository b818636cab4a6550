"""The code in README.md, docs/ and examples/ runs.

- A page's ```python blocks run in order, as one script, in an empty directory. GREENROOM_URL and
  GREENROOM_API_KEY name a fresh server with the agents `echo` and `shell` and the Workspace `default`.
- A ```text output block is exactly what the Python block before it prints.
- A block's `async def agent` is also served, on asyncio if the block mentions it and else on Trio. It
  must complete a Turn for "hello", with every approval granted.
- A ```toml block must load as a greenroom.toml.
- After ```python fragment or ```toml fragment, only the syntax is checked.

The manual also leads to every page, setting, command and route, and its links and test names hold.
"""

import ast
import re
import runpy
import shutil
import sys
import textwrap
import tomllib
from typing import NamedTuple, get_args

import anyio
import pytest
import typer

import greenroom
from greenroom import cli
from greenroom.settings import Settings, load_settings
from greenroom_http.routes import ROUTES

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


PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [block for path in PAGES for block in read_blocks(path)]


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


async def test_the_readmes_agent_is_served_by_its_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    code = {block.info: block.code for block in BLOCKS if block.page == "README.md"}
    (folder := tmp_path / "cwd/mine").mkdir()
    (folder / "my_agent.py").write_text(code["python"])
    (folder / "greenroom.toml").write_text(code["toml"])
    async with greenroom.open_server(config="mine/greenroom.toml", data_dir=tmp_path / "data") as server:
        reply = await server.client.ask("hello", workspace="default", approve=True)
        assert await reply.text() == "You said 'hello'. There are 1 files here."


def prose(page):
    return FENCE.sub("", page.read_text())


def links(page):
    """Each as the file that it leads to, and the anchor there."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def quoted(text):
    return set(re.findall(r"`([^`]+)`", text))


def test_links_lead_somewhere_and_the_readme_has_every_page():
    assert [
        (page.name, file.name, anchor)
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ] == []
    assert set(PAGES[1:]) - {file for file, _ in links(PAGES[0])} == set()


def test_the_configuration_page_leads_to_every_setting():
    page = ROOT / "docs/configuration.md"
    elsewhere = page.read_text().partition("## On other pages")[2]
    pages = [page, *(page.parent / name for name in re.findall(r"\((\S+\.md)", elsewhere))]
    described = quoted("".join(map(prose, pages)))
    missing = []
    for name, field in Settings.model_fields.items():
        kinds = [field.annotation, *get_args(field.annotation)]
        keys = [key for kind in kinds for key in getattr(kind, "model_fields", ())]
        missing += [f"{name}.{key}" for key in keys if not {key, f"{name}.{key}"} & described]
        missing += [name] * (not keys and name not in described)
    assert missing == ["config"]  # not a key: the file that was read


def test_the_command_line_page_has_every_command():
    rows = re.findall(r"^\| (`.*?) \|", prose(ROOT / "docs/cli.md"), re.M)
    described = [set(re.findall(r"[a-z-]+", row)) for row in rows]
    commands = [
        {name, *inner}
        for name, command in typer.main.get_command(cli.app).commands.items()
        for inner in [[inner] for inner in getattr(command, "commands", ())] or [[]]
    ]
    assert len(commands) > 30
    assert [words for words in commands if not any(words <= row for row in described)] == []


def test_the_api_page_has_every_route():
    page = prose(ROOT / "docs/api.md").replace("S/", "/sessions/{id}/")
    described = {re.sub(r"\{\w+\}", "{id}", text.split()[-1]) for text in quoted(page)}
    for first, others in re.findall(r"`[^`]*?([\w/{}-]+)/[\w-]+`[ *K]*((?:, `/[\w-]+`)+)", page):
        described |= {first + other for other in quoted(others)}  # `sessions/close`, `/archive`
    paths = {
        re.sub(r"\{\w+\}", "{id}", re.sub(r"^/v1/agents(?=/)|^/api/agent/web-shell/v1/", "", route.path))
        for route in ROUTES
        if route.access != "worker"
    }
    assert paths - described == {"/", "/assets/{id}"}  # the web shell itself


def test_every_upstream_rule_names_a_test_that_exists():
    design = (ROOT / "docs/compatibility.md").read_text().partition("## The upstream design")[2]
    cells = [quoted(row.split("|")[2]) for row in re.findall(r"^\| (?!Rule).*", design, re.M)]
    source = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert cells and all(cells)
    assert set().union(*cells) - set(re.findall(r"def test_(\w+)", source)) == set()
