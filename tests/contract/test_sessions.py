"""Creating, listing and ending Sessions, and replaying each of those commands."""

import time
import uuid

import pytest

from greenroom_actors import upkeep
from tests.retention.support import reaches
from tests.support.agents import script
from tests.support.api import SESSIONS, blocks, eventually, ok, refusal

from .support import advance, conversation, execute, ids, one_database, rename, settled, transition

pytestmark = pytest.mark.slow_on_postgres

GONE = (404, "session_not_found")
REPLAY = "X-Qwen-Idempotent-Replay"


async def create(api, key=None, **body):
    return await api.command("POST", SESSIONS, {"agent_id": "echo"} | body, key)


async def test_both_surfaces_show_the_same_session(api, tmp_path):
    (tmp_path / "app/a/b").mkdir(parents=True)
    workspace = {"workspace_id": "app", "cwd_relative": "./a//b/"}
    body = {"workspace": workspace, "metadata": {"title": "T"}, "input": blocks("hi"), "unknown": 1}
    session = ok(await create(api, **body), 202)["id"]
    public, shell = await settled(api, session), ok(await api.shell("sessions/get", sessionId=session))

    assert str(uuid.UUID(session)) == shell["sessionId"]
    assert (public["object"], public["agent_revision"], public["status"]) == ("agent.session", "1", "active")
    assert (public["metadata"], public["title"], shell["title"]) == ({"title": "T"}, "T", "T")
    assert public["workspace"] == workspace | {"cwd_relative": "a/b", "context_revision": 1, "state": "ready"}
    assert (public["last_event_id"], shell["lastSequence"]) == (5, 5)
    assert public["created_at"] == shell["createdAt"] // 1000 <= time.time()
    turn = public["latest_turn"]
    assert (shell["activeTurn"]["turnId"], shell["activeTurn"]["status"]) == (turn["id"], "completed")
    assert (turn["created_at"], turn["input_item_id"]) == (
        shell["activeTurn"]["submittedAt"] // 1000,
        f"item_{turn['id']}_input",
    )
    assert turn == await api.read(f"{session}/turns/{turn['id']}")
    assert None not in [*public.values(), *shell.values(), *turn.values()]
    assert not public["capabilities"]["tasks"] and "foregroundShell" not in shell["capabilities"]


@one_database
async def test_each_bad_field_of_a_new_session_has_its_own_error(api, tmp_path):
    (tmp_path / "app/out").symlink_to(tmp_path)
    directories = ["", "/a", "..", "a/../b", "C:", "a\\b", "a\0", "a" * 1025, "missing", "out"]
    for code, bodies in {
        "invalid_request": [
            {"agent_id": ""},
            {"agent_id": "a" * 129},
            {"workspace": None},
            {"workspace": {}},
            {"workspace": {"workspace_id": "app", "other": 1}},
            {"input": [{"type": "input_text", "text": "a", "other": 1}]},
            {"input": [{"type": "input_image", "data": "", "mime_type": "image/png"}]},
            {"input": blocks("a") * 101},
        ],
        "unsupported_feature": [{"stream": True}, {"metadata": {"other": ""}}, {"plan_mode": True}],
        "invalid_metadata": [{"metadata": {"title": 1}}, {"metadata": {str(n): "" for n in range(17)}}],
        "invalid_title": [{"title": "a\nb"}, {"title": "\x7f"}, {"title": "😀" * 129}],
        "unsupported_input": [{"input": blocks("")}],
        "invalid_input": [{"input": blocks("a" * 1_000_001)}, {"input": blocks("a" * 900_000) * 5}],
        "unsupported_approval_mode": [{"approval_mode": "yolo"}],
        "invalid_cwd": [{"workspace": {"workspace_id": "app", "cwd_relative": d}} for d in directories],
    }.items():
        for body in bodies:
            assert refusal(await create(api, **body)) == (400, code), str(body)[:99]
    assert refusal(await create(api, agent_id="unknown")) == (404, "agent_not_found")
    assert refusal(await create(api, agent_revision="2")) == (404, "agent_not_found")
    assert await api.pages(SESSIONS) == []
    assert "title" not in ok(await create(api, title=" "))
    assert ok(await create(api, title="😀" * 128))["title"] == "😀" * 128


