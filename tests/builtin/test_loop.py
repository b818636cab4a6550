"""The built-in agent against a scripted endpoint."""

import json

import pytest
import trio

from greenroom import Turn
from greenroom.builtin import endpoint, loop, recall
from greenroom.builtin.conversation import WITHHELD
from greenroom.builtin.setup import model_agent
from greenroom.catalog import Offering
from greenroom.settings import load_settings
from greenroom.settings.agents import AgentSettings
from greenroom_storage.errors import SetupError, Unavailable
from greenroom_storage.queries import memories
from tests.support.api import eventually, ok, text_of
from tests.support.model import BREAK, HANG, call, event, refuse, say, think

from .support import answers, ending, notices, prompts, results, shell

KEY = "sk-the-models-test-key"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(loop, "FIRST_WAIT", 0.001)


def piece(arguments, **fields):
    name = {"name": fields.pop("name")} if "name" in fields else {}
    return {"tool_calls": [{**fields, "function": {**name, "arguments": arguments}}]}


async def test_a_turn_reasons_calls_tools_and_counts_tokens(serve_model_on_both, model):
    usage = {"prompt_tokens": 10, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 3}}
    counted = event({"choices": [], "usage": usage})
    model.replies += [
        [think("Two things."), shell("echo one"), shell("echo two >&2; exit 3", 1), counted],
        [{"reasoning": "Done."}, say("All "), say("done."), counted],
    ]
    async with serve_model_on_both(request={"temperature": 0}) as server:
        events = await server.api.turn(session := await server.api.create("local"), "go")
        assert (text_of(events), text_of(events, "item.reasoning.delta")) == ("All done.", "Two things.Done.")
        assert events[-1]["data"]["usage"].items() >= {"inputTokens": 20, "cachedTokens": 6}.items()
    async with serve_model_on_both() as server:
        await server.api.turn(session, "again")
    first, second, third = model.requests
    assert (first["model"], first["temperature"]) == ("m", 0)
    assert results(second) == ["one\n\n[Exit code 0.]", "two\n\n[Exit code 3.]"]
    assert second["messages"][2]["reasoning_content"] == "Two things."
    assert third["messages"] == [
        *second["messages"],
        {"role": "assistant", "content": "All done."},
        {"role": "user", "content": "again"},
    ]


async def test_calls_are_put_together_however_an_endpoint_numbers_them(serve_model, model, tmp_path):
    def read(path, **fields):
        return piece(json.dumps({"path": path}), name="read_file", **fields)

    interleaved = [
        piece('{"path":', index=0, id="a", name="read_file"),
        piece('{"path":', index=1, id="b", name="read_file"),
        piece('"1"}', index=0, id="", name=""),
        piece('"2"}', index=1),
    ]
    styles = [
        interleaved,
        [read("1", index=0, id="a"), read("2", index=0, id="b")],
        [read("1", id="a"), read("2", id="b")],
        [read("1", index=0), read("2", index=1)],
        [read("1", index=0, id="same"), read("2", index=1, id="same")],
    ]
    model.replies += styles
    async with serve_model() as server:
        (tmp_path / "app/1").write_text("one")
        (tmp_path / "app/2").write_text("two")
        await server.api.turn(await server.api.create("local", workspace="app"), "go")
    assert results(model.requests[-1]) == ["one", "two"] * len(styles)


async def test_the_models_mistakes_come_back_to_it_as_results(serve_model, model):
    broken = piece('{"command": "echo', index=1, id="b", name="run_shell_command")
    model.replies += [[call("fly", {}), broken, call("read_file", {"path": 1}, 2), shell(" ", 3)]]
    model.replies[0].append(call("run_shell_command", {"command": "pwd", "directory": "build"}, 4))
    async with serve_model() as server:
        events = await server.api.turn(session := await server.api.create("local"), "go")
        assert events[-1]["type"] == "turn.completed"
        calls = [item for item in await server.api.items(session) if item["type"] == "tool_call"]
    assert [item["status"] for item in calls] == ["failed"] * 5
    for result, cause in zip(
        results(model.requests[1]), ["no such tool", "JSON", "path", "A command", "`directory`"], strict=True
    ):
        assert result.startswith("Error: ") and cause in result


