"""Consecutive deltas in one Event."""

from tests.support.agents import script
from tests.support.api import SESSIONS, Stream


async def test_runs_add_up_to_the_ordinary_stream_from_any_cursor(api):
    session = await api.create("scripted")
    steps = ["think", '%b "quoted"\n\n'], ["count", 12], ["tool", {"name": "look"}], ["count", 3000]
    await api.turn(session, script(*steps))
    events = await api.events(session)
    for after in [*range(22), 1500]:
        async with api.stream(
            "GET", f"{SESSIONS}/{session}/events?stream=true&runs=true&after={after}"
        ) as response:
            await (stream := Stream(response)).until()
        rest = events[after:]
        for frame, run in zip([f for f in stream.frames if "id" in f], stream.events, strict=True):
            texts = run["data"].pop("texts", None)
            own, rest = rest[: len(texts or [1])], rest[len(texts or [1]) :]
            assert int(frame["id"]) == own[-1]["sequence"]
            assert own[0] == run | {"data": run["data"] | ({"text": texts[0]} if texts else {})}
            assert not texts or texts == [event["data"]["text"] for event in own]
        assert not rest and len(stream.events) < 200