@one_database
async def test_each_bad_command_has_its_own_error(api):
    session = await api.create()
    path = f"{SESSIONS}/{session}/events"
    for body, code in [
        ({"type": "other"}, "unsupported_event"),
        ({"type": "agent.session.cancel"}, "turn_id_required"),
        ({"type": "agent.session.cancel", "turn_id": "t" * 65}, "invalid_request"),
        ({"type": "agent.session.input.message", "input": []}, "input_required"),
    ]:
        assert refusal(await api.command("POST", path, body)) == (400, code)
    assert refusal(await rename(api, session, " ")) == (400, "invalid_title")
    for key in ("a b", "k" * 129):
        assert refusal(await api.submit(session, "hi", key)) == (400, "invalid_idempotency_key")
    for headers in [], [("Idempotency-Key", "a"), ("Idempotency-Key", "b")]:
        assert refusal(await api.post(f"{SESSIONS}/{session}/close", headers=headers)) == (
            400,
            "invalid_request",
        )
    assert refusal(await api.shell("sessions/close", sessionId=session)) == (400, "invalid_request")
    assert (await api.read(session))["last_event_id"] == 1


async def test_the_list_is_newest_first_and_loses_no_tie(server):
    api = server.api
    oldest, *tied, newest = [await api.create() for _ in range(6)]
    ok(await rename(api, oldest, "a change moves nothing"))
    for created_at, sessions in enumerate([[oldest], tied, [newest]]):
        await execute(server, "UPDATE sessions SET created_at = $1 WHERE id = ANY($2)", created_at, sessions)
    for limit in (1, 4, 6):
        assert ids(await api.pages(SESSIONS, limit=limit)) == [newest, *sorted(tied, reverse=True), oldest]
    page = ok(await api.shell("sessions/query", cursor=(await api.read(SESSIONS, limit=5))["next_cursor"]))
    assert ([shown["sessionId"] for shown in page["data"]], page["nextCursor"]) == ([oldest], None)


async def test_the_list_filters_by_archive_state_and_by_literal_title(api):
    titles = ["100% Ärger", "100 ärger_", "a!b", "deleted"]
    percent, underscore, bang, deleted = [await api.create(title=title) for title in titles]
    for session, name in (bang, "close"), (bang, "archive"), (underscore, "close"), (deleted, "delete"):
        ok(await transition(api, session, name))
    for params, expected in [
        ({}, {percent, underscore, bang}),
        ({"archive_state": "archived"}, {bang}),
        ({"archive_state": "unarchived"}, {percent, underscore}),
        ({"title_query": " ÄRGER "}, {percent, underscore}),
        ({"title_query": "%"}, {percent}),
        ({"title_query": "_"}, {underscore}),
        ({"title_query": "!"}, {bang}),
        ({"title_query": "!", "archive_state": "unarchived"}, set()),
    ]:
        assert set(ids(await api.pages(SESSIONS, limit=1, **params))) == expected

    cursor = (await api.read(SESSIONS, limit=1))["next_cursor"]
    for params, code in [
        ({"cursor": cursor, "title_query": "1"}, "invalid_cursor"),
        ({"cursor": cursor, "archive_state": "unarchived"}, "invalid_cursor"),
        ({"cursor": "garbage"}, "invalid_cursor"),
        ({"archive_state": "some"}, "invalid_archive_state"),
        ({"title_query": "a" * 513}, "invalid_title_query"),
        ({"limit": 101}, "invalid_limit"),
    ]:
        assert refusal(await api.get(SESSIONS, params=params)) == (400, code)


async def test_the_latest_turn_and_its_environment_go_by_admission_not_by_the_clock(serve):
    async def provision(turn):
        for state in turn.text.split():
            turn._running.set_environment(state, "runtime_warm_failed" if state == "failed" else None)

    async with serve(agents={"provision": provision}) as server:
        api = server.api
        session = await api.create("provision")
        first = (await api.turn(session, "starting ready"))[0]["turn_id"]
        second = (await api.turn(session, "ready starting failed"))[0]["turn_id"]
        await execute(server, "UPDATE turns SET created_at = 0 WHERE id = $1", second)

        (shown,) = ok(await api.shell("sessions/query"))["data"]
        assert shown["activeTurn"]["turnId"] == second
        assert shown["environment"] == {"state": "failed", "errorCode": "runtime_warm_failed"}
        assert ids(await api.pages(f"{session}/turns", limit=1)) == [second, first]
        assert [await settled(api, session)] == await api.pages(SESSIONS)
        await api.turn(session, " ")
        assert "environment" not in await api.read(session)


