import asyncio

import trio.testing

from greenroom import Diff
from tests.support.agents import script
from tests.support.api import SESSIONS, eventually, ok, refusal, text_of


async def ending_text(api, session):
    async with api.follow(session) as stream:
        await stream.until()
    return text_of(stream.events)


async def test_the_whole_input_and_diff_can_be_fetched_and_the_decider_is_recorded(serve):
    diff = Diff.between("a.txt", "old\n" * 5000, "new\n" * 5000)

    async def edit(turn):
        await turn.say(str(await turn.approve("write", {"text": "é" * 9000}, kind="edit", diffs=[diff])))

    async with serve(agents={"edit": edit}) as server:
        operator = await server.actor("operator", role="operator")
        session = await server.api.create("edit", "go", workspace="app")
        action = await operator.pending_action(session)
        assert action["input_preview"]["truncated"]
        assert (await operator.read(session))["active_turn"]["pending_action_id"] == action["id"]
        assert await operator.read(f"{session}/actions/{action['id']}/input") == {
            "toolName": "write",
            "input": {"text": "é" * 9000},
            "diffs": [{"path": "a.txt", "patch": diff.patch}],
        }
        assert ok(await operator.answer(action, "allow"), 202)["action_resolution"]["outcome"] == "decided"
        assert await ending_text(operator, session) == "True"
        decided = await operator.read(f"{session}/actions/{action['id']}")
        assert (decided["state"], decided["option_id"], decided["decided_by"]) == (
            "decided",
            "allow",
            "operator",
        )


async def test_of_two_opposite_answers_exactly_one_wins(api):
    session = await api.create("scripted", script(["approve", "tool"]))
    action, responses = await api.pending_action(session), {}
    assert refusal(await api.answer(action | {"id": "unknown"}, "allow")) == (404, "action_not_found")
    for wrong, option in (action, "maybe"), (action | {"input_revision": 2}, "allow"):
        assert refusal(await api.answer(wrong, option)) == (400, "invalid_action_response")

    async def answer(option):
        responses[option] = await api.answer(action, option, key=option)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(answer, "allow")
        nursery.start_soon(answer, "deny")
    winner, loser = sorted(responses, key=lambda option: responses[option].status_code)
    assert refusal(responses[loser]) == (409, "action_already_resolved")
    assert await ending_text(api, session) == f"[{winner == 'allow'}]"
    assert ok(await api.answer(action, winner, key=winner), 202)["replayed"]


async def test_parallel_requests_are_asked_one_at_a_time(serve):
    async def parallel(turn):
        await turn.say(str(await asyncio.gather(*(turn.approve(name) for name in "abc"))))

    async with serve(agents={"parallel": {"python": parallel, "loop": "asyncio"}}) as server:
        api = server.api
        session = await api.create("parallel", "go")
        for name, option in zip("abc", ["allow", "deny", "allow"], strict=True):
            action = await api.pending_action(session)
            assert action["tool_name"] == name
            ok(await api.answer(action, option))
        assert await ending_text(api, session) == "[True, False, True]"
        states = [e["data"]["state"] for e in await api.events(session) if e["type"] == "action.updated"]
        assert states == ["requested", "decided"] * 3


async def test_an_unanswered_action_expires_after_a_day_as_a_denial(serve, mock_clock):
    async with serve() as server:
        session = await server.api.create("scripted", script(["approve", "tool"]))
        action = await server.api.pending_action(session)
        assert action["expires_at"] - action["created_at"] == 24 * 3600 * 1000
        mock_clock.jump(24 * 3600)
        api = await server.client(server.api.key)  # the jump closed the idle connections
        assert await ending_text(api, session) == "[False]"
        assert refusal(await api.answer(action, "allow")) == (409, "action_expired")


async def test_cancel_closes_the_action(api):
    session = await api.create("scripted", script(["approve", "tool"]))
    action = await api.pending_action(session)
    ok(await api.cancel(session, action["turn_id"]))
    assert refusal(await api.answer(action, "allow")) == (409, "action_cancelled")
    assert await ending_text(api, session) == ""
    assert (await api.read(f"{session}/actions"))["data"] == []


async def test_an_agent_that_stops_waiting_withdraws_its_action(serve):
    give_up = asyncio.Event()
    loops = []

    async def impatient(turn):
        loops.append(asyncio.get_running_loop())
        asking = asyncio.ensure_future(turn.approve("first"))
        await give_up.wait()
        asking.cancel()
        await turn.approve("second")

    async with serve(agents={"impatient": {"python": impatient, "loop": "asyncio"}}) as server:
        api = server.api
        first = await api.pending_action(session := await api.create("impatient", "go"))
        loops[0].call_soon_threadsafe(give_up.set)

        async def moved_on():
            return (await api.pending_action(session))["tool_name"] == "second"

        await eventually(moved_on)
        assert refusal(await api.answer(first, "allow")) == (409, "action_cancelled")


async def test_a_question_shows_its_choices(api):
    session = await api.create("scripted", script(["ask", "Which one?", ["Red", "Blue"]]))
    action = await api.pending_action(session)
    assert (action["kind"], action["title"]) == ("question", "Which one?")
    assert [option["label"] for option in action["options"]] == ["Red", "Blue", "Skip"]
    ok(await api.answer(action, action["options"][1]["id"]))
    assert await ending_text(api, session) == "[Blue]"


async def test_a_request_may_tighten_the_mode_but_never_loosen_it(serve):
    async def edit_then_run(turn):
        await turn.approve("edit", kind="edit")
        await turn.approve("run", kind="execute")

    async with serve(agents={"mine": {"python": edit_then_run, "approval": "auto-edit"}}) as server:
        api = server.api
        for options, first_asked in ({}, "run"), ({"approval_mode": "default"}, "edit"):
            action = await api.pending_action(await api.create("mine", "go", **options))
            assert action["tool_name"] == first_asked
        loosened = await api.command("POST", SESSIONS, {"agent_id": "mine", "approval_mode": "yolo"})
        assert refusal(loosened) == (400, "unsupported_approval_mode")