async def test_overload_and_broken_replies_are_retried_visibly(serve_model, model, impatient):
    model.replies += [
        refuse(429, "Slow down", {"Retry-After": "0"}),
        refuse(503),
        [say("Half"), BREAK],
        [say("More"), event({"error": {"message": "It crashed"}})],
        [say("Whole.")],
    ]
    async with serve_model() as server:
        events = await server.api.turn(session := await server.api.create("local"), "go")
        assert await answers(server.api, session) == ["Whole."]
    shown = notices(events, "model_retry")
    assert shown[0] == "The model endpoint answered 429: Slow down. Trying again in 0 s (attempt 2 of 8)."
    assert ["503" in shown[1], "broke off" in shown[2], "It crashed" in shown[3]] == [True] * 3
    assert all(request == model.requests[0] for request in model.requests)


@pytest.mark.parametrize(
    ("reply", "code", "cause", "requests"),
    [
        (refuse(401, f"Bad key {KEY[:12]}***"), "model_key_refused", "OPENAI_API_KEY", 1),
        (refuse(404, "No such thing"), "model_not_found", "no model 'm'", 1),
        (refuse(400, f"No tools for {KEY}"), "model_request_refused", "No tools for [hidden]", 1),
        (refuse(500, f"Lost {KEY}"), "model_unavailable", "8 attempts", 8),
        (refuse(200), "model_reply_unreadable", "base_url", 1),
        ([b"data: <html>\n\n"], "model_reply_unreadable", "chunk", 1),
        (refuse(400, "Range of input length should be [1, 9]"), "model_context_exceeded", "[1, 9]", 1),
        (refuse(429, "Request too large for m on tokens per min"), "model_context_exceeded", "per min", 1),
        ([event({"error": {"type": "data_inspection_failed"}})], "model_request_refused", "400", 1),
        ([say("A"), b'error: {"code": 400, "message": "Bad"}\n\n'], "model_request_refused", "Bad", 1),
    ],
)
async def test_a_refusal_names_its_cause_and_no_secret(
    serve_model, model, monkeypatch, caplog, impatient, reply, code, cause, requests
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    model.replies += [reply] * requests
    async with serve_model() as server:
        events = await server.api.turn(session := await server.api.create("local"), "go")
        assert events[-1]["data"]["code"] == code and cause in events[-1]["data"]["message"]
        assert model.keys == [f"Bearer {KEY}"] * requests
        assert text_of(await server.api.turn(session, "next")) == "ok"
    assert KEY[:12] not in json.dumps(events) + caplog.text


@pytest.mark.parametrize(
    "words",
    [
        "<400> InternalError.Algo.DataInspectionFailed: Input text data may contain inappropriate content.",
        "The response was filtered due to the prompt triggering Microsoft's content management policy.",
    ],
    ids=["DashScope", "Azure"],
)
async def test_a_session_goes_on_after_a_content_filter_refuses_a_prompt_or_a_result(
    serve_model, model, words
):
    def respond(request):
        if "forbidden" in str(request):
            return refuse(400, words)
        return (
            [shell("printf 'for%s' bidden")] if request["messages"][-1]["content"] == "run" else [say("ok")]
        )

    model.respond = respond
    async with serve_model(approval="yolo") as server:
        session = await server.api.create("local")
        endings = [(await server.api.turn(session, text))[-1] for text in ("hi", "forbidden", "run", "next")]
    assert [ending["data"].get("code") for ending in endings] == [None, *["model_request_refused"] * 2, None]
    assert "will not be sent to it again" in endings[1]["data"]["message"]
    assert prompts(model.requests[-1]) == ["hi", WITHHELD, "run", "next"]
    assert results(model.requests[-1]) == [WITHHELD]


async def test_a_refused_result_of_a_cancelled_turn_is_withheld_too(serve_model, model, tmp_path):
    model.replies += [[call("read_file", {"path": "f"}), shell("true", 1)]]
    async with serve_model(approval="default") as server:
        (tmp_path / "app/f").write_text("forbidden")
        action = await server.api.pending_action(session := await server.api.create("local", "go", "app"))
        ok(await server.api.cancel(session, action["turn_id"]))
        await ending(server.api, session)
        model.replies += [refuse(400, "data_inspection_failed")]
        for text in "hello", "again":
            await server.api.turn(session, text)
    assert prompts(model.requests[-1]) == ["go", WITHHELD, "again"]
    assert results(model.requests[-1])[0] == WITHHELD


async def test_a_prompt_stays_when_a_content_filter_stops_only_its_answer(serve_model, model):
    model.replies += [[say("Well"), event({"error": {"type": "data_inspection_failed"}})]]
    async with serve_model() as server:
        events = await server.api.turn(session := await server.api.create("local"), "go")
        assert events[-1]["data"]["code"] == "model_request_refused"
        await server.api.turn(session, "next")
    assert prompts(model.requests[-1]) == ["go", "next"]


async def test_a_model_that_refuses_parallel_calls_is_asked_without(serve_model, model):
    model.replies += [refuse(400, "Unsupported parameter: 'parallel_tool_calls'"), [shell("true")]]
    async with serve_model() as server:
        assert text_of(await server.api.turn(await server.api.create("local"), "go")) == "ok"
    assert ["parallel_tool_calls" in request for request in model.requests] == [True, False, False]


def test_an_error_is_quoted_without_its_framing():
    body = '{"error": {"code": "invalid_parameter_error", "message": "No."}}'
    assert [endpoint._message_in(text) for text in (body, f"data: {body}\n\n")] == ["No."] * 2


async def test_commands_never_get_the_models_key(serve_model, model, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    model.replies += [[shell("env")]]
    async with serve_model(api_key_env="MY_KEY") as server:
        await server.api.turn(await server.api.create("local"), "go")
    (environment,) = results(model.requests[1])
    assert "PATH=" in environment and KEY not in environment and model.keys[0] == f"Bearer {KEY}"


def offered(discover=False, **agents):
    return Offering(load_settings(search=False, agents=agents), None, discover).catalog().agents


def test_the_usual_key_goes_unasked_only_where_it_belongs(monkeypatch):
    def key_for(url=None):
        return model_agent(AgentSettings(model="m", base_url=url)).endpoint.key

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert [key_for(), key_for("http://localhost:1/v1"), key_for("https://other.test/v1")] == [KEY, KEY, None]
    monkeypatch.setenv("OPENAI_BASE_URL", "https://other.test/v1")
    assert [key_for(), key_for("https://api.openai.com/v1")] == [KEY, None]


def test_a_model_in_the_environment_is_offered_to_the_administrator(monkeypatch):
    assert "model" not in offered(discover=True)
    monkeypatch.setenv("OPENAI_MODEL", "found")
    agent = offered(discover=True)["model"]
    assert (agent.kind, agent.model, agent.admin_only, agent.resumable) == ("model", "found", True, True)
    assert "model" not in offered()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "m", "acp": ["x"]}, "exactly one"),
        ({"acp": ["x"], "base_url": "http://localhost"}, "a.base_url"),
        ({"acp": ["x"], "resumable": True}, "a.resumable"),
        ({"model": "m", "base_url": f"http://me:{KEY}@localhost"}, "no user name"),
        ({"model": "m", "api_key_env": KEY}, "api_key_env"),
        ({"model": "m", "pass_env": ["OPENAI_API_KEY"]}, "pass_env"),
        ({"model": "m", "request": {"stream": False}}, "cannot set stream"),
    ],
)
def test_bad_settings_are_refused_by_name(monkeypatch, settings, cause):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(SetupError, match=cause) as refusal:
        offered(a=settings)
    assert KEY not in refusal.value.message


