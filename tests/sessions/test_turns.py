import asyncio

import pytest
import trio

from tests.support.agents import script
from tests.support.api import ENDINGS, SESSIONS, blocks, eventually, ok, refusal, text_of

pytestmark = pytest.mark.slow_on_postgres


def parts_of(item):
    return [(part["type"], part["text"]) for part in item["content"]]


async def test_a_turn_streams_and_projects(api):
    session = await api.create("scripted")
    tool = {"id": "c1", "name": "grep", "input": {"q": "x"}}
    done = {"id": "c1", "status": "completed", "output": "found"}
    events = await api.turn(
        session,
        script(["think", "Hm."], ["say", "a"], ["say", "b"], ["tool", tool], ["tool", done], ["say", "c"]),
    )

    assert [event["sequence"] for event in events] == list(range(2, 11))
    assert events == (await api.events(session))[1:]
    assert [event["terminal"] for event in events] == [False] * 8 + [True]
    user, assistant, call = await api.items(session)
    assert (user["role"], user["status"]) == ("user", "completed")
    assert parts_of(assistant) == [("reasoning", "Hm."), ("output_text", "ab"), ("output_text", "c")]
    assert {e["content_part_id"] for e in events if "content_part_id" in e} == {
        p["part_id"] for p in assistant["content"]
    }
    assert call["status"] == "completed"
    assert (call["attributes"]["input"], call["attributes"]["output"]) == ({"q": "x"}, "found")
    assert (await api.read(session))["latest_turn"]["status"] == "completed"


async def test_one_turn_at_a_time_and_cancel(api):
    session = await api.create("scripted", script(["say", "partial"], "hang"))
    turn = (await api.read(session))["active_turn"]["id"]
    async with api.follow(session) as stream:
        await stream.until("item.output_text.delta")
        assert refusal(await api.submit(session, "again")) == (409, "turn_active")
        operation = ok(await api.cancel(session, turn), 202)["operation_id"]
        assert (await stream.until())["type"] == "turn.cancelled"

    assert (await api.read(f"{session}/operations/{operation}"))["status"] == "completed"
    assistant = (await api.items(session))[1]
    assert (assistant["status"], parts_of(assistant)) == ("cancelled", [("output_text", "partial")])
    assert refusal(await api.cancel(session, "turn_unknown")) == (404, "turn_not_found")


async def test_cancelling_an_ended_turn_is_accepted_and_changes_nothing(api):
    session = await api.create()
    events = await api.turn(session, "hi")
    admission = ok(await api.cancel(session, events[0]["turn_id"]), 202)
    operation = await api.read(f"{session}/operations/{admission['operation_id']}")
    assert (operation["status"], operation["failure_code"]) == ("failed", "turn_already_settled")
    assert (await api.read(session))["last_event_id"] == events[-1]["sequence"]


@pytest.mark.slow
async def test_cancel_racing_completion_gives_one_ending(serve):
    async def brief(turn):
        for _ in range(int(turn.text)):
            await turn.say("x")
            await trio.lowlevel.checkpoint()

    async with serve(agents={"brief": brief}) as server:
        api, endings = server.api, set()

        async def race():
            session = await api.create("brief")
            async with api.follow(session) as stream:
                for number in range(50):
                    turn = ok(await api.submit(session, str(number)))["turn_id"]
                    ok(await api.cancel(session, turn))
                    await stream.until()
            for turn in await api.pages(f"{session}/turns"):
                types = [event["type"] for event in stream.events if event.get("turn_id") == turn["id"]]
                assert (
                    [type for type in types if type in ENDINGS] == [types[-1]] == [f"turn.{turn['status']}"]
                )
                assert ("turn.cancel.requested" in types) == (turn["status"] == "cancelled")
                endings.add(turn["status"])
            assert stream.events == await api.events(session)

        async with trio.open_nursery() as nursery:
            for _ in range(10):
                nursery.start_soon(race)
        assert endings == {"completed", "cancelled"}


async def test_a_repeated_key_makes_one_turn_even_across_a_restart(serve):
    async with serve() as server:
        session, answers = await server.api.create(), []

        async def send():
            answers.append(ok(await server.api.submit(session, "once", key="k"), 202))

        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(send)
        assert sorted(answer["replayed"] for answer in answers) == [False] + [True] * 4
    async with serve() as server:
        api = server.api
        assert ok(await api.submit(session, "once", key="k"), 202)["turn_id"] == answers[0]["turn_id"]
        assert refusal(await api.submit(session, "other", key="k")) == (409, "idempotency_conflict")
        assert len(await api.pages(f"{session}/turns")) == 1


async def test_a_repeated_create_gives_the_same_session(api):
    body = {"agent_id": "echo", "input": blocks("hi")}
    first, again = [await api.command("POST", SESSIONS, body, key="k") for _ in range(2)]
    assert ok(first, 202)["id"] == ok(again, 202)["id"]
    assert [r.headers["X-Qwen-Idempotent-Replay"] for r in (first, again)] == ["false", "true"]
    assert len(await api.pages(SESSIONS)) == 1


