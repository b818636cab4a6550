"""Sessions that leave their mark everywhere, and ways to look for it."""

import dataclasses

from greenroom_actors.retention.service import Retention
from greenroom_storage.errors import Conflict
from greenroom_storage.schema import TABLES
from tests.outputs.conftest import sql
from tests.support.agents import script, scripted
from tests.support.api import SESSIONS, blocks, eventually, ok
from tests.support.worker import INTERNAL, Worker, attachment


async def thorough(turn):
    if "checkpoint" in turn.text:
        await turn.checkpoint(remember=[turn.text[:100]])
    if not turn.text.startswith("["):
        raise Conflict(turn.text, turn.text)
    await scripted(turn)


RETIREMENTS = "/v1/admin/retirements"
SETTINGS = {
    "internal": INTERNAL,
    "agents": {"free": {"python": thorough, "approval": "yolo", "sandbox": False}},
}
AT_ONCE = SETTINGS | {"retention": {"deletion_grace": 0}}


async def delete(api, session):
    ok(await api.command("DELETE", f"{SESSIONS}/{session}"))


async def retirement(server, session):
    return await server.api.read(f"{RETIREMENTS}/{session}")


async def reaches(server, session, stage):
    async def probe():
        found = await retirement(server, session)
        return found["stage"] == stage and found

    return await eventually(probe)


def collector(server):
    """A new one with no grace period, whose passes the test runs itself."""
    context = server.core.context
    options = dataclasses.replace(context.options, deletion_grace=0)
    return Retention(dataclasses.replace(context, options=options, listeners=set()), server.core.blobs)


async def worker_on(server, session, name="worker"):
    worker = await Worker(await server.client(INTERNAL["key"]), session, name).start()
    worker.turn = (await server.api.read(session))["latest_turn"]["id"]
    return worker


async def snapshot(worker, name="snapshot"):
    head = worker.head
    return await worker.post(
        "journal-snapshots:publish",
        **worker.owner,
        snapshotId=name,
        expectedJournalRevision=head.revision,
        expectedCommittedSequence=head.committed_sequence,
        expectedLastCommitDigest=head.last_commit_digest,
    )


async def marked_session(server, mark):
    """A Session with `mark` in all that a user, an agent, a command or a worker can write."""
    api = server.api
    body = {"agent_id": "free", "title": mark}
    session = ok(await api.command("POST", SESSIONS, body, key=mark))["id"]
    events = await api.turn(
        session,
        script(
            ["think", mark],
            ["checkpoint", mark],
            ["spawn", script(["say", mark])],
            ["say", f"{mark} " * 7000],
            ["run", f"echo {mark} | tee {mark}.txt"],
            ["tool", {"id": mark, "name": mark, "input": {mark: mark}}],
        ),
    )
    assert events[-1]["type"] == "turn.completed", events[-1]
    await api.turn(session, mark)  # no script, so it fails
    running = ok(await api.submit(session, script(["say", mark], "hang")))["turn_id"]
    queued = {"type": "agent.session.input.message", "input": blocks(mark), "queue": True}
    ok(await api.command("POST", f"{SESSIONS}/{session}/events", queued))
    async with api.follow(session, (await api.read(session))["last_event_id"]) as stream:
        ok(await api.cancel(session, running))
        await stream.until()
    await eventually(lambda: settled(server, session))
    worker = await worker_on(server, session, mark)
    await worker.append(mark, {mark: mark}, resources=(attachment(mark, mark.encode()),))
    ok(await snapshot(worker, mark))
    ok(await (await worker.reserved(worker.turn, mark)).publish(0, mark.encode()))
    return session


async def settled(server, session):
    return not await sql(
        server,
        "SELECT 1 FROM heads WHERE session_id = $1"
        " AND (active_sequence > 0 OR last_sequence > covered_sequence)"
        " UNION ALL SELECT 1 FROM unindexed WHERE session_id = $1",
        session,
    )


async def dump(server):
    """Every row, by table."""

    async def read(tx):
        return {
            table.name: await tx.fetch(f"{table.select} ORDER BY {table.key}") for table in TABLES.values()
        }

    return await server.database.snapshot(read)


def rows_of(tables, session):
    kept = {name: [row for row in rows if session in row] for name, rows in tables.items()}
    return {name: rows for name, rows in kept.items() if rows}


def files_under(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())