async def test_old_rounds_are_dropped_whole_and_read_within_a_bound(
    serve_model, model, tmp_path, monkeypatch
):
    page, read = memories.page, []

    async def counting(*arguments, **named):
        read.extend(found := await page(*arguments, **named))
        return found

    monkeypatch.setattr(memories, "page", counting)
    monkeypatch.setattr(memories, "MAX_ROWS", 4)
    monkeypatch.setattr(recall, "MAX_PASSED", recall.MIN_PASSED)
    both = [call("read_file", {"path": "f"}), call("read_file", {"path": "f"}, 1)]
    async with serve_model(context_tokens=4000, tools=["read"]) as server:
        (tmp_path / "app/f").write_text("line\n" * 200)
        session = await server.api.create("local", workspace="app")
        for number in range(4):
            read.clear()
            model.replies += [both] * 4 + [[say("done")]]
            assert (await server.api.turn(session, f"turn {number}"))[-1]["type"] == "turn.completed"
            assert prompts(model.requests[-1])[-1] == f"turn {number}"
            assert len(read) <= 20
    assert max(len(json.dumps(request)) for request in model.requests) < 4000 * 3
    assert all(results(request) for request in model.requests[1:])


async def test_the_task_outlasts_the_tool_output_that_followed_it(serve_model, model, tmp_path):
    asked = ["Rename foo, and never touch c.py", "yes", "go on"]
    async with serve_model(context_tokens=4000, tools=["read"]) as server:
        (tmp_path / "app/f").write_text("line\n" * 500)
        session = await server.api.create("local", workspace="app")
        for text in asked:
            model.replies += [[call("read_file", {"path": "f"})]] * 5 + [[say("Shall I?")]]
            await server.api.turn(session, text)
    said = [message["content"] for message in model.requests[-1]["messages"][1:6]]
    assert said == [asked[0], "Shall I?", asked[1], "Shall I?", asked[2]]
    assert len(results(model.requests[-1])) >= 2
    assert all("line" in result for request in model.requests for result in results(request))


