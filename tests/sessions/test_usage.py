"""Tokens and time, for each Turn and each Session."""

from tests.contract.support import one_database
from tests.support.agents import script
from tests.support.api import SESSIONS, ok
from tests.support.ledger import ledger

NAMES = "input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens"


async def spender(turn):
    for _ in turn.text:
        await turn.add_usage(100, 20, cached_tokens=50, reasoning_tokens=5)
    await turn.run("sleep 0.01")


AGENTS = {"spender": {"python": spender, "approval": "yolo", "sandbox": False}}


def tokens(owner):
    return [owner["usage"][name] for name in NAMES]


async def test_a_session_adds_up_its_turns_and_a_fork_starts_from_nothing(serve):
    async with serve(agents=AGENTS) as server:
        session = await server.api.create("spender")
        await server.api.turn(session, "a")
        ending = (await server.api.turn(session, "bb"))[-1]
    async with serve(agents=AGENTS) as server:
        api = server.api
        turns, (listed,) = await api.pages(f"{session}/turns"), await api.pages(SESSIONS)
        assert [tokens(owner) for owner in (*turns, listed)] == [
            [200, 40, 100, 10],
            [100, 20, 50, 5],
            [300, 60, 150, 15],
        ]
        durations = [turn["usage"]["duration_ms"] for turn in turns]
        assert min(durations) >= 10 and listed["usage"]["duration_ms"] == sum(durations)
        shown = ok(await api.shell("sessions/get", sessionId=session))
        assert (
            shown["usage"]["inputTokens"] == 300 and shown["activeTurn"]["usage"] == ending["data"]["usage"]
        )

        fork = ok(await api.fork(session))
        assert not any(fork["usage"].values()) and fork["latest_turn"]["usage"] == turns[0]["usage"]


@one_database
async def test_a_figure_that_is_no_count_fails_only_its_turn(api):
    session = await api.create("scripted")
    for bad in -1, 1.5, "1", 10**30:
        events = await api.turn(session, script(["add_usage", 1, 2], ["add_usage", bad, 0]))
        assert (events[-1]["data"]["code"], events[-1]["data"]["usage"]["outputTokens"]) == ("agent_error", 2)
    assert tokens(await api.read(session)) == [4, 8, 0, 0]


@one_database
async def test_a_list_with_usage_is_one_statement(api, monkeypatch):
    for _ in range(3):
        await api.turn(session := await api.create("scripted"), script(["add_usage", 1, 2]))
        await api.items(session)
    with ledger(monkeypatch) as statements:
        assert [tokens(session) for session in await api.pages(SESSIONS)] == [[1, 2, 0, 0]] * 3
    assert len([statement for statement in statements if "input_tokens" in str(statement)]) == 1