async def test_a_session_moves_only_along_its_lifecycle(api):
    session = await api.create()
    async with api.follow(session, 1) as stream:
        for move, status, refused in [
            ("close", "closed", ["archive", "unarchive"]),
            ("archive", "archived", ["close", "unarchive"]),
            ("unarchive", "closed", ["close", "archive"]),
        ]:
            for name in refused:
                assert refusal(await transition(api, session, name)) == (409, "session_state_conflict")
            ok(await transition(api, session, move), 200 if move == "unarchive" else 202)
            assert (await api.read(session))["status"] == status
            assert refusal(await api.submit(session, "hi")) == (409, "session_not_active")
            assert refusal(await rename(api, session, "new")) == (409, "session_state_conflict")
        deletion = ok(await transition(api, session, "delete"), 202)
        await stream.until_closed()

    assert [event["type"].removeprefix("session.") for event in stream.events] == [
        *("close.requested", "closed", "archived", "unarchive.requested", "unarchived"),
        *("delete.requested", "deleted"),
    ]
    assert stream.events[-1]["data"] == {"sessionId": session, "operationId": deletion["id"]}
    assert await api.read(f"{session}/operations/{deletion['id']}") == deletion
    assert refusal(await api.get(f"{SESSIONS}/{session}")) == GONE
    assert refusal(await transition(api, session, "delete")) == GONE


async def test_an_operation_is_complete_when_it_is_answered(api):
    session = await api.create()
    for name, stage in ("close", "harness_confirmed"), ("archive", "java_durable"):
        operation = ok(await api.shell(f"sessions/{name}", sessionId=session, idempotencyKey="k"), 202)
        shown = [operation[field] for field in ("type", "status", "admissionStage", "deliveryState")]
        assert shown == [name, "completed", stage, "confirmed"] and operation["receiptId"].startswith("rcpt_")
        query = {"sessionId": session, "operationId": operation["operationId"]}
        assert ok(await api.shell("operations/query", **query)) == operation


async def test_a_turn_holds_off_close_and_delete_but_not_rename(api):
    session = await api.create("scripted", script(["approve", "tool"]))
    action = await api.pending_action(session)
    for name in ("close", "delete"):
        assert refusal(await transition(api, session, name, key="k")) == (409, "turn_active")
    renamed = ok(await api.shell("sessions/rename", sessionId=session, idempotencyKey="k", title="new"), 200)
    assert renamed == {"sessionId": session, "title": "new", "replayed": False}
    ok(await api.answer(action, "deny"))
    await settled(api, session)
    assert not ok(await transition(api, session, "close", key="k"))["replayed"]
    assert refusal(await api.answer(action, "allow")) == (409, "session_inactive")


async def test_every_command_replays_after_a_restart_and_after_deletion(serve):
    async def send_all(api, session):
        admission = await api.submit(session, "hi", "k")
        if admission.headers[REPLAY] == "false":
            await settled(api, session)
        responses = [admission, await api.cancel(session, ok(admission)["turn_id"], "k")]
        responses.append(await rename(api, session, "named", "k"))
        for name in ("close", "archive", "unarchive", "delete"):
            responses.append(await transition(api, session, name, "k"))
        return responses

    def outcomes(responses):
        return [(r.status_code, r.json().get("id"), r.json().get("operation_id")) for r in responses]

    async with serve() as server:
        session = ok(await create(server.api, "k"))["id"]
        first = await send_all(server.api, session)
    async with serve() as server:
        api = server.api
        again = await send_all(api, session)
        assert outcomes(again) == outcomes(first)
        assert [{r.headers[REPLAY] for r in rs} for rs in (first, again)] == [{"false"}, {"true"}]
        assert [r.json().get("replayed") for r in again] == [True, True, None, True, True, None, True]
        assert [(r.json()["status"], r.json()["title"]) for r in (again[2], again[5])] == [
            ("closed", "named")
        ] * 2

        assert refusal(await create(api, "k")) == GONE
        admission = ok(await api.shell("sessions/create", idempotencyKey="k", agentId="echo"), 202)
        assert admission == {"sessionId": session, "status": "accepted", "replayed": True}
        assert server.core.registry.actor_count == 0