@pytest.mark.parametrize("plan", ["Plan.", "x" * 3000], ids=["short answer", "long answer"])
async def test_the_task_stays_when_one_round_fills_the_context(serve_model, model, tmp_path, plan):
    model.replies += [[say("OK.")], [say(plan)], [call("read_file", {"path": "f"}, n) for n in range(3)]]
    async with serve_model(context_tokens=4000, tools=["read"]) as server:
        (tmp_path / "app/f").write_text("line\n" * 1000)
        session = await server.api.create("local", workspace="app")
        for text in "Rename foo", "Plan it", "Do it":
            await server.api.turn(session, text)
    assert prompts(model.requests[-1]) == ["Rename foo", "Plan it", "Do it"]
    assert len(json.dumps(model.requests[-1])) < 4000 * 3


async def test_old_talk_leaves_room_for_this_turns_tool_output(serve_model, model, tmp_path):
    async with serve_model(context_tokens=4000, tools=["read"]) as server:
        (tmp_path / "app/f").write_text("line\n" * 200)
        session = await server.api.create("local", workspace="app")
        for number in range(9):
            await server.api.turn(session, f"{number}" * 1000)
        model.replies += [[call("read_file", {"path": "f"})]] * 5
        await server.api.turn(session, "read")
    assert prompts(model.requests[-1])[-2:] == ["8" * 1000, "read"] and len(results(model.requests[-1])) >= 2


async def test_a_context_smaller_than_configured_is_found_out(serve_model, model):
    def respond(request):
        if len(json.dumps(request["messages"])) > 6000:
            return refuse(400, "request (9999 tokens) exceeds the available context size (2000 tokens)")
        return [shell("seq 20000")] if request["messages"][-1]["content"] == "count" else [say("x" * 2000)]

    model.respond = respond
    async with serve_model() as server:
        session = await server.api.create("local")
        for text in "a", "b", "c", "d", "count":
            assert (await server.api.turn(session, text))[-1]["type"] == "turn.completed"
        (cut,) = results(model.requests[-1])
        assert "left out" in cut and cut.endswith("20000\n\n[Exit code 0.]")
        assert (await server.api.turn(session, "y" * 9000))[-1]["data"]["code"] == "model_context_exceeded"
        assert (await server.api.turn(session, "next"))[-1]["type"] == "turn.completed"


async def test_a_long_prompt_is_cut_only_when_room_is_short(serve_model, model):
    async with serve_model(context_tokens=4000, tools=["read"]) as server:
        session = await server.api.create("local")
        for text in "first", "x" * 4000, "y" * 100, "z" * 20_000, "last":
            await server.api.turn(session, text)
    assert prompts(model.requests[2]) == ["first", "x" * 4000, "y" * 100]
    first, *_, huge, last = prompts(model.requests[-1])
    assert (first, last) == ("first", "last") and "left out" in huge


async def test_a_model_that_never_stops_is_stopped(serve_model, model):
    model.respond = lambda request: [call("search_files", {})]
    async with serve_model(max_rounds=3) as server:
        session = await server.api.create("local")
        for _ in range(2):
            assert (await server.api.turn(session, "go"))[-1]["data"]["stopReason"] == "max_turn_requests"
    assert len(model.requests) == 6


