"""A scripted OpenAI-compatible endpoint on loopback. Like a real one, it refuses a malformed conversation."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

BREAK = object()  # in a reply: the connection closes here
HANG = object()  # in a reply: nothing more comes


class Model(ThreadingHTTPServer):
    """Each request that offers tools takes the next of `replies`. Others are side tasks.

    A reply is a `refuse` or a list of deltas and raw bytes. Replace `respond` to choose it by the request.
    """

    request_queue_size = 128

    def __init__(self, alternating):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.alternating = alternating
        self.replies, self.requests, self.keys = [], [], []
        self.closing = threading.Event()

    def respond(self, request):
        return self.replies.pop(0) if request.get("tools") and self.replies else [say("ok")]


@dataclass
class refuse:
    status: int
    message: str = "No."
    headers: dict = field(default_factory=dict)


def think(text):
    return {"reasoning_content": text}


def say(text):
    return {"content": text}


def call(name, arguments, index=0):
    """Ids repeat from one reply to the next, as those of some real endpoints do."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": index, "id": f"call_{index}", "type": "function", "function": function}]}


def event(chunk):
    return f"data: {json.dumps(chunk)}\n\n".encode()


def _fault_in(messages, alternating):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "A tool result needs a call"
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        for call in message.get("tool_calls") or []:
            json.loads(call["function"]["arguments"])
            waiting.append(call["id"])
    if waiting:
        return "Every tool call needs a result"
    allowed = {
        "system user",
        "user assistant",
        "assistant user",
        "assistant tool",
        "tool tool",
        "tool assistant",
    }
    if alternating and any(
        f"{one['role']} {next['role']}" not in allowed for one, next in pairwise(messages)
    ):
        return "Roles must alternate"
    return None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request.get("tools"):
            model.requests.append(request)
        model.keys.append(self.headers["Authorization"])
        fault = _fault_in(request["messages"], model.alternating)
        reply = refuse(400, fault) if fault else model.respond(request)
        with suppress(ConnectionError):
            if isinstance(reply, refuse):
                self._begin(reply.status, {"Content-Type": "application/json", **reply.headers})
                self.wfile.write(json.dumps({"error": {"message": reply.message}}).encode())
            else:
                self._begin(200, {"Content-Type": "text/event-stream"})
                self._stream(reply)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _stream(self, reply):
        def send(**choice):
            self.wfile.write(
                event({"id": "1", "object": "chat.completion.chunk", "choices": [{"index": 0, **choice}]})
            )

        for piece in reply:
            if piece is HANG:
                self.server.closing.wait()
            if piece in (HANG, BREAK):
                return
            self.wfile.write(piece) if isinstance(piece, bytes) else send(delta=piece)
        calls = any(isinstance(piece, dict) and "tool_calls" in piece for piece in reply)
        send(delta={}, finish_reason="tool_calls" if calls else "stop")
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


@contextmanager
def running_model(alternating=False):
    """With `alternating`, it is as strict about the order of roles as some chat templates are."""
    with Model(alternating) as model:
        threading.Thread(target=model.serve_forever, args=[0.01]).start()
        try:
            yield model
        finally:
            model.closing.set()
            model.shutdown()