async def test_an_agent_that_raises_fails_its_own_turn_and_leaks_nothing(api):
    session = await api.create("scripted")
    events = await api.turn(session, script(["say", "so far"], ["raise", "password=hunter2"]))
    assert (events[-1]["type"], events[-1]["data"]["code"]) == ("turn.failed", "agent_error")
    assert "hunter2" not in events[-1]["data"]["message"]
    assert text_of(events) == "so far"
    assert (await api.turn(session, script(["say", "fine"])))[-1]["type"] == "turn.completed"


async def test_nothing_follows_the_terminal_event(serve):
    kept = []

    async def leaky(turn):
        kept.append(turn)

    async with serve(agents={"leaky": leaky}) as server:
        events = await server.api.turn(session := await server.api.create("leaky"), "go")
        with pytest.raises(Exception, match="has ended"):
            await kept[0].say("late")
        assert not await kept[0].approve("late")
        assert (await server.api.events(session))[-1] == events[-1]


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        (["a\ud83d", "\ude00b"], "a😀b"),
        (["\ud83d", "x", "\ude00"], "\ufffdx\ufffd"),
        (["end\ud83d"], "end\ufffd"),
        (["nul\0", "", "%s %b\n\n\u2028"], "nul\ufffd%s %b\n\n\u2028"),
        (["x" * 32767 + "\ud83d", "\ude00" + "y" * 40000], "x" * 32767 + "😀" + "y" * 40000),
    ],
    ids=["split pair", "lone halves", "last half", "controls", "long"],
)
async def test_awkward_text_is_cleaned_once_on_entry(api, deltas, expected):
    session = await api.create("scripted")
    assert text_of(await api.turn(session, script(*[["say", delta] for delta in deltas]))) == expected
    assert parts_of((await api.items(session))[1]) == [("output_text", expected)]


async def test_awkward_prompts_and_titles(api):
    session = await api.create(title="t\ud83d")
    assert text_of(await api.turn(session, "a\0b\ud83d")) == "You said: a\ufffdb\ufffd"
    assert [s["id"] for s in await api.pages(SESSIONS, title_query="T\0")] == [session]


async def test_history_holds_earlier_turns_only(serve):
    async def recall(turn):
        oldest_first = [message.text async for message in turn.history]
        assert [message.text for message in await turn.history.last(3)] == oldest_first[-3:]
        await turn.think("not history")
        await turn.say(f"{len(oldest_first)}:{oldest_first[:1]}")

    async with serve(agents={"recall": recall}) as server:
        session = await server.api.create("recall")
        answers = [text_of(await server.api.turn(session, f"q{number}")) for number in range(53)]
    assert answers == ["0:[]"] + [f"{2 * number}:['q0']" for number in range(1, 53)]


async def test_an_asyncio_agent_runs_on_a_loop_of_its_own(serve):
    loops, cleaned_up = [], []

    async def agent(turn):
        loops.append(asyncio.get_running_loop())
        await asyncio.sleep(0)
        for number in range(1000):
            await turn.say(f"{number},")
        await turn.say(f"{await turn.approve('tool')} {len(await turn.history.last(9))}")
        try:
            await (asyncio.Event().wait() if turn.text == "hang" else turn.tool_call("done"))
        finally:
            cleaned_up.append(turn.text)

    async with serve(agents={"aio": {"python": agent, "loop": "asyncio", "approval": "yolo"}}) as server:
        api = server.api
        session = await api.create("aio")
        assert text_of(await api.turn(session, "go")) == "".join(f"{n}," for n in range(1000)) + "True 0"
        assert loops[0] is not server.database._bridge._loop

        async with api.follow(session, (await api.read(session))["last_event_id"]) as stream:
            turn = ok(await api.submit(session, "hang"))["turn_id"]
            while not text_of(stream.events[-1:]).endswith("True 2"):
                await stream.next_frame()
            await api.cancel(session, turn)
            assert (await stream.until())["type"] == "turn.cancelled"
        await eventually(lambda: cleaned_up == ["go", "hang"])


@pytest.mark.parametrize(
    ("loop", "sleep", "hint"), [("trio", asyncio.sleep, "asyncio"), ("asyncio", trio.sleep, "trio")]
)
async def test_the_wrong_loop_gets_an_error_that_names_the_key(serve, loop, sleep, hint):
    async def agent(turn):
        await sleep(0.001)

    async with serve(agents={"wrong": {"python": agent, "loop": loop}}) as server:
        ending = (await server.api.turn(await server.api.create("wrong"), "go"))[-1]["data"]
    assert ending["code"] == "agent_wrong_loop"
    assert f'loop = "{hint}"' in ending["message"]


async def test_a_large_message_is_stored_as_a_resource_and_read_whole(server):
    session = await server.api.create()
    await server.api.turn(session, "é" * 100_000)
    texts = [item["content"][0]["text"] for item in await server.api.items(session)]
    assert texts == ["é" * 100_000, "You said: " + "é" * 100_000]
    count = "SELECT " + ", ".join(
        f"(SELECT COUNT(*) FROM {t})" for t in ("resources", "resource_references", "chunks")
    )
    assert await server.database.read(lambda tx: tx.fetch(count)) == [(2, 2, 0)]
