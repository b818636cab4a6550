"""Child Sessions, started by the model and by a user's agent."""

import pytest
import trio

from greenroom_actors.agents import children
from tests.support.agents import script, scripted
from tests.support.api import SESSIONS, eventually, ok, refusal, text_of
from tests.support.model import HANG, call, refuse, say
from tests.support.servers import running_node

from .support import answers, ending, notices, prompts, results, shell


def delegating(child_reply, tasks=("task",)):
    def respond(request):
        if results(request):
            return [say(" ".join(results(request)))]
        if prompts(request)[0] == "go":
            return [call("delegate_task", {"task": task}, n) for n, task in enumerate(tasks)]
        return child_reply

    return respond


async def children_of(api, parent):
    return [s["id"] for s in await api.pages(SESSIONS) if s.get("parent_session_id") == parent]


async def only_child(api, parent):
    (child,) = await eventually(lambda: children_of(api, parent))
    return child


async def test_children_share_the_parents_files_and_answer_it(serve_model_on_both, model):
    model.respond = delegating([shell("pwd")], ["one\ntask", "another"])
    async with serve_model_on_both() as server:
        api = server.api
        events = await api.turn(parent := await api.create("local"), "go")
        assert text_of(events).count(f"{parent}/scratch") == 2
        linked = {event["data"]["childSessionId"] for event in events if "childSessionId" in event["data"]}
        assert linked == set(await children_of(api, parent))
        assert {(await api.read(child))["title"] for child in linked} == {"one task", "another"}
    for request in model.requests:
        offered = [tool["function"]["name"] for tool in request["tools"]]
        assert ("delegate_task" in offered) == (prompts(request) == ["go"])


async def test_a_child_cannot_spawn_and_its_failure_is_a_result(tmp_path):
    async def agent(turn):
        child = await turn.spawn("deeper")
        await turn.say(f"{child.status} {child.error_code}")

    async with running_node(tmp_path, agents={"it": agent}) as server:
        events = await server.api.turn(await server.api.create("it"), "go")
        assert text_of(events) == "failed child_depth_exceeded"
        assert len(await server.api.pages(SESSIONS)) == 2


async def test_a_restart_starts_no_child_twice_and_widens_nothing(serve_model_on_both, model, tmp_path):
    model.respond = delegating([shell("pwd")])
    async with serve_model_on_both(approval="default") as server:
        api, parent = server.api, await server.api.create("local", "go", workspace="app")
        action = await api.pending_action(child := await only_child(api, parent))
    wider = {"workspaces": {"app": {"path": tmp_path}}}
    async with serve_model_on_both(wider, approval="yolo", model="other") as server:
        api = server.api
        assert await api.pending_action(child) == action

        async def parent_shows_it():
            return notices(await api.events(parent), "child_waiting")

        assert child in (await eventually(parent_shows_it))[0]
        ok(await api.answer(action, "allow"))
        await ending(api, parent)
        assert await answers(api, parent) == [f"{tmp_path}/app\n\n[Exit code 0.]"]
        assert await children_of(api, parent) == [child]
    assert {request["model"] for request in model.requests if prompts(request) == ["task"]} == {"m"}
    async with serve_model_on_both(base_url=f"{model.url}/elsewhere") as server:
        assert (await server.api.turn(child, "more"))[-1]["data"]["code"] == "child_launch_snapshot_invalid"


async def test_a_childs_approval_can_be_answered_in_either_session(serve_model_on_both, model, tmp_path):
    model.respond = delegating([shell("echo x >> runs", n) for n in range(3)])
    async with serve_model_on_both(approval="default", sandbox=False) as server:
        parent = await server.api.create("local", "go", workspace="app")
        first = await server.api.pending_action(parent)
        child = await only_child(server.api, parent)
    async with serve_model_on_both(approval="default", sandbox=False) as server:
        api, operator, seen = server.api, await server.actor("operator", role="operator"), []

        async def next_action():
            action = await api.pending_action(parent)
            return action if action["id"] not in seen and not seen.append(action["id"]) else None

        assert await eventually(next_action) == first
        theirs = await api.pending_action(child)
        assert theirs["title"] == first["title"] == "echo x >> runs"
        ok(await operator.answer(first, "deny"))
        second = await eventually(next_action)
        assert (await api.read(f"{child}/actions/{theirs['id']}"))["decided_by"] == "operator"
        ok(await api.answer(await api.pending_action(child), "deny"))
        third = await eventually(next_action)
        assert refusal(await api.answer(second, "allow")) == (409, "action_cancelled")
        ok(await api.answer(third, "deny"))
        assert (await ending(api, parent))["type"] == "turn.completed"
        assert (await answers(api, parent))[0].count("did not approve") == 3
    assert not (tmp_path / "app/runs").exists()


