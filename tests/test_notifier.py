import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from .support.agents import script
from .support.api import SESSIONS, eventually, ok


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.answering.wait()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 204)
        self.end_headers()


@pytest.fixture
def hook():
    """Keeps the `bodies` that it is sent. It answers with `statuses`, then 204, while `answering` is set."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/a-secret-topic"
        server.bodies, server.statuses, server.answering = [], [], threading.Event()
        server.answering.set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.answering.set()
        server.shutdown()


async def test_each_block_and_ending_is_posted_once_with_a_link_and_no_text(serve, hook):
    async with serve(notify_url=hook.url, public_url="https://example.com/agents") as server:
        api = server.api
        steps = ["say", "private"], ["approve", "private", {"private": 1}], ["ask", "private?", ["private"]]
        session = await api.create("scripted", script(*steps), title="private")
        action = await api.pending_action(session)
        ok(await api.command("PATCH", f"{SESSIONS}/{session}", {"title": "still private"}))
        ok(await api.answer(action, "allow"))
        await eventually(lambda: len(hook.bodies) == 2)
        ok(await api.cancel(session, action["turn_id"]))
        await eventually(lambda: len(hook.bodies) == 3)
        await api.turn(session, script(["raise", "private"]))
        await api.turn(session, script(["say", "private"]))
        await eventually(lambda: hook.bodies[-1]["event"] == "turn.completed")

    events = ["action.requested", "action.requested", "turn.cancelled", "turn.failed", "turn.completed"]
    assert [body["event"] for body in hook.bodies] == events
    link = f"https://example.com/agents/#/sessions/{session}"
    assert hook.bodies[0] == {
        "event": "action.requested",
        "session_id": session,
        "turn_id": action["turn_id"],
        "url": link,
        "text": f"A Session needs your approval. {link}",
    }
    assert "private" not in json.dumps(hook.bodies)


async def test_a_refused_post_is_tried_again(serve, hook):
    hook.statuses.append(503)
    async with serve(notify_url=hook.url) as server:
        await server.api.create("echo", "hello")
        await eventually(lambda: len(hook.bodies) == 2)
    assert hook.bodies[0] == hook.bodies[1]


async def test_a_receiver_that_hangs_holds_up_no_turn(serve, hook):
    hook.answering.clear()
    async with serve(notify_url=hook.url) as server:
        session = await server.api.create("echo")
        turn_ids = [(await server.api.turn(session, "hello"))[-1]["turn_id"] for _ in range(3)]
        hook.answering.set()
        await eventually(lambda: {body["turn_id"] for body in hook.bodies} == set(turn_ids))
