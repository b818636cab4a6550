"""Clients that use random nodes, retry as the docs say, and write down all that they are told."""

import itertools
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import httpx
import trio

from tests.support.agents import script
from tests.support.api import ENDINGS, SESSIONS, Stream, ok

PATIENCE = 2  # with a node that says nothing, as a paused one does
RECHECK_WINDOW = 0.5


@dataclass
class Seen:
    """Of one Session."""

    turns: dict = field(default_factory=dict)  # prompt: the Turn ids that it was answered with
    streams: list = field(default_factory=list)  # each viewer's events, over all its connections
    joins: list = field(default_factory=list)  # a transcript page, and the events after its watermark
    answers: dict = field(default_factory=dict)  # Action id: the option that was acknowledged


class Clients:
    def __init__(self, apis, random):
        self.apis, self.random = apis, random
        self.sessions = defaultdict(Seen)
        self.accepted_after_revocation = []
        self.revocations = 0
        self.stopping = False
        self._numbers = itertools.count()

    async def insist(self, send):
        """The first answer that is no reason to try again."""
        while True:
            with suppress(httpx.TransportError), trio.move_on_after(PATIENCE):
                response = await send(self.random.choice(self.apis))
                if response.status_code not in (429, 503):
                    return response
            await trio.sleep(0.05)

    async def create(self, agent):
        key, body = f"create-{next(self._numbers)}", {"agent_id": agent, "workspace": {"workspace_id": "app"}}
        return ok(await self.insist(lambda api: api.command("POST", SESSIONS, body, key)), 202)["id"]

    async def converse(self, session, nursery):
        events = self.watch(session, nursery)
        self.watch(session, nursery)
        nursery.start_soon(self._join_late, session)
        while not self.stopping:
            await self.take_turn(session, events)

    def watch(self, session, nursery):
        self.sessions[session].streams.append(events := [])
        nursery.start_soon(self._follow, session, events)
        return events

    async def _join_late(self, session):
        while not self.stopping:
            page = ok(await self.insist(lambda api: api.get(f"{SESSIONS}/{session}/transcript?limit=8")))
            self.sessions[session].joins.append((page, events := []))
            with trio.move_on_after(self.random.uniform(0.3, 1.5)):
                await self._follow(session, events, page["covered_sequence"])

    async def _follow(self, session, events, watermark=0):
        while True:
            api, after = self.random.choice(self.apis), events[-1]["sequence"] if events else watermark
            with suppress(httpx.TransportError), trio.move_on_after(self.random.uniform(0.2, PATIENCE)):
                headers = {"Last-Event-ID": str(after)}
                url = f"{SESSIONS}/{session}/events?stream=true"
                async with api.stream("GET", url, headers=headers) as response:
                    assert response.status_code in (200, 503), await response.aread()
                    if response.status_code == 200:
                        stream = Stream(response)
                        stream.events = events
                        await stream.until_closed()
            await trio.sleep(0.05)

    async def take_turn(self, session, events, *, calm=False):
        """Returns the Turn's ending, which comes with no help but the approvals."""
        seen, mark = self.sessions[session], f"mark-{next(self._numbers)}"
        steps = [["say", f"{mark};"], ["count", self.random.randrange(200), 0.002]]
        if self.random.random() < 0.6:
            steps += [["run", f"echo {mark} >> ran; seq 30000; sleep 0.1"], ["count", 20, 0.002]]
        prompt, start = script(*steps), len(events)
        seen.turns[prompt] = set()
        for _ in range(self.random.choice((1, 2))):  # as after a lost response
            turn = ok(await self.insist(lambda api: api.submit(session, prompt, mark)), 202)["turn_id"]
            seen.turns[prompt].add(turn)
        if not calm and self.random.random() < 0.15:
            await trio.sleep(self.random.uniform(0, 0.4))
            ok(await self.insist(lambda api: api.cancel(session, turn, mark)), 202)
        while True:
            news, start = events[start:], len(events)
            for event in news:
                if event["type"] in ENDINGS and event["turn_id"] == turn:
                    return event["type"]
                if event["type"] == "action.updated" and event["data"]["state"] == "requested":
                    await self._answer(session, event["data"]["actionId"])
            await trio.sleep(0.02)

    async def _answer(self, session, action_id):
        action = ok(await self.insist(lambda api: api.get(f"{SESSIONS}/{session}/actions/{action_id}")))
        option = "allow" if self.random.random() < 0.9 else "deny"
        response = await self.insist(lambda api: api.answer(action, option, action_id))
        assert response.is_success or response.status_code == 409, response.text
        if response.is_success:
            self.sessions[session].answers[action_id] = option

    async def revoke_keys(self, session):
        """Use a key on one node and revoke it on another, over and over."""
        while not self.stopping:
            body = {"tenant": "default", "actor": "admin"}
            issued = ok(await self.insist(lambda api, body=body: api.post("/v1/admin/keys", json=body)))
            await self._outlive(issued, f"{SESSIONS}/{session}")

    async def _outlive(self, issued, path):
        bearer = {"Authorization": f"Bearer {issued['secret']}"}
        ok(await self.insist(lambda api: api.get(path, headers=bearer)))
        revoked = await self.insist(lambda api: api.delete(f"/v1/admin/keys/{issued['credential']['id']}"))
        assert revoked.status_code in (200, 404), revoked.text  # 404: our own first try got through
        await trio.sleep(RECHECK_WINDOW)
        for _ in self.apis:
            response = await self.insist(lambda api: api.get(path, headers=bearer))
            self.accepted_after_revocation += [response] * (response.status_code != 401)
        self.revocations += 1