async def test_a_key_belongs_to_one_actor_one_command_and_one_content(server):
    api, member = server.api, await server.actor("member", role="operator")
    session = ok(await create(api, "k", workspace={"workspace_id": "app"}))["id"]
    other = await api.create()
    assert ok(await create(member, "k", workspace={"workspace_id": "app"}))["id"] != session
    ok(await rename(api, session, "one", "k"))
    assert (await rename(member, session, "two", "k")).headers[REPLAY] == "false"
    assert ok(await rename(api, session, "one", "k"))["title"] == "two"  # the current state
    for response in [
        await create(api, "k"),
        await create(api, "k", workspace={"workspace_id": "app"}, title="other"),
        await rename(api, session, "three", "k"),
        await rename(api, other, "one", "k"),
    ]:
        assert refusal(response) == (409, "idempotency_conflict")
    for target in session, other:
        assert not ok(await transition(api, target, "close", "k"))["replayed"]


async def test_a_replay_needs_the_role_but_not_the_state(server):
    member = await server.actor("member", role="operator")
    session = await server.api.create("scripted", workspace="app")
    turn = ok(await member.submit(session, script("hang"), "k"))["turn_id"]
    body = {"sessionId": session, "idempotencyKey": "k", "input": [{"type": "text", "text": script("hang")}]}
    replay = ok(await member.shell("turns/submit", **body, requestId="no part of it"), 202)
    assert (replay["turnId"], replay["replayed"]) == (turn, True)
    await execute(server, "UPDATE grants SET role = 'reader'")
    assert refusal(await member.shell("turns/submit", **body)) == (403, "session_operation_forbidden")


async def test_a_deleted_session_is_collected_after_its_grace_period(mock_clock, server, tmp_path):
    async def rows(session):
        return len(await execute(server, "SELECT 1 FROM events WHERE session_id = $1", session))

    api = server.api
    due, recent, kept = [await conversation(api, 1, title="private") for _ in range(3)]
    await api.turn(due, "x" * 70_000)
    (scratch := server.core.context.options.session_dir(due)).mkdir(parents=True, exist_ok=True)
    deletion = ok(await transition(api, due, "delete", "k"))
    ok(await transition(api, recent, "delete"))
    await eventually(lambda: server.core.registry.actor_count == 1)
    before = [await rows(session) for session in (recent, kept)]
    await reaches(server, due, "retired")
    await execute(
        server, "UPDATE retirements SET deleted_at = deleted_at - 86400000 WHERE session_id = $1", due
    )
    await advance(server, mock_clock, upkeep.SWEEP_INTERVAL)

    await reaches(server, due, "collected")
    assert await execute(server, "SELECT id FROM sessions WHERE title IS NULL") == [(due,)]
    assert [await rows(session) for session in (due, recent, kept)] == [0, *before] and not scratch.exists()
    assert ok(await transition(api, due, "delete", "k")) == deletion | {"replayed": True}


async def test_both_surfaces_show_the_same_action_and_share_its_answers_key(api):
    session = await api.create("scripted", script(["approve", "write", {"text": "é" * 5000}]))
    action = await api.pending_action(session)
    assert await api.read(f"{session}/actions", include_children="true") == {
        "data": [action],
        "has_more": False,
        "next_cursor": None,
    }
    assert action["source"] == {"kind": "tool_call", "id": action["function_call_id"]}
    assert [option["id"] for option in action["options"]] == ["allow", "deny"]
    whole, preview = (
        (await api.get(f"{SESSIONS}/{session}/actions/{action['id']}/input")).text,
        action["input_preview"],
    )
    assert whole.startswith(preview["text"]) and len(preview["text"].encode()) in (8191, 8192)
    assert (preview["truncated"], preview["byte_length"]) == (True, len(whole.encode()))

    named = {"sessionId": session, "actionId": action["id"]}
    answer = {
        "kind": "permission",
        "inputRevision": 1,
        "policyRevision": "hosted-tool-approval/1",
        "optionId": "allow",
    }
    for change, code in [
        ({"inputRevision": 2}, "invalid_action_response"),
        ({"other": 1}, "invalid_request"),
    ]:
        response = await api.shell("actions/respond", **named, idempotencyKey="k", response=answer | change)
        assert refusal(response) == (400, code)
    operation = ok(await api.shell("actions/respond", **named, idempotencyKey="k", response=answer), 202)
    replay, decided = await api.answer(action, "allow", "k"), ok(await api.shell("actions/get", **named))
    assert (ok(replay, 202)["id"], replay.headers[REPLAY]) == (operation["operationId"], "true")
    assert (decided["state"], decided["createdAt"]) == ("decided", action["created_at"])
    assert operation["actionResolution"]["decisionReceiptId"] == decided["decisionReceiptId"]
    assert refusal(await api.answer(action, "deny", "k")) == (409, "idempotency_conflict")
    assert ok(await api.shell("actions/query", sessionId=session))["data"] == []
