"""Forking a Session of real Qwen Code and OpenCode."""

import pytest

from tests.acp.support import notices
from tests.support.api import ok, text_of
from tests.support.model import say

from . import test_real_agents as real
from .vendors import OpenCode

pytestmark = pytest.mark.real_agents
vendor, model, configure = real.vendor, real.model, real.configure


async def test_a_fork_knows_the_history_and_leaves_its_parent_alone(configure, vendor, model):
    model.replies += [[say("Noted.")], [say("Forked.")], [say("Unforked.")]]
    with configure() as server:
        async with server.api() as api:
            parent = await api.create("real", workspace="app")
            await api.turn(parent, "The word is marmalade.")
            fork = ok(await api.fork(parent))["id"]
            events = await api.turn(fork, "Change it to chutney.")
            await api.turn(parent, "Which word?")
    assert text_of(events) == "Forked."
    assert notices(events) == ([] if isinstance(vendor, OpenCode) else ["history_as_context"])
    assert "marmalade" in str(model.requests[1]) and "chutney" not in str(model.requests[2])
