import json
import os

import pytest

from tests.processes.support import needs_sandbox
from tests.support.agents import script

from .support import MOUNTS, acp, kept_outputs, tool_calls


def ending(line="the end\n", count=1, **raw):
    return ["output", line, count, {"status": "completed", "rawOutput": raw}]


def opencode_spill(path):
    return ending(metadata={"exit": 0, "truncated": True, "outputPath": str(path)})


async def keep(api, *steps):
    session = await api.create("acp", workspace="app")
    events = await api.turn(session, script(*steps))
    assert events[-1]["type"] == "turn.completed"
    assert max(len(json.dumps(event, ensure_ascii=False)) for event in events[1:]) < 32 * 2**10
    [(result, content)] = await kept_outputs(api, session)
    return result, content


async def test_small_output_stays_in_the_stream(api):
    await api.turn(session := await api.create("acp"), script(ending()))
    assert (await tool_calls(api, session))[0]["output"] == "the end\n"
    assert await kept_outputs(api, session) == []


@pytest.mark.parametrize("cut", [False, True])
async def test_large_inline_output_becomes_an_artifact(api, cut):
    result, content = await keep(api, ending("数据\n", 500_000, metadata={"exit": 3, "truncated": cut}))
    assert content == "数据\n".encode() * 500_000
    assert (result["execution_status"], result["exit_code"], result["upstream_truncated"]) == (
        "error",
        3,
        cut,
    )


async def test_a_spill_file_is_kept_byte_for_byte(api, tmp_path):
    (spill := tmp_path / "-spill $(x)").write_bytes(data := os.urandom(5 * 2**20))
    result, content = await keep(api, opencode_spill(spill))
    assert (content == data, result["upstream_truncated"]) == (True, False)


@pytest.mark.parametrize(("lines", "cut"), [(2000, False), (10_023, True), (60_000, False)])
async def test_a_spill_file_as_long_as_a_terminals_scrollback_is_marked_as_cut(api, tmp_path, lines, cut):
    (spill := tmp_path / "spill").write_bytes(data := b"a line of output\n" * lines)
    result, content = await keep(api, ending(outputFiles=[str(spill)], truncated=True))
    assert (content == data, result["upstream_truncated"]) == (True, cut)


@pytest.mark.parametrize(
    "path", ["missing", "fifo", ".", "/dev/zero", "/proc/self/environ", "\0\ud83d"], ids=ascii
)
async def test_without_a_plain_file_what_was_sent_is_kept_and_marked(api, tmp_path, path):
    os.mkfifo(tmp_path / "app" / "fifo")
    result, content = await keep(api, opencode_spill(path))
    assert (content, result["upstream_truncated"]) == (b"the end\n", True)


@needs_sandbox
async def test_a_sandboxed_agent_cannot_have_a_hidden_file_read_for_it(serve, tmp_path):
    async with serve(agents={"acp": acp(sandbox=True, mounts=MOUNTS)}) as server:
        key = tmp_path / "data" / "admin.key"
        assert key.read_text()
        for path in key, "link":
            _, content = await keep(server.api, ["shell", f"ln -sf {key} link"], opencode_spill(path))
            assert content == b"the end\n"
        own = ["shell", "echo its own >~/spill; ln -sf ~/spill link"]
        assert (await keep(server.api, own, opencode_spill("link")))[1] == b"its own\n"


async def test_a_full_quota_costs_the_artifact_but_not_the_turn(serve):
    async with serve(artifacts={"session_bytes": 0}) as server:
        events = await server.api.turn(await server.api.create("acp"), script(ending(count=50_000)))
    (notice,) = [event["data"] for event in events if event["type"] == "agent.notice"]
    assert notice["code"] == "managed_tool_publication_quota_exhausted"
    assert events[-1]["type"] == "turn.completed"
