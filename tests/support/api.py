"""The public API over a real socket, with no help from Greenroom's own client."""

import inspect
import json
import ssl
import time
import uuid
from contextlib import asynccontextmanager

import httpx
import trio

SESSIONS = "/v1/agents/sessions"
SHELL = "/api/agent/web-shell/v1"
ENDINGS = ("turn.completed", "turn.failed", "turn.cancelled")

_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the default one is slow


def blocks(text):
    return [{"type": "input_text", "text": text}]


def ok(response, status=None):
    assert response.status_code == status if status else response.is_success, (
        response.status_code,
        response.text,
    )
    return response.json()


def refusal(response):
    """(status, code), after checking the envelope."""
    error = response.json()["error"]
    assert error["message"] and error["request_id"] == response.headers["X-Request-Id"]
    return response.status_code, error["code"]


def text_of(events, type="item.output_text.delta"):
    return "".join(event["data"]["text"] for event in events if event["type"] == type)


async def eventually(probe):
    """Poll until `probe()` is truthy and return that. It polls in real time, also under a virtual clock."""

    deadline = time.monotonic() + 60
    while True:
        result = probe()
        if result := (await result if inspect.isawaitable(result) else result):
            return result
        assert time.monotonic() < deadline, "the condition never held"
        await trio.to_thread.run_sync(time.sleep, 0.01)


class Stream:
    """An SSE response. `frames` keeps each frame's fields; comments are under the key ''."""

    def __init__(self, response):
        self.response = response
        self.frames = []
        self.events = []
        self._chunks = response.aiter_raw()
        self._buffer = b""
        self._unread = []

    async def next_frame(self):
        """None at the end of the stream, clean or not."""
        while not self._unread:
            try:
                self._buffer += await anext(self._chunks)
            except (StopAsyncIteration, httpx.TransportError):
                return None
            *complete, self._buffer = self._buffer.split(b"\n\n")
            self._unread = complete[::-1]
        frame = dict(line.split(":", 1) for line in self._unread.pop().decode().split("\n"))
        self.frames.append(frame)
        if "id" in frame:
            self.events.append(json.loads(frame["data"]))
        return frame

    async def until(self, *types):
        """Read up to an event of one of these types, by default a Turn's end, and return it."""
        while frame := await self.next_frame():
            if frame.get("event") in (types or ENDINGS):
                return json.loads(frame["data"])
        raise AssertionError(f"the stream ended before {types or ENDINGS}")

    async def until_closed(self):
        while await self.next_frame():
            pass


class Api(httpx.AsyncClient):
    def __init__(self, url, key):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        limits = httpx.Limits(max_connections=None)
        super().__init__(
            base_url=url, headers=headers, timeout=None, limits=limits, verify=_NO_TLS, trust_env=False
        )
        self.url, self.key = url, key

    async def command(self, method, path, body=None, key=None):
        headers = {"Idempotency-Key": key or str(uuid.uuid4()), "Content-Type": "application/json"}
        return await self.request(
            method, path, content=None if body is None else json.dumps(body), headers=headers
        )

    async def shell(self, method, **body):
        return await self.post(f"{SHELL}/{method}", json=body)

    async def read(self, path, **params):
        return ok(await self.get(path if path.startswith("/") else f"{SESSIONS}/{path}", params=params))

    async def create(self, agent="echo", text=None, workspace=None, **body):
        """Returns the Session's id."""
        body |= {"agent_id": agent} | ({"input": blocks(text)} if text else {})
        body |= {"workspace": {"workspace_id": workspace}} if workspace else {}
        return ok(await self.command("POST", SESSIONS, body), 202)["id"]

    async def submit(self, session, text, key=None, **fields):
        body = {"type": "agent.session.input.message", "input": blocks(text), **fields}
        return await self.command("POST", f"{SESSIONS}/{session}/events", body, key)

    async def fork(self, session, key=None, **body):
        return await self.command("POST", f"{SESSIONS}/{session}/fork", body, key)

    async def cancel(self, session, turn, key=None):
        body = {"type": "agent.session.cancel", "turn_id": turn}
        return await self.command("POST", f"{SESSIONS}/{session}/events", body, key)

    async def pending_action(self, session):
        async def probe():
            return (await self.read(f"{session}/actions"))["data"]

        return (await eventually(probe))[0]

    async def answer(self, action, option, key=None):
        body = {name: action[name] for name in ("kind", "input_revision", "policy_revision")} | {
            "option_id": option
        }
        return await self.command(
            "POST", f"{SESSIONS}/{action['session_id']}/actions/{action['id']}/responses", body, key
        )

    @asynccontextmanager
    async def follow(self, session, after=0, headers=None):
        params = {"stream": "true", "after": after}
        async with self.stream(
            "GET", f"{SESSIONS}/{session}/events", params=params, headers=headers
        ) as response:
            assert response.status_code == 200, await response.aread()
            stream = Stream(response)
            try:
                yield stream
            finally:
                await stream._chunks.aclose()

    async def turn(self, session, text):
        """Run one Turn and return its events."""
        async with self.follow(session, (await self.read(session))["last_event_id"]) as stream:
            ok(await self.submit(session, text), 202)
            await stream.until()
        return stream.events

    async def pages(self, path, **params):
        """Every member of a list that pages by `cursor`."""
        members, page = [], {"has_more": True}
        while page["has_more"]:
            page = await self.read(path, **params)
            members += page["data"]
            params["after" if path.endswith("/events") else "cursor"] = page["next_cursor"]
        return members

    async def events(self, session):
        return await self.pages(f"{session}/events", limit=1000)

    async def items(self, session):
        return await self.pages(f"{session}/export")
