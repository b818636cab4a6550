"""Holds what the clients saw of a Session against its log as it stands at the end."""

import json
import re
from collections import Counter

from tests.support.api import ENDINGS

DELTA = "item.output_text.delta"


def check_session(seen, events, items, ran, resumable):
    """`ran` counts the marks that commands left. Returns how the Turns ended."""
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
    for stream in seen.streams:
        assert stream == events[: len(stream)]

    accepted = [event for event in events if event["type"] == "turn.accepted"]
    assert [(e["data"]["input"][0]["text"], {e["turn_id"]}) for e in accepted] == [*seen.turns.items()]
    endings = Counter()
    for prompt, (turn,) in seen.turns.items():
        own = [event for event in events if event.get("turn_id") == turn]
        (ending,) = [event for event in own if event["type"] in ENDINGS]
        # Only the result of a command that was cut off may follow.
        assert {e["type"] for e in own[own.index(ending) + 1 :]} <= {"item.tool_result.updated"}
        outcome = ending["data"].get("code", ending["type"])
        # An outage that meets a command fails the Turn, unless its agent can resume.
        excused = ["storage_unavailable"] * ('"run"' in prompt and not resumable)
        assert outcome in ("turn.completed", "turn.cancelled", "turn_interrupted", *excused), ending
        endings[outcome] += 1
        endings["resumed"] += any(event["data"].get("code") == "turn_resumed" for event in own)
        said = _kept_text(own)
        assert said == _shown_text(items, turn)
        _check_script(json.loads(prompt), said, outcome == "turn.completed", ran)

    states = {e["data"]["actionId"]: e["data"]["state"] for e in events if e["type"] == "action.updated"}
    assert "requested" not in states.values()
    assert {states[action] for action in seen.answers} <= {"decided"}
    for page, rest in seen.joins:
        _check_join(page, rest, events)
    endings["joined mid-message"] += sum(
        any(item["status"] == "in_progress" for item in page["items"]) for page, _ in seen.joins
    )
    return endings


def _check_join(page, rest, events):
    """A page holds exactly the log up to its watermark, and the stream from there is exactly the rest."""
    before, after = events[: page["covered_sequence"]], events[page["covered_sequence"] :]
    assert rest == after[: len(rest)]
    turns = [event["turn_id"] for event in before if event["type"] == "turn.accepted"]
    whole = [item["turn_id"] for item in page["items"] if item.get("role") == "user"]
    assert whole == (turns[-max(len(whole), 1) :] if page["has_more"] else turns)
    for turn in whole:
        assert _shown_text(page["items"], turn) == _kept_text([e for e in before if e.get("turn_id") == turn])


def _kept_text(events):
    deltas = {event["sequence"]: event["data"]["text"] for event in events if event["type"] == DELTA}
    for event in events:
        if event["type"] == "stream.reconciled":
            for sequence in range(event["data"]["fromSequence"], event["data"]["throughSequence"] + 1):
                deltas.pop(sequence, None)
    return "".join(deltas.values())


def _shown_text(items, turn):
    messages = [i for i in items if (i["turn_id"], i["type"], i["role"]) == (turn, "message", "assistant")]
    return "".join(part["text"] for item in messages for part in item["content"])


def _check_script(steps, said, completed, ran):
    mark, exit_codes = steps[0][1].rstrip(";"), re.findall(r"\[(\w+)\]", said)
    whole = ""
    for name, argument, *_ in steps:
        if name == "count":
            whole += "".join(f"{number}," for number in range(argument))
        else:
            whole += argument if name == "say" else f"[{exit_codes[0] if exit_codes else ''}]"
    assert said == whole if completed else whole.startswith(said)
    assert ran[mark] == 1 if exit_codes == ["0"] else ran[mark] <= 1