async def test_a_launch_is_frozen_before_its_child_exists(serve_model, model, monkeypatch):
    model.respond, frozen = delegating([say("done")]), trio.Event()

    async def never(*_):
        frozen.set()
        await trio.sleep_forever()

    with monkeypatch.context() as patch:
        patch.setattr(children._Child, "_start", never)
        async with serve_model() as server:
            parent = await server.api.create("local", "go")
            await frozen.wait()
    async with serve_model(model="other") as server:
        await ending(server.api, parent)
        assert await answers(server.api, parent) == ["done"]
    assert [request["model"] for request in model.requests] == ["m", "m", "other"]


@pytest.mark.parametrize("told", [True, False])
async def test_cancel_reaches_a_child_even_if_nobody_tells_it(serve_model_on_both, model, monkeypatch, told):
    model.respond = delegating([say("working"), HANG])
    if not told:
        monkeypatch.setattr(children, "CANCEL_GRACE", 0)
        monkeypatch.setattr(
            children._Child, "cancel", lambda child: trio.lowlevel.cancel_shielded_checkpoint()
        )
    async with serve_model_on_both() as server:
        api, parent = server.api, await server.api.create("local", "go")
        child = await only_child(api, parent)
        ok(await api.cancel(parent, (await api.read(parent))["active_turn"]["id"]))
        assert [(await ending(api, session))["type"] for session in (parent, child)] == ["turn.cancelled"] * 2


async def test_a_child_whose_parent_was_not_resumed_is_cancelled(serve_model, model):
    model.respond = delegating([HANG])
    async with serve_model() as server:
        parent = await server.api.create("local", "go")
        child = await only_child(server.api, parent)
        await server.core.registry.stop()
        spend = "UPDATE turns SET resumes_left = 0 WHERE session_id = $1"
        await server.database.write(lambda tx: tx.fetch(spend, parent))
    async with serve_model() as server:
        assert (await ending(server.api, parent))["data"]["code"] == "turn_interrupted"
        assert (await ending(server.api, child))["type"] == "turn.cancelled"


async def test_giving_up_on_a_child_cancels_it_while_the_parent_goes_on(tmp_path):
    patience = trio.CancelScope()

    async def agent(turn):
        if turn.parent_session_id:
            patience.cancel()
        with trio.CancelScope() if turn.parent_session_id else patience:
            await (scripted(turn) if turn.parent_session_id else turn.spawn(script("hang")))
        await trio.sleep_forever()

    async with running_node(tmp_path, agents={"it": agent}) as server:
        child = await only_child(server.api, parent := await server.api.create("it", "go"))
        assert (await ending(server.api, child))["type"] == "turn.cancelled"
        assert "active_turn" in await server.api.read(parent)


async def card_of(api, parent):
    await ending(api, parent)
    card = next(item for item in await api.items(parent) if item["type"] == "tool_call")
    return card["status"], card["attributes"]["output"]


async def test_the_model_and_the_user_learn_why_a_child_failed(serve_model, model):
    model.respond = delegating(refuse(400))
    async with serve_model() as server:
        status, output = await card_of(server.api, parent := await server.api.create("local", "go"))
        assert "model_request_refused" in (await answers(server.api, parent))[0]
    assert status == "failed" and "model_request_refused" in output


@pytest.mark.parametrize("stopped", ["parent", "child"])
async def test_a_child_that_was_stopped_shows_as_cancelled_and_no_longer_as_waiting(
    serve_model, model, stopped
):
    model.respond = delegating([shell("true")])
    async with serve_model(approval="default") as server:
        api, parent = server.api, await server.api.create("local", "go")
        await api.pending_action(parent)
        session = parent if stopped == "parent" else await only_child(api, parent)
        ok(await api.cancel(session, (await api.read(session))["active_turn"]["id"]))
        assert await card_of(api, parent) == ("cancelled", "")
