"""Random histories of two Sessions, played against a real server and a plain model of it.

The model is the list of events that each log must hold. The numbers in comments are the promises of
docs/architecture.md.
"""

import json
import uuid
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import pytest
import trio
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from greenroom_actors.sessions.feed import TAIL_SIZE
from greenroom_storage.queries import heads
from tests.contract.support import PIECE, raise_floors, rebuild, send_raw, sequences, settled, transition
from tests.contract.test_sse import request_line
from tests.support.api import SESSIONS, eventually, ok, refusal, text_of
from tests.support.ledger import ledger

DELTA = "item.output_text.delta"
GRANTS = "/v1/agents/workspaces/app/grants"
MISSING = (404, "session_not_found")
PATIENCE = 30
MAX_CRASHES = 3  # more would rest the Session


class Stage:
    """The agent. It says what it is handed, runs commands beside that, and returns on None."""

    def __init__(self):
        self.entered = []
        self.orders = {}

    async def agent(self, turn):
        self.entered.append(turn.id)
        self.orders[turn.id], orders = trio.open_memory_channel(100)
        async with trio.open_nursery() as nursery:
            while order := await orders.receive():
                if order[0] == "say":
                    await turn.say(order[1])
                else:
                    nursery.start_soon(turn.run, order[1])
            nursery.cancel_scope.cancel()


@dataclass
class Model:
    id: str
    log: list = field(default_factory=lambda: [("session.created", None)])
    keys: dict = field(default_factory=dict)  # to the prompt and its Turn
    turns: list = field(default_factory=list)
    turn: str | None = None
    asking: bool = False
    runs: int = 0
    crashes: int = 0
    floor: int = 0
    flooded: bool = False
    deleted: bool = False

    @property
    def text(self):
        return "".join(detail for type, detail in self.log if type == DELTA)

    def end_turn(self, type, detail=None):
        self.log += [("action.updated", "cancelled")] * self.asking + [(type, detail)]
        self.turn, self.asking = None, False


def modelled(events):
    """Tool calls and queues have tests of their own."""
    details = {DELTA: "text", "action.updated": "state", "turn.failed": "code"}
    return [
        (event["type"], event["data"].get(details.get(event["type"])))
        for event in events
        if not event["type"].startswith(("item.tool", "queue."))
    ]


