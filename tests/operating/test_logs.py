"""The log names requests and Sessions, and quotes neither prompts nor secrets."""

import json
import logging
import sys
from pathlib import Path

import pytest

from greenroom_actors.diagnostics import WITHHELD, private_traceback
from tests.support.agents import script
from tests.support.api import SESSIONS, ok
from tests.support.socket import open_socket

from .support import Process

PROMPT = "my-private-prompt"
PROVIDER_KEY = "the-providers-own-secret"
SIGNING_KEY = "the-signing-key-of-32-characters"


async def careless(turn):
    """Logs what a library might."""
    logging.getLogger("library").warning(f"{PROVIDER_KEY} {SIGNING_KEY} {turn.text} pg://me:hunter2@db/x")


@pytest.mark.parametrize("format", ["json", "text"])
async def test_lines_carry_ids_and_no_prompt_or_secret(tmp_path, format):
    crashing = [sys.executable, str(Path(__file__).with_name("parrot_agent.py")), "crash"]
    config = f"""
        log = {{ format = "{format}", requests = true }}
        auth.signing_key = "{SIGNING_KEY}"
        agents.careless.python = "tests.operating.test_logs:careless"
        agents.crashing = {{ acp = {json.dumps(crashing)}, sandbox = false }}
    """
    with Process(tmp_path, config=config, env={"PROVIDER_API_KEY": PROVIDER_KEY}) as server:
        async with server.api() as api:
            session = await api.create("scripted", title=PROMPT)
            turn = (await api.turn(session, script(["say", PROMPT], ["raise", PROMPT])))[0]["turn_id"]
            ticket = ok(await api.post(f"{SESSIONS}/{session}/tickets", json={}))
            ok(await api.get(ticket["url"], headers={"X-Request-Id": "over-http"}))
            ok(await api.get(SESSIONS, params={"title_query": PROMPT}))
            async with open_socket(api.url, api.key) as socket:
                await socket.call("sessions/get", sessionId=session, requestId="over-the-socket")
            await api.turn(await api.create("careless"), f"{ticket['secret']} {api.key}")
            assert (await api.turn(await api.create("crashing"), PROMPT))[-1]["type"] == "turn.failed"
        assert server.stop() == 0
    log = server.log.read_text()
    for secret in PROMPT, PROVIDER_KEY, SIGNING_KEY, server.key, ticket["secret"], "hunter2":
        assert secret not in log
    assert "pg://<redacted>@db/x" in log and "agent exited" in log
    if format == "text":
        assert any("request_id='over-http'" in line and session in line for line in log.splitlines())
        return
    lines = [json.loads(line) for line in log.splitlines()]
    requests = {line["request_id"]: line for line in lines if line["event"] == "request"}
    for line in requests["over-http"], requests["over-the-socket"]:
        assert (line["session"], line["actor"], line["status"]) == (session, "admin", 200)
    assert requests["over-http"]["route"] == f"GET {SESSIONS}/{{sessionId}}/events"
    (raised,) = [line for line in lines if line["event"] == "agent raised"]
    assert (raised["level"], raised["session"], raised["turn"]) == ("error", session, turn)
    assert "in scripted" in raised["exception"] and f"ValueError: {WITHHELD}" in raised["exception"]


def test_an_agents_traceback_keeps_causes_and_shows_their_text_only_for_debugging(caplog):
    try:
        try:
            raise ExceptionGroup(PROMPT, [KeyError(PROMPT)])
        except Exception:
            PROMPT.nothing()
    except AttributeError as raised:
        error = raised
    shown = private_traceback(error)
    assert PROMPT not in shown and "no attribute 'nothing'" in shown and "KeyError" in shown
    caplog.set_level(logging.DEBUG, "greenroom")
    assert PROMPT in private_traceback(error)
