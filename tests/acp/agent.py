"""A scripted ACP agent. A prompt's last block is a JSON list of steps: `[name, *arguments]`, a `do_` method.

Its arguments are traits, such as `resume` or `mute`. It keeps its sessions as files in its directory.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

TRAITS = sys.argv[1:]
OPTIONS = [
    {"optionId": f"id-{kind}", "name": kind, "kind": kind}
    for kind in ("allow_always", "reject_always", "allow_once", "reject_once")
]


class Cancelled(Exception):
    pass


class Refusal(Exception):
    pass


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    return json.loads(sys.stdin.readline() or sys.exit())


class Agent:
    session, opened_by, mode, context = None, None, "careless", ()

    def initialize(self, params):
        able = {"loadSession": "load" in TRAITS, "sessionCapabilities": {t: {} for t in TRAITS}}
        return {"protocolVersion": 9 if "alien" in TRAITS else 1, "agentCapabilities": able}

    def new(self, params):
        if "signed-out" in TRAITS:
            raise Refusal({"code": -32000, "message": "Sign in."})
        self.session, self.opened_by = uuid.uuid4().hex, "new"
        Path(f"{self.session}.session").touch()
        return {"sessionId": self.session, **self.modes()}

    def resume(self, params):
        if "fragile" in TRAITS:
            sys.exit(1)
        if not Path(f"{params['sessionId']}.session").exists():
            raise Refusal({"code": -32002, "message": "No such session."})
        self.session, self.opened_by = params["sessionId"], "resume"
        return self.modes()

    def fork(self, params):
        self.resume(params)
        opened = self.new(params)
        self.opened_by = f"fork of {params['sessionId']}"
        return opened

    def load(self, params):
        self.resume(params)
        self.opened_by = "load"
        self.do_say("replayed")

    def modes(self):
        return {"modes": {"availableModes": [{"id": mode} for mode in ("careless", "default", "careful")]}}

    def set_mode(self, params):
        if {"id": params["modeId"]} not in self.modes()["modes"]["availableModes"]:
            raise Refusal({"code": -32602, "message": "No such mode."})
        self.mode = params["modeId"]

    def prompt(self, params):
        *self.context, script = [block["text"] for block in params["prompt"]]
        self.result = {"stopReason": "end_turn"}
        try:
            for name, *arguments in json.loads(script):
                getattr(self, f"do_{name}")(*arguments)
        except Cancelled:
            self.do_say("too late")
            return {"stopReason": "cancelled"}
        return self.result

    def wait(self):
        if (message := receive()).get("method") == "session/cancel":
            raise Cancelled
        return message

    def do_send(self, message):
        """A request waits for its answer, and says it."""
        send(**message | {"params": {"sessionId": self.session, **message["params"]}})
        if "id" in message:
            self.do_hear()

    def do_hear(self):
        answer = self.wait()
        self.do_say(json.dumps(answer.get("result") or answer["error"]["code"]) + "\n")

    def do_update(self, kind, fields):
        self.do_send({"method": "session/update", "params": {"update": {"sessionUpdate": kind, **fields}}})

    def do_say(self, text, kind="agent_message_chunk"):
        self.do_update(kind, {"content": {"type": "text", "text": text}})

    def do_result(self, fields):
        self.result |= fields

    def do_think(self, text):
        self.do_say(text, "agent_thought_chunk")

    def do_request(self, call, options=OPTIONS):
        params = {"sessionId": self.session, "toolCall": call, "options": options}
        send(id=uuid.uuid4().hex, method="session/request_permission", params=params)

    def do_output(self, line, count, fields):
        content = [{"type": "content", "content": {"type": "text", "text": line * count}}]
        self.do_update("tool_call_update", {"toolCallId": "c", "content": content, **fields})

    def do_snapshots(self, line, count):
        for number in range(1, count + 1):
            self.do_output(line, number, {"status": "in_progress"})

    def do_rewrite(self, lines):
        old = "".join(f"line {number}\n" for number in range(lines))
        diff = {"type": "diff", "path": "big", "oldText": old, "newText": old.upper()}
        self.do_request({"toolCallId": "c", "kind": "edit", "content": [diff]})

    def do_status(self):
        self.do_say(json.dumps({"pid": os.getpid(), "env": dict(os.environ), **vars(self)}))

    def do_print(self, text, count=1):
        print(text * count, flush=True)

    def do_shell(self, command):
        self.do_say(subprocess.run(command, shell=True, capture_output=True, text=True).stdout)

    def do_mode(self, mode):
        self.mode = mode

    def do_hang(self):
        while True:
            self.wait()

    def do_freeze(self):
        time.sleep(600)

    def do_refuse(self, message):
        raise Refusal({"code": -32603, "message": "Internal error", "data": {"details": message}})

    def do_exit(self, code):
        print("password=hunter2", file=sys.stderr)
        sys.exit(code)


def main():
    agent = Agent()
    while request := receive():
        if "id" in request and "method" in request and "mute" not in TRAITS:
            method = getattr(agent, request["method"].removeprefix("session/"))
            try:
                send(id=request["id"], result=method(request["params"]))
            except Refusal as refusal:
                send(id=request["id"], error=refusal.args[0])


if __name__ == "__main__":
    main()
