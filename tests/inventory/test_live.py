"""The inventory beside a serving node."""

import pytest

from greenroom_storage.queries import audit
from tests.support.agents import script
from tests.support.inventory import assert_clean, blockers

from .load import AGENTS, SOAK, busy
from .scene import SETTINGS, projected


@pytest.mark.parametrize("turns", [6, pytest.param(150, marks=SOAK)])
@pytest.mark.slow_on_postgres
async def test_sessions_that_change_meanwhile_are_not_taken_for_damaged(serve, monkeypatch, turns):
    monkeypatch.setattr(audit, "MAX_ROWS", 7)  # so that much happens between two slices of one Session
    async with serve(agents=AGENTS, **SETTINGS) as server:
        async with busy(server.api, 3) as load:
            while load.turns < turns:
                await assert_clean(server.api)
        await assert_clean(server.api)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_message_too_large_for_a_page_is_compared_in_pieces(serve):
    async def verbose(turn):
        for number in range(36):
            await turn.say(str(number % 10) * 2**18)

    async with serve(agents={"verbose": verbose}) as server:
        session = await server.api.create("verbose")
        await server.api.turn(session, script())
        await projected(server)
        await assert_clean(server.api)
        await server.database.write(lambda tx: tx.fetch("UPDATE chunks SET text = replace(text, '7', '8')"))
        assert [(b["table"], b["code"]) for b in await blockers(server.api)] == [
            ("items", "message_mismatch")
        ]
