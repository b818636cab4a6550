"""A Turn with two tool calls, and a server that is killed at every step of it."""

from contextlib import suppress
from itertools import count

import httpx
import pytest
import trio

from greenroom_storage.queries import journal
from tests.sessions.test_recovery import assert_whole
from tests.support.api import ENDINGS, eventually, ok, refusal, text_of
from tests.support.model import HANG, say
from tests.support.servers import ServerProcess, running_node

from .support import answers, ending, notices, prompts, results, shell

CALL = ["changeAction", "changeAction", "recordToolIntent", "recordToolResult", "saveCheckpoint"]
STEPS = ["saveCheckpoint", "saveCheckpoint", *CALL, *CALL, "saveCheckpoint", "settleTurn"]


def two_commands(request):
    if len(asked := prompts(request)) > 1 or results(request):
        return [say("Done.")]
    return [say("Running. "), *(shell(f"echo ran | tee -a '{asked[0]}.{n}'", n) for n in range(2))]


def process(folder, database, model, **env):
    config = (
        f'[agents.local]\nmodel = "m"\nbase_url = "{model.url}"\n'
        '[agents.crashes]\npython = "tests.builtin.crashes:agent"'
    )
    return ServerProcess(folder, database, config, env)


async def allow_all(api, session):
    """Returns the first Turn's terminal event."""
    async with api.follow(session) as stream:
        while (event := await stream.until("action.updated", *ENDINGS))["type"] not in ENDINGS:
            if event["data"]["state"] == "requested":
                await api.answer(await api.read(f"{session}/actions/{event['data']['actionId']}"), "allow")
        return event


async def check_recovered(server, model, folder, session, name):
    """Returns how many commands the model was told had an unknown outcome."""
    api = server.api
    assert (await allow_all(api, session))["type"] == "turn.completed", name
    assert await answers(api, session) == ["Running. Done."], name
    assert text_of(await api.turn(session, "next")) == "Done."
    assert_whole(events := await api.events(session))
    assert len({event["data"]["actionId"] for event in events if event["type"] == "action.updated"}) == 2
    told = results(next(r for r in model.requests if prompts(r) == [name, "next"]))
    for number, result in enumerate(told):
        file = folder / f"app/{name}.{number}"
        ran = file.read_text() if file.exists() else ""
        if "outcome is unknown" in result:
            assert ran in ("", "ran\n"), name
        else:
            assert (ran, result) == ("ran\n", "ran\n\n[Exit code 0.]"), name
    assert len(told) == 2
    unknown = sum("outcome is unknown" in result for result in told)
    assert len(notices(events, "command_interrupted")) == unknown
    return unknown


def restarted(folder, database, model):
    return running_node(folder, database, agents={"local": {"model": "m", "base_url": model.url}})


@pytest.mark.parametrize(
    ("database_url", "side"),
    [
        ("sqlite", "before"),
        pytest.param("sqlite", "after", marks=pytest.mark.soak),
        pytest.param("postgres", "before", marks=pytest.mark.soak),
        pytest.param("postgres", "after", marks=pytest.mark.soak),
    ],
    indirect=["database_url"],
)
async def test_a_kill_at_every_journal_step_runs_no_command_twice(tmp_path, database_url, model, side):
    model.respond = two_commands
    names = [f"{side} {step}" for step in range(1, len(STEPS) + (side == "before"))]
    names.append(f"after {len(STEPS)}")  # its journal is whole
    (stopped := tmp_path / "stopped").mkdir()
    with process(tmp_path, database_url, model, STOP_AT_STEPS="1") as server:
        async with server.api() as api, trio.open_nursery() as nursery:
            sessions = {
                name: await api.create("local", workspace="app", metadata={"title": name}) for name in names
            }
            for name, session in sessions.items():
                nursery.start_soon(api.submit, session, name)
                nursery.start_soon(allow_all, api, session)
            await eventually(lambda: len([*stopped.iterdir()]) == len(names))
            nursery.cancel_scope.cancel()
        server.kill()
    async with restarted(tmp_path, database_url, model) as server:
        whole = await server.database.read(journal.page, sessions[names[-1]], 2, 100, 100)
        assert [revision.operation for revision in whole] == STEPS
        unknown = [
            name for name in names if await check_recovered(server, model, tmp_path, sessions[name], name)
        ]
    # Between an intent and its receipt.
    assert unknown == {"before": ["before 6", "before 11"], "after": ["after 5", "after 10"]}[side]


@pytest.mark.soak
@pytest.mark.timeout(1800)
async def test_a_kill_after_every_transaction_runs_no_command_twice(tmp_path, database_url, model):
    model.respond = two_commands
    for writes in count(1):
        (counting := tmp_path / "counting").unlink(missing_ok=True)
        with process(tmp_path, database_url, model, KILL_AT_WRITE=str(writes)) as server:
            async with server.api() as api:
                session, name, finished = await api.create("local", workspace="app"), f"kill {writes}", None
                counting.touch()
                with suppress(httpx.TransportError, AssertionError):
                    await api.submit(session, name, key=name.replace(" ", ""))
                    finished = await allow_all(api, session)
        async with restarted(tmp_path, database_url, model) as server:
            ok(await server.api.submit(session, name, key=name.replace(" ", "")))
            assert await check_recovered(server, model, tmp_path, session, name) <= 1
        if finished:
            break
    assert writes > len(STEPS)


@pytest.mark.slow_on_postgres
async def test_an_approval_and_a_broken_reply_outlive_sigkill(tmp_path, database_url, model):
    model.replies += [[shell("echo ran >> once")], [say("Half a thou"), HANG]]
    with process(tmp_path, database_url, model) as server:
        async with server.api() as api:
            action = await api.pending_action(asking := await api.create("local", "go", workspace="app"))
            async with api.follow(talking := await api.create("local", "go")) as stream:
                await stream.until("item.output_text.delta")
        server.kill()
    async with restarted(tmp_path, database_url, model) as server:
        api = server.api
        assert (await ending(api, talking))["type"] == "turn.completed"
        assert await answers(api, talking) == ["ok"]
        assert await api.pending_action(asking) == action
        assert refusal(await api.answer(action | {"id": "unknown"}, "allow")) == (404, "action_not_found")
        ok(await api.answer(action, "allow"))
        assert refusal(await api.answer(action, "deny")) == (409, "action_already_resolved")
        assert (await ending(api, asking))["type"] == "turn.completed"
    assert (tmp_path / "app/once").read_text() == "ran\n"
