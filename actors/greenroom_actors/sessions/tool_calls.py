"""A tool call as agents describe it, and its bounded form in the stream."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from greenroom_storage.values import clean_json, clean_text, clip_text

from .diffs import unified

INPUT_LIMIT = 4 * 2**10
OUTPUT_LIMIT = 8 * 2**10
DIFFS_LIMIT = 16 * 2**10
MAX_DIFFS = 20
LABEL_LIMIT = 512

ToolStatus = Literal["pending", "in_progress", "completed", "failed", "cancelled"]


class Diff(msgspec.Struct, frozen=True):
    """A change to one file, as a unified diff."""

    path: str
    patch: str

    @classmethod
    def between(cls, path: str, old: str, new: str) -> "Diff":
        """Slow for large files: call it in a thread."""
        return cls(path, unified(path, old, new))


class ToolCall(msgspec.Struct, frozen=True):
    """In an update, a field left as None keeps its earlier value."""

    id: str
    name: str | None = None
    title: str | None = None
    kind: str | None = None  # ACP's: read, edit, delete, move, search, execute, think, fetch, other
    status: ToolStatus | None = None
    input: Any = None
    output: str | None = None  # all of it so far; the stream carries its end
    diffs: Sequence[Diff] | None = None
    exit_code: int | None = None
    output_bytes: int | None = None  # how much the tool has printed in all
    child_session_id: str | None = None


def label(text: str) -> str:
    return clip_text(clean_text(text[:LABEL_LIMIT]), LABEL_LIMIT)


def to_json(value: Any) -> Any:
    """A clean copy made of JSON's own types. Later changes to `value` do not reach it."""
    return clean_json(msgspec.to_builtins(value, enc_hook=str))


def event_data(call: ToolCall) -> dict[str, Any]:
    """The fields that `call` sets, cut to their limits."""
    labels = {"name": call.name, "title": call.title, "toolKind": call.kind, "status": call.status}
    labels["childSessionId"] = call.child_session_id
    data: dict[str, Any] = {key: label(value) for key, value in labels.items() if value is not None}
    numbers = {"exitCode": call.exit_code, "outputBytes": call.output_bytes}
    data |= {key: int(value) for key, value in numbers.items() if value is not None}

    def clip(text: str, limit: int) -> str:
        clipped = clip_text(text, limit)
        if len(clipped) < len(text):
            data["truncated"] = True
        return clipped

    if call.input is not None:
        value = to_json(call.input)
        encoded = msgspec.json.encode(value)
        data["input"] = value if len(encoded) <= INPUT_LIMIT else clip(encoded.decode(), INPUT_LIMIT)
    if call.output is not None:
        data["output"] = clip(clean_text(call.output[-2 * OUTPUT_LIMIT :])[::-1], OUTPUT_LIMIT)[::-1]
    if call.diffs:
        shown = call.diffs[:MAX_DIFFS]
        if len(shown) < len(call.diffs):
            data["truncated"] = True
        data["diffs"] = [
            {"path": label(diff.path), "patch": clip(clean_text(diff.patch), DIFFS_LIMIT // len(shown))}
            for diff in shown
        ]
    return data
