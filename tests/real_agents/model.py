"""A scripted OpenAI-compatible endpoint on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(ThreadingHTTPServer):
    """Each request that offers tools takes the next of `replies`: a list of deltas. Others are side tasks."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies, self.requests = [], []


def think(text):
    return {"reasoning_content": text}


def say(text):
    return {"content": text}


def call(name, arguments, index=0):
    """Ids repeat from one reply to the next, as those of some real endpoints do."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": index, "id": f"call_{index}", "type": "function", "function": function}]}


def _is_paired(messages):
    calls = [call["id"] for message in messages for call in message.get("tool_calls") or []]
    return sorted(calls) == sorted(
        message["tool_call_id"] for message in messages if message["role"] == "tool"
    )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not _is_paired(request["messages"]):
            self.send_error(400, "Every tool call needs a result")
            return
        deltas = [say("ok")]
        if request.get("tools") and self.server.replies:
            self.server.requests.append(request)
            deltas = self.server.replies.pop(0)
        finish = "tool_calls" if any("tool_calls" in delta for delta in deltas) else "stop"
        choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(ConnectionError):
            for choice in choices:
                chunk = {"id": "1", "object": "chat.completion.chunk", "choices": [{"index": 0, **choice}]}
                self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
            self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


@contextmanager
def running_model():
    with Model() as model:
        threading.Thread(target=model.serve_forever).start()
        try:
            yield model
        finally:
            model.shutdown()
