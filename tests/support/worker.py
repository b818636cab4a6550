"""An outside worker, step by step, on the internal routes."""

import base64
import secrets

import msgspec

from greenroom_actors.journal import lines
from greenroom_actors.journal.documents import MAX_COUNTER, Attachment, SessionKey
from greenroom_storage.records.journal import JournalHead
from greenroom_storage.values import digest_of

from .api import ok

INTERNAL = {"key": "the-workers-key-of-32-characters"}


def attachment(name, body, kind="managed-tool-input"):
    return Attachment(name, kind, len(body), digest_of(body), body)


def extent(*segments):
    whole = b"".join(segments)
    return {"segmentCount": len(segments), "byteLength": len(whole), "digest": digest_of(whole)}


class Worker:
    """Methods named for a verb return the response. The others expect success."""

    def __init__(self, http, session, name="worker"):
        self.http, self.session, self.name = http, session, name
        self.key = SessionKey(tenant_id="default", session_id=session)
        self.store = f"/internal/managed-session-store/v1/sessions/{session}"
        self.publications = f"/internal/managed-tool-publications/v1/sessions/{session}"
        self.headers = {
            "X-Qwen-Tenant-Id": "default",
            "X-Qwen-Managed-Writer-Token": secrets.token_urlsafe(32),
            "X-Qwen-Tool-Publication-Token": secrets.token_urlsafe(32),
        }
        self.head = None

    @property
    def owner(self):
        return {"writerId": self.name, "writerGeneration": self.head.writer_generation}

    async def post(self, path, **body):
        return await self.http.post(f"{self.store}/{path}", json=body, headers=self.headers)

    async def get(self, path, **params):
        return await self.http.get(f"{self.store}/{path}", params=params, headers=self.headers)

    async def acquire(self):
        response = await self.post("writers:acquire", writerId=self.name, leaseMillis=300_000)
        if response.is_success:
            lease = response.json()
            self.head = JournalHead(
                self.session,
                writer_id=self.name,
                writer_generation=lease["writerGeneration"],
                revision=lease["journalRevision"],
                committed_sequence=lease["committedSequence"],
                last_commit_digest=lease.get("lastCommitDigest"),
                activation_epoch=lease["activationEpoch"],
            )
        return response

    async def start(self):
        ok(await self.acquire())
        if not self.head.revision:
            ok(await self.commit(self.compose(operation="session.create")))
        await self.activate()
        return self

    def compose(self, *events, operation="step", command=None, key=None, **fields):
        command = command or secrets.token_hex(8)
        return msgspec.to_builtins(
            lines.compose(key or self.key, self.head, operation, command, events, **fields)
        )

    async def commit(self, body, path=None):
        response = await self.http.post(
            path or f"{self.store}/transactions:commit", json=body, headers=self.headers
        )
        if response.is_success and response.json()["journalRevision"] > self.head.revision:
            self.head = msgspec.structs.replace(
                self.head,
                revision=self.head.revision + 1,
                committed_sequence=body["lastSequence"],
                last_commit_digest=body.get("commitDigest"),
                activation_epoch=body["activationEpoch"],
            )
        return response

    async def append(self, kind="note", payload=None, **fields):
        return ok(await self.commit(self.compose((kind, payload or {}), **fields)))

    async def activate(self, **changes):
        epoch = self.head.activation_epoch + ("phase" not in changes)
        payload = {"activationId": "a", "epoch": epoch, "phase": "active", "expiresAt": MAX_COUNTER} | changes
        await self.append("activation.changed", payload, activation_epoch=epoch)

    async def intend(self, turn, name="call"):
        """Returns a Producer whose intent is journaled, not yet reserved."""
        args = attachment(f"args-{name}", b'{"command":"true"}')
        ref = {key: value for key, value in msgspec.to_builtins(args).items() if key != "bytesBase64"}
        receipt = await self.append(
            "tool.intent", {"executionCallId": name, "argsRef": ref}, resources=(args,)
        )
        binding = {
            "publication": "managed-tool-publication/1",
            "publicationId": name,
            "sessionKey": msgspec.to_builtins(self.key),
            "turnId": turn,
            "executionCallId": name,
            "modelCallId": name,
            "toolName": "run_shell_command",
            "argsRef": ref,
            "activationId": "a",
            "activationEpoch": self.head.activation_epoch,
            "intentSequence": receipt["lastSequence"],
        }
        return Producer(self, binding | self.owner)

    async def reserved(self, turn, name="call", size=2**20):
        producer = await self.intend(turn, name)
        ok(await producer.reserve(size))
        return producer


class Producer:
    def __init__(self, worker, binding):
        self.worker, self.binding, self.id = worker, binding, binding["publicationId"]
        self.path = f"{worker.publications}/publications/{self.id}"

    async def grant(self, operation, **fields):
        worker = self.worker
        body = {"publication": self.binding["publication"], "operation": operation, "publicationId": self.id}
        body |= {"sessionKey": self.binding["sessionKey"], "owner": worker.owner, **fields}
        return await worker.http.post(f"{worker.publications}/grants", json=body, headers=worker.headers)

    async def reserve(self, size=2**20, **changes):
        return await self.grant("reserve", binding=self.binding | changes, captureBytes=size)

    async def call(self, verb, operation=None, headers=None, method="POST", **request):
        operation = {"X-Qwen-Tool-Publication-Operation": operation or secrets.token_hex(8)}
        headers = self.worker.headers | operation | (headers or {})
        return await self.worker.http.request(method, f"{self.path}/{verb}", headers=headers, **request)

    async def dispatch(self, digest=None):
        body = {"executionCallId": self.id, "argsDigest": digest or self.binding["argsRef"]["digest"]}
        return await self.call("dispatch:verify", json=body)

    async def publish(self, ordinal, data, stream="stdout", **options):
        return await self.call(f"segments/{stream}/{ordinal}", content=data, **options)

    async def seal(self, *segments, stream="stdout"):
        return await self.call(f"streams/{stream}/seal", json=extent(*segments))

    async def finish(self, status="complete"):
        return await self.call(
            "finish", json={"executionStatus": "success", "capture": {"captureStatus": status}}
        )

    def receipt(self, terminal):
        event = ("tool.receipt", {"executionCallId": self.id})
        return self.worker.compose(
            event, operation="recordToolResult", command=self.id, content_digest=terminal["digest"]
        )

    async def commit_receipt(self, body):
        return await self.worker.commit(body, f"{self.path}/receipts/commit")


def records_of(transaction):
    return [
        msgspec.json.decode(line) for line in base64.b64decode(transaction["recordBytesBase64"]).splitlines()
    ]
