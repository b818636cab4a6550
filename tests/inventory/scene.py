"""A store in which every feature has left its rows."""

from types import SimpleNamespace

from tests.outputs.test_journal import publish_snapshot
from tests.support.agents import script
from tests.support.api import SESSIONS, eventually, ok
from tests.support.worker import INTERNAL, Worker

SETTINGS = {"internal": INTERNAL, "retention": {"deletion_grace": 0}}
LONG = "long " * 14_000  # too long for an Item's row


async def approved(api, session, *steps):
    async with api.follow(session, (await api.read(session))["last_event_id"]) as stream:
        ok(await api.submit(session, script(*steps)), 202)
        ok(await api.answer(await api.pending_action(session), "allow"))
        assert (await stream.until())["type"] == "turn.completed"


async def projected(server):
    behind = "SELECT 1 FROM heads h JOIN sessions s ON id = session_id"
    behind += " WHERE covered_sequence < last_sequence AND status <> 'deleted'"

    async def caught_up():
        return not await server.database.read(lambda tx: tx.fetch(behind))

    await eventually(caught_up)


async def collect(server, session):
    ok(await server.api.command("DELETE", f"{SESSIONS}/{session}"))
    sql = "SELECT 1 FROM retirements WHERE session_id = $1 AND stage = 'collected'"
    await eventually(lambda: server.database.read(lambda tx: tx.fetch(sql, session)))


async def populate(server):
    api, scene = server.api, SimpleNamespace()
    scene.talker = await api.create("scripted")
    await api.turn(scene.talker, script(["say", "wrong"], "retract", ["think", "hm"], ["count", 50]))
    await api.turn(scene.talker, script(["say", LONG]))

    scene.runner = await api.create("scripted")
    await approved(api, scene.runner, ["run", "echo kept > note; echo out"])
    scene.fork = ok(await api.fork(scene.runner))["id"]

    scene.worked = await api.create()
    turn = (await api.turn(scene.worked, "hi"))[0]["turn_id"]
    worker = await Worker(await server.client(INTERNAL["key"]), scene.worked).start()
    producer = await worker.reserved(turn)
    for ordinal, data in enumerate([b"one ", b"two ", b"three"]):
        ok(await producer.publish(ordinal, data))
    terminal = ok(await producer.finish("partial"))["terminal"]
    ok(await producer.commit_receipt(producer.receipt(terminal)))
    ok(await publish_snapshot(worker, "first"))
    await worker.append()
    await worker.append()

    async def delivered():
        return (await api.read(f"{scene.worked}/artifacts"))["data"]

    await eventually(delivered)

    scene.gone = await api.create("scripted")
    await approved(api, scene.gone, ["run", "echo gone | tee note"])
    await collect(server, scene.gone)

    scene.busy = await api.create("scripted")
    async with api.follow(scene.busy) as stream:
        ok(await api.submit(scene.busy, script(["say", "so far"], "hang")))
        await stream.until("item.output_text.delta")
    ok(await api.submit(scene.busy, script(["say", "next"]), queue=True))
    await projected(server)
    return scene
