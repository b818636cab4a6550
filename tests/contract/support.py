"""What the contract's tests share: agents to steer, changes behind the server's back, and raw sockets."""

import socket
from contextlib import aclosing, asynccontextmanager
from urllib.parse import urlsplit

import pytest
import trio
import trio.testing

from greenroom_actors import upkeep
from tests.support.api import SESSIONS, SHELL, Stream, eventually, ok

# For behaviour that ends before storage, or lies wholly above it.
one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

# A recheck whose query a jump of the clock overtakes has timed out, and closes its streams.
NO_RECHECKS = {"read_grant_recheck_interval": 10**6}

PIECE = "x" * 32_000


async def flood(turn):
    """Says as many large pieces as the prompt asks for."""
    for _ in range(int(turn.text)):
        await turn.say(PIECE)


class Puppet:
    """An agent that hands its Turn to the test."""

    def __init__(self):
        self._turns = {}

    async def agent(self, turn):
        self._turns[turn.id] = turn, (done := trio.Event())
        await done.wait()

    @asynccontextmanager
    async def turn(self, api, session):
        """The Turn has ended, on disk, once the block is left."""
        turn_id = ok(await api.submit(session, "go"), 202)["turn_id"]
        turn, done = await eventually(lambda: self._turns.get(turn_id))
        yield turn
        done.set()
        await idle(api, session)


async def session_where(api, session, condition):
    async def probe():
        found = await api.read(session)
        return found if condition(found) else None

    return await eventually(probe)


async def idle(api, session):
    return await session_where(api, session, lambda found: "active_turn" not in found)


async def settled(api, session):
    """The Session, once it has no Turn running and all its events are projected."""
    return await session_where(
        api,
        session,
        lambda found: (
            "active_turn" not in found and found["snapshot_through_sequence"] == found["last_event_id"]
        ),
    )


async def conversation(api, turns, **fields):
    """A settled Session with two Items for each Turn."""
    session = await api.create(**fields)
    async with api.follow(session) as stream:
        for number in range(turns):
            ok(await api.submit(session, f"q{number}"))
            await stream.until()
    await settled(api, session)
    return session


async def transition(api, session, name, key=None):
    method, path = ("DELETE", "") if name == "delete" else ("POST", f"/{name}")
    return await api.command(method, f"{SESSIONS}/{session}{path}", key=key)


async def rename(api, session, title, key=None):
    return await api.command("PATCH", f"{SESSIONS}/{session}", {"title": title}, key)


async def rebuild(api, session):
    ok(await api.post(f"/v1/admin/sessions/{session}/rebuild"), 202)


async def raise_floors(server):
    await upkeep.raise_replay_floors(server.database)


async def execute(server, sql, *args):
    """As another node or a database administrator would: the server is not told."""
    return await server.database.write(lambda tx: tx.fetch(sql, *args))


def hold(monkeypatch, owner, method, when=lambda *args: True):
    """Make calls of an async method wait until the returned event is set."""
    released, original = trio.Event(), getattr(owner, method)

    async def held(*args, **kwargs):
        if when(*args):
            await released.wait()
        return await original(*args, **kwargs)

    monkeypatch.setattr(owner, method, held)
    return released


@asynccontextmanager
async def reading(api, method, url, **request):
    async with api.stream(method, url, **request) as response:
        assert response.status_code == 200
        async with aclosing((stream := Stream(response))._chunks):
            yield stream


def shell_stream(api, session, after=0):
    return reading(api, "POST", f"{SHELL}/events/stream", json={"sessionId": session, "afterSequence": after})


async def quiet(server):
    """Wait until the node has nothing to do but wait for the clock or a client."""

    async def probe():
        await trio.testing.wait_all_tasks_blocked()
        return not server.database._bridge._started

    await eventually(probe)


async def advance(server, clock, seconds):
    """Move the virtual clock while no query is under way, and let what falls due happen."""
    await quiet(server)
    clock.jump(seconds)
    await quiet(server)


def sequences(events):
    return [event["sequence"] for event in events]


def ids(members):
    return [member["id"] for member in members]


def all_tasks(task=None):
    task = task or trio.lowlevel.current_root_task()
    children = [child for nursery in task.child_nurseries for child in nursery.child_tasks]
    return [task, *(descendant for child in children for descendant in all_tasks(child))]


async def send_raw(server, request_line, headers=None, body=b""):
    """A connection that has sent one request as the administrator. A header set to None is left out."""
    address = urlsplit(server.url)
    client = trio.socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)  # so that not reading soon shows
    await client.connect((address.hostname, address.port))
    stream = trio.SocketStream(client)
    fields = {"Host": address.netloc, "Authorization": f"Bearer {server.api.key}", **(headers or {})}
    lines = [request_line, *(f"{name}: {value}" for name, value in fields.items() if value is not None)]
    await stream.send_all("\r\n".join([*lines, "", ""]).encode("latin-1") + body)
    return stream


async def read_raw(stream, until=None):
    """Read to the end of the connection, or until these bytes have come."""
    received = bytearray()
    data = b""
    while not (until and until in received[-len(data) - len(until) :]):
        try:
            data = await stream.receive_some()
        except trio.BrokenResourceError:
            break
        if not data:
            break
        received += data
    return bytes(received)
