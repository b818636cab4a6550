import json
import sys
from pathlib import Path

from tests.support.agents import script
from tests.support.api import SESSIONS, ok, text_of

FOLDER = Path(__file__).parent
PYTHON = Path(sys.executable).resolve()
MOUNTS = [str(FOLDER), sys.base_prefix]


def acp(*traits, **settings):
    return {"acp": [str(PYTHON), "-S", str(FOLDER / "agent.py"), *traits], **settings}


def of_type(events, type):
    return [event["data"] for event in events if event["type"] == type]


def notices(events):
    return [notice["code"] for notice in of_type(events, "agent.notice")]


def failure(events):
    assert events[-1]["type"] == "turn.failed"
    return events[-1]["data"]


async def status(api, session):
    """What the agent knows about itself."""
    return json.loads(text_of(await api.turn(session, script("status"))))


async def tool_calls(api, session):
    return [item["attributes"] for item in await api.items(session) if item["type"] == "tool_call"]


async def answered_turn(api, session, text, *options):
    """Run a Turn, answering its Actions in order. Returns its events and each Action with its whole input."""
    actions = []
    async with api.follow(session, (await api.read(session))["last_event_id"]) as stream:
        ok(await api.submit(session, text))
        for option in options:
            event = await stream.until("action.updated", "turn.completed", "turn.failed")
            assert event["type"] == "action.updated", event
            action = await api.pending_action(session)
            actions.append(action | {"whole": await api.read(f"{session}/actions/{action['id']}/input")})
            ok(await api.answer(action, option))
            await stream.until("action.updated")
        await stream.until()
    return stream.events, actions


async def kept_outputs(api, session):
    """(result, content) for each tool call that has an artifact."""
    kept = []
    for result in [call["result"] for call in await tool_calls(api, session) if "result" in call]:
        artifact = next(artifact for artifact in result["artifacts"] if artifact["stream_role"] == "stdout")
        path = f"{SESSIONS}/{session}/artifacts/{artifact['id']}/content"
        kept.append((result, (await api.get(path, params={"revision": artifact["revision"]})).content))
    return kept
