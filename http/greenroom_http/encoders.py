"""Log entries as wire Events: in a JSON page, as SSE frames, or in a WebSocket message.

A client can ask for *runs*: consecutive deltas of a Part then share one Event, with `texts` for `text`.
"""

import functools
from collections.abc import Sequence
from typing import Any

import msgspec

from greenroom_actors.projection.fold import TURN_ENDINGS
from greenroom_actors.projection.ids import assistant_item_id, part_id
from greenroom_storage.records import events

from .wire import public, webshell

_encode = msgspec.json.Encoder().encode
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_TERMINAL = {*TURN_ENDINGS, "session.deleted"}
_SEQUENCE = 0xFFFFFFFFFFFF  # stands in for a delta's own in a template


class Spelling:
    """One surface's form of Events."""

    def __init__(
        self, type: type[public.Event] | type[webshell.ShellEvent], ms_per_unit: int, *, runs: bool = False
    ) -> None:
        self._type = type
        self._ms_per_unit = ms_per_unit
        self.runs = runs
        self.read_limit = 65_536 if runs else 2048  # events that make about a megabyte
        self._in_runs = self if runs else Spelling(type, ms_per_unit, runs=True)

    def asked(self, *, runs: bool) -> "Spelling":
        return self._in_runs if runs else self

    def event(self, session_id: str, event: events.Event, part: str | None = None) -> Any:
        return self._type(
            schema_version=1,
            projection_version=1,
            sequence=event.sequence,
            event_id=f"evt_{session_id.replace('-', '')[:20]}{event.sequence:012x}",
            session_id=session_id,
            turn_id=event.turn_id,
            item_id=event.data.get("itemId"),
            content_part_id=part,
            type=event.type,
            created_at=event.created_at // self._ms_per_unit,
            data=event.data,
            terminal=event.type in _TERMINAL,
        )

    def sse(self, session_id: str, entries: Sequence[events.Sendable]) -> bytes:
        return b"".join(self._render(session_id, entries, b"id:%%d\nevent:%b\ndata:", b"\n\n"))

    def array(self, session_id: str, entries: Sequence[events.Sendable]) -> bytes:
        return b"[%b]" % b",".join(self._render(session_id, entries, None, b""))

    def socket(self, session_id: str, entries: Sequence[events.Sendable]) -> bytes:
        message = b'{"type":"events","sessionId":"%b","events":%b}'
        return message % (session_id.encode(), self.array(session_id, entries))

    def _render(
        self, session_id: str, entries: Sequence[events.Sendable], head: bytes | None, tail: bytes
    ) -> list[bytes]:
        pieces = []
        for entry in entries:
            if isinstance(entry, events.Event):
                start = head % entry.type.encode() % entry.sequence if head else b""
                pieces.append(start + _encode(self.event(session_id, entry)) + tail)
                continue
            created_at = entry.created_at - entry.created_at % self._ms_per_unit
            type, template = _template(
                self, session_id, entry.turn_id, entry.part_type, entry.part_sequence, created_at
            )
            if self.runs:
                start = head % type % entry.last_sequence if head else b""
                pieces.append(
                    start + template % (entry.sequence, entry.sequence, _encode(entry.texts)) + tail
                )
                continue
            texts = _split(entry.texts) if isinstance(entry.texts, msgspec.Raw) else map(_encode, entry.texts)
            numbered = enumerate(texts, entry.sequence)
            if head:
                template = head % type + template + tail
                pieces += [template % (number, number, number, text) for number, text in numbered]
            else:
                pieces += [template % (number, number, text) for number, text in numbered]
        return pieces


@functools.lru_cache(maxsize=4096)
def _template(
    spelling: Spelling, session_id: str, turn_id: str, part_type: str, part_sequence: int, created_at: int
) -> tuple[bytes, bytes]:
    """A delta's type, and its JSON with slots for the sequence, its hex digits and the text."""
    data = {
        "itemId": assistant_item_id(turn_id),
        "contentPartId": f"part_{turn_id}_{part_type}",
        "texts" if spelling.runs else "text": "%b",
    }
    sample = events.Event(_SEQUENCE, created_at, f"item.{part_type}.delta", turn_id, data)
    encoded = _encode(spelling.event(session_id, sample, part_id(turn_id, part_type, part_sequence)))
    encoded = encoded.replace(b":%d," % _SEQUENCE, b":%d,", 1).replace(b'%x"' % _SEQUENCE, b'%012x"', 1)
    return sample.type.encode(), encoded.replace(b'"%b"', b"%b")


PUBLIC = Spelling(public.Event, 1000)
SHELL = Spelling(webshell.ShellEvent, 1)
