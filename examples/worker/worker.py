"""A worker outside the node: it runs a command and publishes the whole output to a Turn.

    GREENROOM_URL=... GREENROOM_INTERNAL__KEY=... python worker.py SESSION_ID TURN_ID COMMAND

It uses only the internal HTTP routes, for a Session of tenant `default` that has no Workspace.
It prints the receipt. docs/workers.md explains the steps.
"""

import base64
import hashlib
import json
import os
import secrets
import selectors
import subprocess
import sys
import time

import httpx

TENANT = "default"
LEASE_MS = 60_000
ACTIVATION_MS = 3_600_000
CAPTURE_BYTES = 2**30
SEGMENT_BYTES = 2**20


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def post(http, path, **request):
    response = http.post(path, **request)
    if response.is_error:
        sys.exit(f"{path}: {response.json()['error']['message']}")
    return response.json()


class Journal:
    def __init__(self, http, session_id):
        self.http = http
        self.key = {"tenantId": TENANT, "sessionId": session_id}
        self.path = f"/internal/managed-session-store/v1/sessions/{session_id}"
        request = {"writerId": f"worker-{os.getpid()}", "leaseMillis": LEASE_MS}
        self.head = post(http, f"{self.path}/writers:acquire", json=request)
        self.writer = {"writerId": request["writerId"], "writerGeneration": self.head["writerGeneration"]}
        if self.head["journalRevision"] == 0:
            header = ("managed_session_header_v1", {"formatVersion": 1, "sessionKey": self.key})
            self._send(self._marker("session.create", session_id, 0, 0), [header])

    def commit(self, operation, command_id, kind, payload, content_digest=None, **options):
        """Append one event."""
        sequence = self.head["committedSequence"] + 1
        event = {"v": 1, "sequence": sequence, "eventId": secrets.token_hex(16), "sessionKey": self.key}
        event |= {"kind": kind, "payload": payload}
        marker = self._marker(operation, command_id, sequence, 1) | {
            "eventsDigest": sha256(canonical([event]))
        }
        marker["contentDigest"] = content_digest or marker["eventsDigest"]
        lines = [("managed_session_event_v1", event), ("managed_session_commit_v1", marker)]
        return self._send(marker | {"commitDigest": sha256(canonical(marker))}, lines, **options)

    def _marker(self, operation, command_id, sequence, count):
        return {
            "transactionId": secrets.token_hex(16),
            "operation": operation,
            "commandId": command_id,
            "contentDigest": sha256(b""),
            "firstSequence": sequence,
            "lastSequence": sequence,
            "eventCount": count,
            "previousCommitDigest": self.head.get("lastCommitDigest"),
        }

    def _send(self, fields, lines, resources=(), path=None):
        records = b"".join(
            canonical({"subtype": kind, "managedSession": body}) + b"\n" for kind, body in lines
        )
        body = {
            **fields,
            **self.writer,
            "expectedJournalRevision": self.head["journalRevision"],
            "expectedCommittedSequence": self.head["committedSequence"],
            "activationEpoch": self.head["activationEpoch"],
            "recordCount": len(lines),
            "recordBytesBase64": base64.b64encode(records).decode(),
            "recordDigest": sha256(records),
            "resources": resources,
        }
        receipt = post(self.http, path or f"{self.path}/transactions:commit", json=body)
        self.head["journalRevision"] += 1
        self.head |= {
            "committedSequence": fields["lastSequence"],
            "lastCommitDigest": fields.get("commitDigest"),
        }
        return receipt