async def test_the_next_prompt_works_after_a_cancel_between_parallel_calls(
    serve_model_on_both, model, tmp_path
):
    model.replies += [[shell("echo first"), shell("touch begun; sleep 600", 1), shell("touch never", 2)]]
    async with serve_model_on_both() as server:
        api, session = server.api, await server.api.create("local", "go", workspace="app")
        await eventually((tmp_path / "app/begun").exists)
        async with api.follow(session) as stream:
            ok(await api.cancel(session, (await api.read(session))["active_turn"]["id"]))
            assert (await stream.until())["type"] == "turn.cancelled"
        assert text_of(await api.turn(session, "next")) == "ok"
    first, *rest = results(model.requests[-1])
    assert "first" in first and ["stopped" in result for result in rest] == [True, True]
    assert not (tmp_path / "app/never").exists()


async def test_the_model_remembers_a_cancelled_reply_but_not_a_withdrawn_one(serve_model, model):
    model.replies += [[say("Withdrawn"), HANG], [say("Step one"), shell("touch never"), HANG]]
    async with serve_model() as server:
        session = await server.api.create("local", "go")
        async with server.api.follow(session) as stream:
            await stream.until("item.output_text.delta")
    async with serve_model() as server, server.api.follow(session) as stream:
        await stream.until("stream.reconciled")
        ok(await server.api.cancel(session, (await stream.until("item.output_text.delta"))["turn_id"]))
        assert (await stream.until())["type"] == "turn.cancelled"
        await server.api.turn(session, "go on")
        assert await answers(server.api, session) == ["Step one", "ok"]
    assert model.requests[-1]["messages"][2:] == [
        {"role": "assistant", "content": "Step one\n\n[The user stopped this reply here.]"},
        {"role": "user", "content": "go on"},
    ]


async def test_an_outage_that_meets_several_calls_at_once_resumes_the_turn(serve_model, model, monkeypatch):
    search, failing, both = Turn.search_files, [], trio.Event()

    async def fail_at_first(*arguments, **named):
        if both.is_set():
            return await search(*arguments, **named)
        failing.append(Unavailable("database_unavailable", "Down."))
        if len(failing) == 2:
            both.set()
        with trio.CancelScope(shield=True):
            await both.wait()
        raise failing.pop()

    monkeypatch.setattr(Turn, "search_files", fail_at_first)
    model.replies += [[call("search_files", {}), call("search_files", {}, 1)]]
    async with serve_model() as server:
        assert text_of(await server.api.turn(await server.api.create("local"), "go")) == "ok"
    assert results(model.requests[-1]) == ["Nothing was found."] * 2


async def test_odd_text_spoils_neither_this_turn_nor_the_next(serve_model_on_both, model):
    raw = 'data: {"choices": [{"delta": {"content": "a\u2028b"}}]}\r\n\r\n: comment\n\n'.encode()
    odd = [say("\ud83d"), say("\ude00 \0 \ud83d "), raw[:45], raw[45:]]
    model.replies += [
        [*odd, shell(r"printf 'a\0b\xff\xfe' # " + "\ud83d"), call("\0\ud83d", {"\0": "\ud83d"}, 1)]
    ]
    async with serve_model_on_both() as server:
        session = await server.api.create("local")
        assert text_of(await server.api.turn(session, "\0\ud83d")) == "😀 \ufffd \ufffd a\u2028bok"
        assert text_of(await server.api.turn(session, "next")) == "ok"
    request = model.requests[-1]
    assert request["messages"][2]["content"] == "😀 \ufffd \ufffd a\u2028b"
    assert results(request)[0].startswith("a\ufffdb\ufffd\ufffd\n")


async def test_a_session_that_another_agent_began_keeps_its_messages(serve, model):
    async with serve() as server:
        await server.api.turn(session := await server.api.create("echo"), "one")
    async with serve(agents={"echo": {"model": "m", "base_url": model.url}}) as server:
        for text in "two", "three":
            await server.api.turn(session, text)
    said = [message["content"] for message in model.requests[-1]["messages"][1:]]
    assert said == ["one", "You said: one", "two", "ok", "three"]
