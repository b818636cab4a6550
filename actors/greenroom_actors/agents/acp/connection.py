"""JSON-RPC with an agent, a message to a line.

We have one request open at a time. What the agent sends meanwhile goes, in order, to the task that
made the request, so a slow Turn slows the agent down and nothing piles up. At other times it is declined.
"""

import json
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio

from greenroom_storage.errors import GreenroomError, TooLarge, Unavailable

MAX_LINE = 32 * 2**20
PERMISSION = "session/request_permission"
AUTH_REQUIRED = -32000
METHOD_NOT_FOUND = -32601

# Parsed by `json`, because msgspec refuses lone surrogates. Nothing in it is to be trusted.
Message = dict[str, Any]
Handler = Callable[[Message], Awaitable[None]]


class Refused(Unavailable):
    """The agent answered a request with an error. It is still there."""


class Connection:
    def __init__(self) -> None:
        self._outbox, self._unsent = trio.open_memory_channel[Message](math.inf)
        self._inbox, nobody = trio.open_memory_channel[list[Message]](0)
        nobody.close()
        self._request_id = 0
        self._unanswered: list[Message] = []  # the agent's requests
        self._failure: GreenroomError | None = None
        self.answered = trio.Event()  # our latest request, or else it never will be
        self.answered.set()

    async def request(self, method: str, params: Message, handle: Handler | None = None) -> Message:
        """`handle` gets notifications and permission requests. Cancelling this tells the agent nothing."""
        if self._failure:
            raise self._failure
        self._request_id += 1
        self.answered = trio.Event()
        self._inbox, messages = trio.open_memory_channel[list[Message]](0)
        self._send(id=self._request_id, method=method, params=params)
        try:
            async for batch in messages:
                for message in batch:
                    if "method" not in message:
                        return _result(message)
                    if "id" in message:
                        self._unanswered.append(message)
                    if handle is None:
                        self.respond(message)
                    else:
                        await handle(message)
        finally:
            messages.close()
            for request in [*self._unanswered]:
                self.respond(request)
        assert self._failure is not None
        raise self._failure

    def notify(self, method: str, params: Message) -> None:
        self._send(method=method, params=params)

    def respond(self, request: Message, result: Message | None = None) -> None:
        """Answer a permission request, once. Without a `result` it is cancelled."""
        if request in self._unanswered:
            self._unanswered.remove(request)
            self._send(id=request["id"], result=result or {"outcome": {"outcome": "cancelled"}})

    def close(self, failure: GreenroomError) -> None:
        """Fail the open request and all later ones. Only the first failure counts."""
        self._failure = self._failure or failure
        self._inbox.close()
        self.answered.set()

    def _send(self, **message: Any) -> None:
        self._outbox.send_nowait({"jsonrpc": "2.0", **message})

    async def write_to(self, stdin: trio.abc.SendStream) -> None:
        """A task of its own, so that a cancelled Turn never leaves half a line."""
        with suppress(trio.BrokenResourceError):
            async for message in self._unsent:
                await stdin.send_all(json.dumps(message).encode() + b"\n")

    async def read_from(self, stdout: trio.abc.ReceiveStream) -> None:
        """Returns at the stream's end."""
        line = bytearray()
        async for chunk in stdout:
            *ends, rest = chunk.split(b"\n")
            notifications: list[Message] = []  # go together: a hand-over costs more than a delta
            for end in ends:
                message = _parse(line + end)
                line.clear()
                if message is None:
                    continue
                if "method" in message and "id" not in message:
                    notifications.append(message)
                    continue
                await self._pass_on(notifications)
                notifications = []
                await self._deliver(message)
            await self._pass_on(notifications)
            line += rest
            if len(line) > MAX_LINE:
                raise TooLarge(
                    "agent_message_too_large",
                    "The agent sent a message of over 32 MiB and was stopped. Ask for smaller steps.",
                )

    async def _pass_on(self, notifications: list[Message]) -> None:
        if notifications:
            with suppress(trio.BrokenResourceError):
                await self._inbox.send(notifications)

    async def _deliver(self, message: Message) -> None:
        if "method" not in message:
            if message.get("id") != self._request_id:
                return
            self.answered.set()
        elif message["method"] != PERMISSION:
            self._send(id=message["id"], error={"code": METHOD_NOT_FOUND, "message": "Method not found"})
            return
        try:
            await self._inbox.send([message])
        except trio.BrokenResourceError:
            if "method" in message:
                self._unanswered.append(message)
                self.respond(message)


def _parse(line: bytearray) -> Message | None:
    """None for anything else that an agent prints, such as a banner."""
    try:
        message = json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return message if isinstance(message, dict) else None


def dig(value: Any, *keys: str) -> Any:
    """The member at `keys`, or None wherever the shape is another."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def members(value: Any) -> list[Message]:
    return [member for member in value if isinstance(member, dict)] if isinstance(value, list) else []


def _result(response: Message) -> Message:
    if (error := response.get("error")) is None:
        return result if isinstance(result := response.get("result"), dict) else {}
    reason = ": ".join(str(part) for part in (dig(error, "message"), dig(error, "data", "details")) if part)
    if dig(error, "code") == AUTH_REQUIRED:
        raise Refused(
            "agent_auth_required",
            "The agent has no credentials. Sign in with its own command, or name its API key in its "
            f"`pass_env`; a sandbox has a home of its own. It said: {reason}",
        )
    raise Refused("agent_error", f"The agent reported an error: {reason}")
