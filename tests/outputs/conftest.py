import pytest

from tests.support.worker import INTERNAL, Worker


@pytest.fixture
async def server(serve):
    async with serve(internal=INTERNAL) as server:
        yield server


@pytest.fixture
async def worker(server):
    """It holds the journal of a Session with one ended Turn, `worker.turn`, and is activated."""
    return await start_worker(server)


async def start_worker(server):
    session = await server.api.create()
    turn = (await server.api.turn(session, "hi"))[0]["turn_id"]
    worker = await Worker(await server.client(INTERNAL["key"]), session).start()
    worker.turn = turn
    return worker


async def sql(server, statement, *args):
    return await server.database.write(lambda tx: tx.fetch(statement, *args))


async def replace_writer(server, worker):
    await sql(server, "UPDATE journal_heads SET lease_until = 1")
    return await Worker(worker.http, worker.session, "successor").start()