class Publication:
    def __init__(self, journal, turn_id, command):
        """Activate, journal the intent, reserve, and check that the command may run."""
        self.journal, self.id = journal, secrets.token_hex(16)
        base = f"/internal/managed-tool-publications/v1/sessions/{journal.key['sessionId']}"
        self.grants, self.path = f"{base}/grants", f"{base}/publications/{self.id}"

        journal.head["activationEpoch"] += 1
        epoch, expires_at = journal.head["activationEpoch"], int(time.time() * 1000) + ACTIVATION_MS
        activation = {"activationId": self.id, "epoch": epoch, "phase": "active", "expiresAt": expires_at}
        journal.commit("activate", self.id, "activation.changed", activation)

        args = canonical({"command": command})
        ref = {
            "resourceId": self.id,
            "kind": "managed-tool-input",
            "byteLength": len(args),
            "digest": sha256(args),
        }
        resources = [ref | {"bytesBase64": base64.b64encode(args).decode()}]
        intent = {"executionCallId": self.id, "argsRef": ref}
        sequence = journal.commit("intend", self.id, "tool.intent", intent, resources=resources)[
            "lastSequence"
        ]

        binding = {
            "publication": "managed-tool-publication/1",
            "publicationId": self.id,
            "sessionKey": journal.key,
            "turnId": turn_id,
            "executionCallId": self.id,
            "modelCallId": self.id,
            "toolName": "run_shell_command",
            "argsRef": ref,
            "activationId": self.id,
            "activationEpoch": epoch,
            "intentSequence": sequence,
        }
        self._grant("reserve", binding=binding | journal.writer, captureBytes=CAPTURE_BYTES)
        self.call("dispatch:verify", json={"executionCallId": self.id, "argsDigest": ref["digest"]})

    def _grant(self, operation, **fields):
        body = {"publication": "managed-tool-publication/1", "operation": operation, **fields}
        post(
            self.journal.http,
            self.grants,
            json=body | {"sessionKey": self.journal.key, "owner": self.journal.writer},
        )
        self.renew_at = time.monotonic() + LEASE_MS / 3000

    def keep_alive(self):
        if time.monotonic() > self.renew_at:
            journal = self.journal
            post(
                journal.http, f"{journal.path}/writers:renew", json=journal.writer | {"leaseMillis": LEASE_MS}
            )
            self._grant("renew", publicationId=self.id)

    def call(self, verb, **request):
        headers = {"X-Qwen-Tool-Publication-Operation": sha256(verb.encode())}
        return post(self.journal.http, f"{self.path}/{verb}", headers=headers, **request)


class Stream:
    def __init__(self, publication, name):
        self.publication, self.name = publication, name
        self.buffer, self.digest, self.count, self.size = b"", hashlib.sha256(), 0, 0

    def write(self, data):
        """Empty `data` is the end."""
        self.buffer += data
        if len(self.buffer) >= SEGMENT_BYTES or (self.buffer and not data):
            self.publication.call(f"segments/{self.name}/{self.count}", content=self.buffer)
            self.digest.update(self.buffer)
            self.count, self.size, self.buffer = self.count + 1, self.size + len(self.buffer), b""
        if not data:
            extent = {"segmentCount": self.count, "byteLength": self.size, "digest": self.digest.hexdigest()}
            self.publication.call(f"streams/{self.name}/seal", json=extent)


def run(publication, command):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = {"PATH": os.environ["PATH"]}  # the command must not see our key
    with (
        subprocess.Popen(command, shell=True, env=environment, **pipes) as process,
        selectors.DefaultSelector() as open_pipes,
    ):
        open_pipes.register(process.stdout, selectors.EVENT_READ, Stream(publication, "stdout"))
        open_pipes.register(process.stderr, selectors.EVENT_READ, Stream(publication, "stderr"))
        while open_pipes.get_map():
            for pipe, _ in open_pipes.select(timeout=1):
                pipe.data.write(data := os.read(pipe.fd, SEGMENT_BYTES))
                if not data:
                    open_pipes.unregister(pipe.fd)
            publication.keep_alive()
    return process.returncode


def main(session_id, turn_id, command):
    headers = {
        "Authorization": f"Bearer {os.environ['GREENROOM_INTERNAL__KEY']}",
        "X-Qwen-Tenant-Id": TENANT,
        "X-Qwen-Managed-Writer-Token": secrets.token_urlsafe(32),
        "X-Qwen-Tool-Publication-Token": secrets.token_urlsafe(32),
    }
    with httpx.Client(base_url=os.environ["GREENROOM_URL"], headers=headers, timeout=60) as http:
        journal = Journal(http, session_id)
        publication = Publication(journal, turn_id, command)
        exit_code = run(publication, command)
        result = {"executionStatus": "error" if exit_code else "success", "exitCode": exit_code}
        terminal = publication.call("finish", json=result | {"capture": {"captureStatus": "complete"}})[
            "terminal"
        ]
        receipt = journal.commit(
            "recordToolResult",
            publication.id,
            "tool.receipt",
            {"executionCallId": publication.id, "toolOutcomeRef": terminal},
            content_digest=terminal["digest"],
            path=f"{publication.path}/receipts/commit",
        )
        post(http, f"{journal.path}/writers:seal", json=journal.writer)
    print(json.dumps(receipt))


if __name__ == "__main__":
    main(*sys.argv[1:])
