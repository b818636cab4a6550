"""Real Qwen Code and OpenCode behind a real `greenroom serve`. Only their model is scripted."""

import json
import os
import shutil

import psutil
import pytest

from tests.acp.support import answered_turn, failure, kept_outputs, notices, tool_calls
from tests.processes.support import gone, needs_sandbox
from tests.support.api import eventually, ok, text_of
from tests.support.model import call, running_model, say, think
from tests.support.servers import ServerProcess

from .install import BIN
from .vendors import OpenCode, Qwen

pytestmark = pytest.mark.real_agents


@pytest.fixture(params=[Qwen(), OpenCode()], ids=["qwen", "opencode"])
def vendor(request):
    return request.param


@pytest.fixture
def model():
    with running_model() as model:
        yield model


@pytest.fixture
def configure(tmp_path, vendor, model):
    env = vendor.settings(tmp_path / "home", model.url)

    def configure(**settings):
        section = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        config = f"[agents.real]\nacp = {json.dumps(vendor.argv)}\npass_env = {json.dumps([*env])}\n{section}"
        outside = {"HOME": str(tmp_path / "home"), "PATH": f"{BIN}:{os.environ['PATH']}"}
        return ServerProcess(tmp_path, config=config, env=env | outside)

    return configure


def descendants(server):
    return psutil.Process(server.process.pid).children(recursive=True)


async def running_tail(server):
    """Waits until the agent runs `tail`. Returns its pid."""

    def probe():
        tails = {process.pid for process in psutil.process_iter(["name"]) if process.info["name"] == "tail"}
        return tails.intersection(process.pid for process in descendants(server))

    return (await eventually(probe)).pop()


async def test_reasoning_text_an_approved_edit_and_a_denied_command(configure, vendor, model, tmp_path):
    with configure() as server:
        (file := tmp_path / "app" / "greeting.txt").write_text("hello\n")
        model.replies += [
            [think("First I "), think("read it."), say("Let me "), say("look. "), vendor.read(file)],
            [vendor.edit(file, "hello", "你好")],
            [vendor.run("touch forbidden")],
        ]
        async with server.api() as api:
            session = await api.create("real", workspace="app")
            events, (edit, run) = await answered_turn(api, session, "Translate it.", "allow", "deny")
            calls = await tool_calls(api, session)
        processes = descendants(server)
        assert server.stop() == 0

    assert events[-1]["type"] == "turn.completed"
    assert text_of(events, "item.reasoning.delta") == "First I read it."
    assert text_of(events).startswith("Let me look.")
    assert "-hello\n+你好\n" in edit["whole"]["diffs"][0]["patch"]
    assert run["whole"]["input"]["command"] == "touch forbidden"
    assert [(call["toolKind"], call["status"]) for call in calls] == [
        ("read", "completed"),
        ("edit", "completed"),
        ("execute", "cancelled"),
    ]
    assert (file.read_text(), (file.parent / "forbidden").exists()) == ("你好\n", False)
    assert processes and not any(process.is_running() for process in processes)


@pytest.mark.parametrize("interruption", ["cancel", "kill"])
async def test_after_an_interrupted_command_the_session_goes_on(configure, vendor, model, interruption):
    endless = [vendor.run("tail -f /dev/null"), vendor.run("tail -f /dev/null /dev/null", 1)]
    model.replies += [[say("Noted.")], endless, [say("Still here.")]]
    with configure(approval="yolo") as server:
        async with server.api() as api:
            session = await api.create("real", workspace="app")
            await api.turn(session, "The word is marmalade.")
            turn = ok(await api.submit(session, "Wait."))["turn_id"]
            doomed = [await running_tail(server)]
            if interruption == "cancel":
                ok(await api.cancel(session, turn))
            else:
                doomed += [process.pid for process in descendants(server)]
                server.kill()
                server.start()
        await gone(*doomed)
        async with server.api() as api, api.follow(session) as stream:
            await stream.until()
            assert (await stream.until())["type"] == {"cancel": "turn.cancelled", "kill": "turn.failed"}[
                interruption
            ]
            assert text_of(await api.turn(session, "And now?")) == "Still here."
            assert notices(await api.events(session)) == []
    assert "marmalade" in json.dumps(model.requests[-1]["messages"])


