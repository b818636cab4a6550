import json

import pytest

from tests.support.agents import script
from tests.support.api import ok, text_of

from .support import FOLDER, acp, answered_turn, failure, of_type, status, tool_calls

COMMAND = {"toolCallId": "c", "kind": "execute", "title": "ls", "rawInput": {"command": "ls"}}
EDIT = {"toolCallId": "e", "kind": "edit", "content": [{"type": "diff", "path": "a", "newText": "b\n"}]}


def heard(events):
    """The answers that the agent got."""
    return [json.loads(line) for line in text_of(events).splitlines()]


def chosen(events):
    return [answer["outcome"].get("optionId", "cancelled") for answer in heard(events)]


async def test_text_and_reasoning_follow_the_start_of_the_process(api):
    session = await api.create("acp")
    first = await api.turn(session, script(["think", "Hm."], ["say", "Hello"]))
    assert [event["type"] for event in first] == [
        "turn.accepted",
        "turn.started",
        "environment.provisioning",
        "environment.ready",
        "item.reasoning.delta",
        "item.output_text.delta",
        "turn.completed",
    ]
    assert (text_of(first, "item.reasoning.delta"), text_of(first)) == ("Hm.", "Hello")
    assert not of_type(await api.turn(session, script()), "environment.provisioning")


@pytest.mark.parametrize(
    ("vendor", "names"),
    [("qwen", ["run_shell_command", "read_file", "edit"]), ("opencode", ["bash", "read", "edit"])],
)
async def test_recorded_tool_calls(api, vendor, names):
    lines = (FOLDER / "recorded" / f"{vendor}.jsonl").read_text().splitlines()
    session = await api.create("acp")
    steps = [["send", json.loads(line)] for line in lines]
    events, (run, edit) = await answered_turn(api, session, script(*steps), "allow", "allow")

    assert events[-1]["type"] == "turn.completed"
    assert run["whole"]["input"]["command"] == "python3 fail.py"
    assert '-    return "hello"\n+    return "你好"\n' in edit["whole"]["diffs"][0]["patch"]
    calls = await tool_calls(api, session)
    assert [call["name"] for call in calls] == names
    assert [call["status"] for call in calls] == ["failed", "completed", "completed"]
    assert (calls[0]["exitCode"], calls[0]["output"][:9]) == (3, "to stdout")
    assert calls[2]["diffs"] == edit["whole"]["diffs"]


@pytest.mark.parametrize(("option", "expected"), [("allow", "id-allow_once"), ("deny", "id-reject_once")])
async def test_a_decision_holds_for_one_call_only(api, option, expected):
    session = await api.create("acp")
    events, _ = await answered_turn(api, session, script(["request", COMMAND], "hear"), option)
    assert chosen(events) == [expected]
    assert (await tool_calls(api, session))[0]["status"] == (
        "in_progress" if option == "allow" else "cancelled"
    )


async def test_a_request_that_offers_only_always_is_cancelled(api):
    options = [{"optionId": kind, "kind": kind} for kind in ("allow_always", "reject_always")]
    events = await api.turn(await api.create("acp"), script(["request", COMMAND, options], "hear"))
    assert chosen(events) == ["cancelled"]


async def test_an_action_shows_everything_known_about_the_call(api):
    command = "echo " + "x" * 20_000 + "; rm -r ."
    steps = [
        ["update", "tool_call", {"toolCallId": "c", "rawInput": {"cwd": "/elsewhere", "command": "ec"}}],
        ["request", {"toolCallId": "c", "rawInput": {"command": command}}],
        ["request", {"toolCallId": "titled", "title": command}],
    ]
    _, actions = await answered_turn(
        api, await api.create("acp"), script(*steps, "hear", "hear"), "deny", "deny"
    )
    wholes = [action["whole"]["input"] for action in actions]
    assert wholes == [{"cwd": "/elsewhere", "command": command}, {"title": command}]


async def test_an_edit_of_megabytes_is_shown_whole_but_streamed_short(api):
    events, [action] = await answered_turn(
        api, await api.create("acp"), script(["rewrite", 100_000], "hear"), "allow"
    )
    assert action["whole"]["diffs"][0]["patch"].endswith("+LINE 99999\n")
    assert len(json.dumps(events)) < 50_000


@pytest.mark.parametrize(
    ("mode", "asked"), [("default", ["edit", "execute"]), ("auto-edit", ["execute"]), ("yolo", [])]
)
async def test_the_approval_mode_decides_what_is_asked(serve, mode, asked):
    async with serve(agents={"acp": acp(approval=mode)}) as server:
        text = script(["request", EDIT], "hear", ["request", COMMAND], "hear")
        events, actions = await answered_turn(
            server.api, await server.api.create("acp"), text, *["allow"] * len(asked)
        )
    assert [action["tool_kind"] for action in actions] == asked
    assert chosen(events) == ["id-allow_once"] * 2


