"""A Session with one of everything, and a well-formed request about it for any route."""

import uuid

import msgspec

from tests.support.agents import script, scripted
from tests.support.api import blocks, ok
from tests.support.worker import INTERNAL

from .support import idle

SETTINGS = {"agents": {"tools": {"python": scripted, "sandbox": False}}, "internal": INTERNAL}

# Optional, but the request would not reach its access rule without them.
_WANTED = {"input", "workspace", "revision"}


async def stage(api, workspace="app"):
    """Values by field name. A Turn is left running, so that no lifecycle command can spoil the rest."""
    session = await api.create("tools", workspace=workspace)
    admission = ok(await api.submit(session, script(["run", "echo output"])))
    action = await api.pending_action(session)
    ok(await api.answer(action, "allow"))
    await idle(api, session)
    (result,) = [
        item["attributes"]["result"] for item in await api.items(session) if item["type"] == "tool_call"
    ]
    ok(await api.submit(session, script("hang")))
    await api.items(session)  # hurries the projection, so that nothing is written later
    artifact = result["artifacts"][0]
    return {
        "session_id": session,
        "turn_id": admission["turn_id"],
        "operation_id": admission["operation_id"],
        "action_id": action["id"],
        "item_id": result["item_id"],
        "artifact_id": artifact["id"],
        "revision": artifact["revision"],
        "query": "output",
        "after_sequence": 0,
        "turn_ids": [admission["turn_id"]],
        "workspace_id": "app",
        "key_id": "key_unknown",
        "agent_id": "echo",
        "type": "agent.session.input.message",
        "input": blocks("hi"),
        "title": "new",
        "option_id": "allow",
        "tenant": "team",
        "actor": "newcomer",
        "role": "reader",
        **{name: action[name] for name in ("kind", "input_revision", "policy_revision")},
    }


def fill(struct, values):
    filled = {}
    for field in msgspec.structs.fields(struct):
        if field.name in values and (field.required or field.name in {*_WANTED, "cursor", "limit"}):
            filled[field.encode_name] = values[field.name]
        elif field.required or field.name in _WANTED:
            nested = getattr(field.type, "__args__", [field.type])[0]
            assert issubclass(nested, msgspec.Struct), f"`stage` needs a value for {field.name}"
            filled[field.encode_name] = fill(nested, values)
    return filled


def takes(route, name, *, required=False):
    structs = [kind for kind in (route.parameters, route.body) if kind not in (None, bytes)]
    fields = [field for struct in structs for field in msgspec.structs.fields(struct)]
    return any(field.name == name and field.required >= required for field in fields)


async def send(api, route, values):
    """The response; a stream is closed once its headers have come."""
    values = values | {"idempotency_key": str(uuid.uuid4())}
    params = fill(route.parameters, values)
    path = route.path.format(**{shown: params.pop(name) for name, shown in route.path_names.items()})
    body = route.body and fill(route.body, values)
    headers = {"Idempotency-Key": values["idempotency_key"]}
    async with api.stream(route.method, path, params=params, json=body, headers=headers) as response:
        if response.headers["Content-Type"] != "text/event-stream":
            await response.aread()
    return response