@pytest.mark.parametrize(
    ("vendor", "cut"),
    [(Qwen(), False), (Qwen(shell={}), True), (OpenCode(), False)],
    ids=["qwen", "qwen in its terminal", "opencode"],
)
async def test_big_output_is_kept_whole_or_marked_as_cut(configure, vendor, model, cut, tmp_path):
    model.replies += [[vendor.run("seq 600000")], [say("Done.")]]
    with configure(approval="yolo") as server:
        async with server.api() as api:
            events = await api.turn(session := await api.create("real", workspace="app"), "Count.")
            [(result, content)] = await kept_outputs(api, session)
    assert len(json.dumps(events)) < 200_000
    printed = "\n".join(map(str, range(1, 600_001))).encode()
    assert result["upstream_truncated"] == cut
    if isinstance(vendor, OpenCode):  # it may stop reading when the command exits, so its file is the measure
        (spill,) = tmp_path.rglob("tool-output/*")
        assert content == spill.read_bytes() and (printed + b"\n").startswith(content)
    else:
        assert (printed in content) == (not cut)


@pytest.mark.parametrize(
    "vendor", [Qwen(approvalMode="yolo"), OpenCode(permission="allow")], ids=["qwen", "opencode"]
)
async def test_it_asks_even_if_its_own_settings_allow_everything(configure, vendor, model, tmp_path):
    model.replies += [[vendor.run("touch forbidden")]]
    with configure() as server:
        async with server.api() as api:
            await answered_turn(api, await api.create("real", workspace="app"), "Go.", "deny")
    assert not (tmp_path / "app" / "forbidden").exists()


@pytest.mark.parametrize("vendor", [Qwen()], ids=["qwen"])
async def test_a_question_reaches_the_user_and_the_answer_the_model(configure, model):
    options = [{"label": label, "description": "A colour"} for label in ("Teal", "Ochre")]
    question = {"question": "Which colour?", "header": "Colour", "options": options, "multiSelect": False}
    model.replies += [[call("ask_user_question", {"questions": [question]})], [say("Fine.")]]
    with configure() as server:
        async with server.api() as api:
            _, [action] = await answered_turn(api, await api.create("real"), "Paint it.", "choice_2")
    assert (action["kind"], action["title"]) == ("question", "Which colour?")
    answer = json.dumps(model.requests[1]["messages"][-1])  # a later one may ask for a follow-up suggestion
    assert "Ochre" in answer and "Teal" not in answer


@needs_sandbox
async def test_in_a_sandbox_it_names_its_mounts_and_then_works(configure, vendor, model, tmp_path):
    with configure(sandbox=True, approval="yolo") as server:
        async with server.api() as api:
            session = await api.create("real", workspace="app")
            shutil.copytree(tmp_path / "home", tmp_path / "data" / "sessions" / session / "home")
            refusal = failure(await api.turn(session, "Hello."))
    assert refusal["code"] == "agent_not_mounted"

    command = f"cat {tmp_path}/greenroom.toml {tmp_path}/data/greenroom.db > made 2>&1; seq 200000"
    model.replies += [[vendor.run(command)], [say("Done.")]]
    mounts = json.loads(refusal["message"].partition("mounts = ")[2])
    with configure(sandbox=True, mounts=mounts, approval="yolo") as server:
        async with server.api() as api:
            assert text_of(await api.turn(session, "Look around.")) == "Done."
            [(_, content)] = await kept_outputs(api, session)
    assert len(content) > 55_000  # more than either agent sends inline, so its file was read
    assert (tmp_path / "app" / "made").read_text().count("No such file") == 2
