"""Metrics, status and readiness show what the node really does."""

import pytest
import trio

from greenroom_actors.sessions import materializer
from greenroom_actors.sessions.actor import SessionActor
from greenroom_http.routes.node import PING_TIMEOUT
from greenroom_storage.database import Database
from tests.cli.support import run
from tests.contract.support import advance, hold, one_database, rename, settled
from tests.sessions.test_recovery import break_folding
from tests.support.agents import script
from tests.support.api import eventually, ok, refusal

from .support import metrics


@pytest.mark.slow_on_postgres
async def test_metrics_follow_commits_lag_viewers_mailboxes_and_restarts(server, monkeypatch, faults):
    api, session = server.api, await server.api.create("scripted")

    async def shows(**expected):
        async def probe():
            return expected.items() <= (await metrics(api)).items()

        await eventually(probe)

    await settled(api, session)
    await shows(projection_lag_events=0, mailbox_depth=0, viewers=0, session_actors=1, running_turns=0)
    projecting = hold(monkeypatch, materializer.Materializer, "_fold_slice")
    async with api.follow(session), trio.open_nursery() as nursery:
        ok(await api.submit(session, script(["count", 10], "hang")))
        await shows(projection_lag_events=12, projection_lag_max_events=12, viewers=1, running_turns=1)
        answering = hold(monkeypatch, SessionActor, "_carry_out")
        for title in "abc":
            nursery.start_soon(rename, api, session, title)
        await shows(mailbox_depth=2, mailbox_depth_max=2, requests_in_progress=3)
        answering.set()
    break_folding(monkeypatch, session, times=1)
    projecting.set()
    await shows(**{"restarts_total sessions": 1, "restarts_total http": 0}, projection_lag_events=0)
    assert session in faults.pop().getMessage()
    found = await metrics(api)
    assert found["commit_seconds_count"] == found["commits_total"] > 2 and found["commit_seconds_sum"] > 0


async def test_status_draws_the_live_tree(server, tmp_path, monkeypatch, faults):
    api = server.api
    crashed, busy = await api.create(), await api.create("scripted", script("hang"))
    break_folding(monkeypatch, crashed, times=1)
    ok(await api.submit(crashed, "hi"))
    await settled(api, crashed)
    assert crashed in faults.pop().getMessage()
    shown = (await trio.to_thread.run_sync(run, "status", "--data-dir", tmp_path / "data")).stdout
    tree = shown[shown.index("\nnode\n") :].splitlines()[2:]
    names = [line[4:26].strip() for line in tree if line[0] in "├└"]
    assert names.index("committer") < names.index("sessions") < names.index("http") == len(names) - 1
    (at,) = [number for number, line in enumerate(tree) if line.startswith("├── sessions")]
    assert tree[at].endswith("running, 2 actors, 1 running Turn, 1 restart")
    assert tree[at + 1].startswith(f"│   ├── {busy}  in a Turn")
    assert tree[at + 2] == f"│   └── {crashed}  idle"
    assert ("Other nodes:   none" in shown) == (server.core.cluster is not None)


@one_database
async def test_a_node_whose_database_hangs_is_alive_but_not_ready(mock_clock, server, monkeypatch):
    async def ask():
        assert refusal(await server.api.get("/readyz")) == (503, "database_slow")

    asked = trio.Event()
    hold(monkeypatch, Database, "ping", lambda _: asked.set() or True)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ask)
        await asked.wait()
        await advance(server, mock_clock, PING_TIMEOUT)
    ok(await server.api.get("/healthz"))