class Play:
    """One Session. Each step changes the server and the model alike, or checks that it is refused."""

    def __init__(self, server, stage, reader, folder, monkeypatch):
        self.server, self.api, self.stage, self.reader = server, server.api, stage, reader
        self.folder, self.monkeypatch = folder, monkeypatch

    async def begin(self, stack):
        self.model = Model(await self.api.create("stage", workspace="app"))
        self.path, self.count = f"{SESSIONS}/{self.model.id}", self.folder / uuid.uuid4().hex
        self.count.touch()
        self.stream = await stack.enter_async_context(self.api.follow(self.model.id))
        await stack.enter_async_context(
            await send_raw(self.server, request_line(self.model.id))
        )  # stalled: 7
        await self.catch_up()
        return self

    async def catch_up(self):
        """1, 2, 3: the live stream shows exactly what the model expects."""
        while len(modelled(self.stream.events)) < len(self.model.log):
            assert await self.stream.next_frame(), "the stream ended"
        assert modelled(self.stream.events) == self.model.log
        assert sequences(self.stream.events) == list(range(1, len(self.stream.events) + 1))

    async def order(self, order):
        await (await eventually(lambda: self.stage.orders.get(self.model.turn))).send(order)

    async def submit(self, number):
        model, key, prompt = self.model, f"{self.model.id}-{number % 8}", f"prompt {number // 8}"
        response = await self.api.submit(model.id, prompt, key)
        if key in model.keys and model.keys[key][0] == prompt:  # 4
            assert (ok(response)["turn_id"], ok(response)["replayed"]) == (model.keys[key][1], True)
        elif key in model.keys:
            assert refusal(response) == (409, "idempotency_conflict")
        elif model.deleted or model.turn:
            assert refusal(response) == (MISSING if model.deleted else (409, "turn_active"))
        else:
            model.keys[key] = prompt, self.started(response)

    def started(self, response):
        self.model.turn = ok(response)["turn_id"]
        self.model.turns.append(self.model.turn)
        self.model.log += [("turn.accepted", None), ("turn.started", None)]
        return self.model.turn

    async def in_a_turn(self):
        if not self.model.turn and not self.model.deleted:
            self.started(await self.api.submit(self.model.id, "go"))
        return self.model.turn

    async def say(self, number):
        if await self.in_a_turn():
            await self.catch_up()
            with ledger(self.monkeypatch) as statements:
                await self.order(("say", text := f"é{number} "))
                self.model.log.append((DELTA, text))
                await self.catch_up()
            assert sum(len(str(rows)) for sql, rows in statements if "INTO events" in sql) < 3000  # 6

    async def flood(self, _):
        """More than the stalled client's socket and the feed's tail hold."""
        if not self.model.flooded and await self.in_a_turn():
            self.model.flooded = True
            for _ in range(80):
                await self.order(("say", PIECE))
                self.model.log.append((DELTA, PIECE))
            await self.catch_up()
            with self.server.core.registry.feed(self.model.id) as feed:
                assert feed.tail_size <= TAIL_SIZE  # 7

    async def finish(self, _):
        if self.model.turn:
            await self.order(None)
            self.model.end_turn("turn.completed")

    async def cancel(self, number):
        if (model := self.model).turns and not model.deleted:
            ok(await self.api.cancel(model.id, turn := model.turns[-1 if number % 4 else 0]))
            if turn == model.turn:
                model.log.append(("turn.cancel.requested", None))
                model.end_turn("turn.cancelled")

    async def ask(self, _):
        if not self.model.asking and await self.in_a_turn():
            await self.order(("run", f"echo >> {self.count}; exec sleep 600"))
            self.model.asking = True
            self.model.log.append(("action.updated", "requested"))

    async def answer(self, number):
        await self.ask(number)
        if (model := self.model).asking:
            action, allow = await self.api.pending_action(model.id), number % 2 == 0
            ok(await self.api.answer(action, "allow" if allow else "deny"))
            assert refusal(await self.api.answer(action, "deny" if allow else "allow"))[0] == 409
            model.log.append(("action.updated", "decided"))
            model.asking, model.runs = False, model.runs + allow
            await eventually(lambda: self.count.stat().st_size >= model.runs)

    async def crash(self, _):
        if self.model.crashes < MAX_CRASHES and await self.in_a_turn():
            await self.catch_up()
            await eventually(lambda: self.model.turn in self.stage.orders)
            log = self.server.core.registry._slots[self.model.id].state.log
            log.emit_delta(self.model.turn, "output_text", "never on disk, so never shown")  # 1
            log._break(RuntimeError("crashed on purpose"))
            self.model.crashes += 1
            self.model.end_turn("turn.failed", "turn_interrupted")

    async def page(self, number):
        """2: the pages of a transcript, and the stream after their watermark, add up to the whole."""
        response, limit = await self.api.get(f"{self.path}/transcript", params={"limit": 100}), 1 + number % 3
        if self.model.deleted:
            assert refusal(response) == MISSING
        elif response.status_code != 503:  # a rebuild has yet to reach the floor
            whole = ok(response)
            said = [
                p["text"] for item in whole["items"] for p in item["content"] if p["type"] == "output_text"
            ]
            rest = [event for event in self.stream.events if event["sequence"] > whole["covered_sequence"]]
            assert "".join(said) + text_of(rest) == self.model.text
            paged = await self.api.pages(f"{self.model.id}/export", limit=limit)
            assert len({item["id"] for item in paged}) == len(paged)
            assert [i["turn_id"] for i in paged if i.get("role") == "user"] == self.model.turns

    async def reconnect(self, number):
        """2: exactly the rest, or a named error."""
        after = number * len(self.stream.events) // 16
        if self.model.deleted:
            assert refusal(await self.api.get(f"{self.path}/events?stream=true")) == MISSING
            return
        async with self.api.follow(self.model.id, headers={"Last-Event-ID": str(after)}) as again:
            if after < self.model.floor:
                await again.until_closed()
                assert json.loads(again.frames[-1]["data"])["replay_floor_sequence"] == self.model.floor
                assert again.events == []
                return
            while after + len(again.events) < len(self.stream.events):
                assert await again.next_frame()
            assert again.events == self.stream.events[after:]

    async def rebuild(self, number):
        if not self.model.deleted:
            await rebuild(self.api, self.model.id)
            await self.page(number)

    async def note_floor(self):
        head, model = await self.server.database.read(heads.get, self.model.id), self.model
        assert head.replay_floor >= model.floor
        if model.turn:
            assert all(e.get("turn_id") != model.turn for e in self.stream.events[: head.replay_floor])
        model.floor = head.replay_floor

    async def revoke(self, number):
        """5: the stream ends without showing what is said afterwards."""
        if not self.model.deleted:
            ok(await self.api.put(GRANTS, json={"actor": "reader", "role": "reader"}))
            async with self.reader.follow(self.model.id, len(self.stream.events)) as stream:
                await stream.next_frame()
                ok(await self.api.delete(GRANTS, params={"actor": "reader"}))
                await stream.until_closed()
                await self.say(number)
                assert text_of(stream.events) == ""
        assert refusal(await self.reader.get(f"{self.path}/events")) == MISSING

    async def delete(self, _):
        response, model = await transition(self.api, self.model.id, "delete"), self.model
        if model.deleted or model.turn:
            assert refusal(response) == (MISSING if model.deleted else (409, "turn_active"))
        else:
            ok(response)
            model.log += [("session.delete.requested", None), ("session.deleted", None)]
            model.deleted = True

    async def end(self):
        model = self.model
        await self.finish(0)
        await self.catch_up()
        if not model.deleted:
            await settled(self.api, model.id)
            stored = await self.api.pages(f"{model.id}/events", limit=1000, below_floor=True)
            assert (
                stored[: len(self.stream.events)] == self.stream.events and modelled(stored) == model.log
            )  # 1
            await self.page(0)
        assert all(self.stage.entered.count(turn) <= 1 for turn in model.turns)  # 4
        assert self.count.stat().st_size == model.runs  # 4


