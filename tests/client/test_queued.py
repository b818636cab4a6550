"""Replies to input that has to wait."""

import pytest

from greenroom import TurnFailed
from greenroom_storage.queries import heads
from tests.support.agents import script


async def test_a_queued_reply_waits_its_turn_and_says_why_it_will_not_come(client):
    first = await client.ask(script(["approve", "x"]), agent="scripted", approve=True)
    session = first.session_id
    second, withdrawn, failing, stranded = [
        await client.ask(script(step), session_id=session, queue=True)
        for step in (["say", "second"], ["say", "never"], "raise", ["say", "last"])
    ]
    await client.withdraw(session, withdrawn.turn_id)
    assert (await first.text(), await second.text()) == ("[True]", "second")
    for reply, code in (withdrawn, "input_withdrawn"), (failing, "agent_error"), (stranded, "queue_paused"):
        with pytest.raises(TurnFailed) as failure:
            await reply.text()
        assert failure.value.code == code
    assert [entry.turn_id for entry in (await client.queue(session)).data] == [stranded.turn_id]
    await client.resume_queue(session)
    assert await stranded.text() == "last"


async def test_a_queued_reply_outlasts_a_replay_floor_that_passes_the_turns_before_it(server, client):
    first = await client.ask(script(["approve", "x"]), agent="scripted", approve=True)
    second = await client.ask(script(["approve", "y"]), session_id=first.session_id, queue=True, approve=True)
    await first.text()
    await server.api.pending_action(first.session_id)
    await server.api.items(first.session_id)
    await server.database.write(heads.raise_floors, "", 10)
    assert (await client.session(first.session_id)).replay_floor_sequence > second._start
    assert await second.text() == "[True]"