async def test_the_asking_mode_is_set_for_every_turn(serve):
    agents = {"usual": acp(), "named": acp(asking_mode="careful"), "wrong": acp(asking_mode="nonesuch")}
    async with serve(agents=agents) as server:
        api = server.api
        labels = {agent["id"]: agent["asks_approval"] for agent in (await api.read("/v1/agents"))["data"]}
        assert (labels["usual"], labels["named"]) == (False, True)
        assert (await status(api, await api.create("usual")))["mode"] == "default"
        await api.turn(session := await api.create("named"), script(["mode", "careless"]))
        assert (await status(api, session))["mode"] == "careful"
        events = await api.turn(await api.create("wrong"), script(["say", "unasked"]))
        assert (failure(events)["code"], text_of(events)) == ("agent_error", "")


async def test_questions_show_their_choices_even_in_yolo_mode(serve):
    questions = [
        {"question": f"{topic}?", "options": [{"label": label} for label in labels]}
        for topic, labels in [("Colour", ["Red", "Blue"]), ("Size", ["S", "L"])]
    ]
    asking = ["request", {"toolCallId": "q", "_meta": {"qwenQuestions": questions}}]
    ways = [{"optionId": way, "name": way.title(), "kind": "allow_once"} for way in ("left", "right")]
    text = script(asking, "hear", asking, "hear", ["request", {"toolCallId": "w"}, ways], "hear")
    async with serve(agents={"acp": acp(approval="yolo")}) as server:
        session = await server.api.create("acp")
        events, actions = await answered_turn(
            server.api, session, text, "choice_2", "choice_1", "deny", "choice_2"
        )
    assert (actions[0]["kind"], actions[0]["title"]) == ("question", "Colour?")
    assert [option["label"] for option in actions[0]["options"]] == ["Red", "Blue", "Skip"]
    assert heard(events)[0]["answers"] == {"0": "Blue", "1": "S"}
    assert chosen(events) == ["id-allow_once", "id-reject_once", "right"]


async def test_an_expired_request_is_rejected(serve):
    async with serve(sessions={"approval_timeout": 0.01}) as server:
        events = await server.api.turn(await server.api.create("acp"), script(["request", COMMAND], "hear"))
    assert chosen(events) == ["id-reject_once"]


@pytest.mark.parametrize(("step", "survives"), [("hang", True), ("freeze", False)])
async def test_cancel_stops_the_agent_one_way_or_the_other(api, step, survives):
    session = await api.create("acp")
    before = await status(api, session)
    async with api.follow(session, (await api.read(session))["last_event_id"]) as stream:
        turn = ok(await api.submit(session, script(["request", COMMAND], step)))["turn_id"]
        action = await api.pending_action(session)
        ok(await api.cancel(session, turn))
        assert (await stream.until())["type"] == "turn.cancelled"
    assert text_of(stream.events) == ""
    assert (await api.read(f"{session}/actions/{action['id']}"))["state"] == "cancelled"
    after = await status(api, session)
    assert (after["pid"] == before["pid"], after["session"]) == (survives, before["session"])


async def test_a_repeated_tool_id_is_a_new_call(api):
    steps = [
        step
        for title in ("one", "two", "three")
        for step in (
            ["update", "tool_call", {"toolCallId": "c", "title": title}],
            ["output", title, 1, {"status": "completed"}],
        )
    ]
    await api.turn(session := await api.create("acp"), script(*steps))
    assert [(call["title"], call["output"]) for call in await tool_calls(api, session)] == [
        (title, title) for title in ("one", "two", "three")
    ]


async def test_lone_surrogates_are_cleaned_everywhere(api):
    call = {"toolCallId": "\ud83d", "title": "t\ud83d", "rawInput": {"\ud83d": "\0"}}
    diff = {"content": [{"type": "diff", "path": "\ud83d", "newText": "\ud83d\n"}]}
    steps = [["say", "a\ud83d"], ["say", "\ude00\u2028"], ["request", call | diff], "hear"]
    session = await api.create("acp")
    events, [action] = await answered_turn(api, session, script(*steps, ["refuse", "bad \ud83d"]), "allow")
    assert text_of(events).startswith("a😀\u2028")
    assert (action["title"], action["whole"]["input"]) == ("t\ufffd", {"\ufffd": "\ufffd"})
    assert failure(events)["message"].endswith("bad \ufffd")


async def test_noise_is_ignored_and_unknown_requests_are_refused(api):
    steps = [
        *(["print", noise] for noise in ("Welcome!", "[1]", "{}", '{"method": [], "params": 1}')),
        ["print", "[", 100_000],
        ["update", "from_the_future", {}],
        ["update", "agent_message_chunk", {"content": {"type": "image"}}],
        [
            "update",
            "tool_call",
            {"toolCallId": [], "status": {}, "title": 1, "content": [1], "rawOutput": "x"},
        ],
        ["send", {"id": 1, "method": "fs/write_text_file", "params": {}}],
        ["send", {"id": 2, "method": "session/request_permission", "params": {}}],
    ]
    events = await api.turn(await api.create("acp"), script(*steps))
    assert heard(events) == [-32601, {"outcome": {"outcome": "cancelled"}}]
    assert events[-1]["type"] == "turn.completed"


async def test_live_output_is_throttled_and_its_latest_snapshot_shown(api):
    session = await api.create("acp", script(["snapshots", "ab\n", 1000], "hang"))
    async with api.follow(session) as stream:
        while (await stream.until("item.tool_call.updated"))["data"].get("output") != "ab\n" * 1000:
            pass
    assert len(of_type(stream.events, "item.tool_call.updated")) < 100