# So that even a short run takes every step in a state where it matters.
TOUR = (
    "submit submit say ask cancel floor reconnect answer flood page crash rebuild revoke ask crash "
    "say floor delete finish reconnect delete submit page"
)
COMMON = ["submit", "say", "finish", "cancel", "answer", "page", "reconnect", "floor"]
STEP = st.tuples(
    st.sampled_from(
        [*COMMON, *COMMON, "submit", "ask", "crash", "crash", "rebuild", "revoke", "delete", "flood"]
    ),
    st.sampled_from([0, 0, 1]),
    st.integers(0, 15),
)


@pytest.mark.parametrize(
    "histories", [4, pytest.param(80, marks=[pytest.mark.soak, pytest.mark.timeout(900)])]
)
@pytest.mark.slow_on_postgres
async def test_the_server_does_what_the_model_does(serve, tmp_path, monkeypatch, faults, histories):
    async def check(steps):
        async with AsyncExitStack() as stack:
            plays = [await Play(server, stage, reader, tmp_path, monkeypatch).begin(stack) for _ in range(2)]
            for name, which, number in steps:
                with trio.fail_after(PATIENCE):
                    if name == "floor":
                        for play in plays:
                            await play.page(number)  # which hurries the projection
                        await raise_floors(server)
                    else:
                        await getattr(plays[which], name)(number)
                    for play in plays:
                        await play.catch_up()
                        await play.note_floor()
            with trio.fail_after(PATIENCE):
                for play in plays:
                    await play.end()

    # Shrinking would replay a history hundreds of times, and one that hangs takes long each time.
    @settings(
        max_examples=histories,
        phases=[Phase.explicit, Phase.generate],
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=HealthCheck,
    )
    @given(st.lists(STEP, min_size=30, max_size=30))
    @example([(name, 0, 2) for name in TOUR.split()])
    def holds(steps):
        trio.from_thread.run(check, steps)

    stage = Stage()
    async with serve(agents={"stage": {"python": stage.agent, "sandbox": False}}) as server:
        reader = await server.actor("reader")
        await trio.to_thread.run_sync(holds)
    faults[:] = [record for record in faults if "crashed on purpose" not in record.getMessage()]
