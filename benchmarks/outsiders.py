"""Programs that run beside a node: `python -m benchmarks.outsiders NAME ARGUMENTS`. They cost it little."""

import asyncio
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from .deltas import produce

_DIRECT = build_opener(ProxyHandler({}))


def _flood(prompt, output, template):
    """Write `template` for each delta of a plan without filler, in the place of its "@"."""
    before, after = template.split("@")

    async def say(text):
        output.write(f"{before}{text}{after}".encode())

    asyncio.run(produce(prompt, asyncio.sleep, say))


def acp():
    """An ACP agent that floods."""
    results = {
        "initialize": {"protocolVersion": 1, "agentCapabilities": {}},
        "session/new": {"sessionId": "only"},
        "session/prompt": {"stopReason": "end_turn"},
    }
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "@"}}
    notice = {"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "only", "update": update}}
    with open(sys.stdout.fileno(), "wb", buffering=2**16) as output:
        for message in map(json.loads, sys.stdin):
            if message["method"] == "session/prompt":
                _flood(message["params"]["prompt"][-1]["text"], output, json.dumps(notice) + "\n")
            if "id" in message:
                answer = {"jsonrpc": "2.0", "id": message["id"], "result": results.get(message["method"], {})}
                output.write(json.dumps(answer).encode() + b"\n")
            output.flush()


def model(port):
    """An OpenAI-compatible endpoint that floods."""

    def chunk(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return f"data: {json.dumps({'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n"

    class Handler(BaseHTTPRequestHandler):
        wbufsize = 2**16

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            _flood(request["messages"][-1]["content"], self.wfile, chunk({"content": "@"}))
            self.wfile.write(f"{chunk({}, 'stop')}data: [DONE]\n\n".encode())

    ThreadingHTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()


def _get(url, key):
    return _DIRECT.open(Request(url, headers={"Authorization": f"Bearer {key}"}))


def download(url, key):
    """Download again and again, with what is left of the cores."""
    os.nice(10)
    buffer = bytearray(2**20)
    while True:
        with _get(url, key) as response:
            while response.readinto(buffer):
                pass


def export(url, key):
    """Likewise for all pages of a list."""
    os.nice(10)
    cursor = None
    while True:
        with _get(f"{url}?cursor={quote(cursor)}" if cursor else url, key) as response:
            cursor = json.load(response).get("next_cursor")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
