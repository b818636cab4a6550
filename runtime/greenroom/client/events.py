"""Following Sessions, over SSE or the WebSocket: each event once and in order, or else a named error."""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, closing

import msgspec
from msgspec.structs import replace

from greenroom_http.wire import socket
from greenroom_http.wire.public import RESYNC, Event, Transcript
from greenroom_http.wire.store import STORE_HEADER
from greenroom_http.wire.webshell import ShellEvent, ShellResync
from greenroom_storage.errors import Corrupt

from . import paths
from .errors import ApiError, connection_lost
from .items import DELTAS, read_transcript
from .transport import Transport, resolve

OnResync = Callable[[str, Transcript], Awaitable[object] | object]

_DATA = re.compile(rb"\ndata:(.*)")
_RESYNC = f"event:{RESYNC}\n".encode()
_decode_events = msgspec.json.Decoder(Event).decode_lines
_decode_message = msgspec.json.Decoder(socket.ServerMessage).decode


class Follower:
    """Both of its sources end when every Session is deleted."""

    def __init__(
        self,
        transport: Transport,
        cursors: Mapping[str, int],
        on_resync: OnResync | None,
        store_id: str | None = None,
        *,
        runs: bool = False,
    ) -> None:
        """Runs are what comes over the wire. Without `runs`, they are taken apart here."""
        self._runs = runs
        self._transport = transport
        self._cursors = dict(cursors)
        # Where each cursor counts.
        self._stores: dict[str, str | None] = dict.fromkeys(cursors, store_id or transport.store_id)
        self._on_resync = on_resync

    async def over_sse(self) -> AsyncGenerator[list[Event]]:
        transport = self._transport
        while self._cursors:
            [(session_id, after)] = self._cursors.items()
            path, accept = paths.sessions(session_id, "events"), {"Accept": "text/event-stream"}
            cursor = {"after": after, "store_id": self._stores[session_id], "runs": "true"}
            try:
                async with (
                    transport.open("GET", path, cursor, accept) as response,
                    aclosing(transport.chunks(response)) as chunks,
                ):
                    self._adopt(response.headers.get(STORE_HEADER))
                    rest, expired = b"", False
                    async for chunk in chunks:
                        frames, _, rest = (rest + chunk).rpartition(b"\n\n")
                        # JSON escapes line ends, so no event's text can pass for this.
                        frames, marker, _ = frames.partition(_RESYNC)
                        expired = expired or bool(marker)
                        yield self._advance(session_id, _decode_events(b"\n".join(_DATA.findall(frames))))
                        if not self._cursors:
                            return
            except ApiError as error:
                if not (expired := self._resyncs_on(error.code)):
                    raise
            if not expired:
                raise connection_lost(response.url.netloc.decode())
            await self._resync(session_id)

    async def over_websocket(self) -> AsyncGenerator[list[Event]]:
        from .websocket import Socket  # only this needs trio-websocket

        with closing(Socket(self._transport)) as connection:

            def subscribe(*session_ids: str) -> None:
                connection.send(
                    socket.Subscribe(id, id, self._cursors[id], self._stores[id], runs=True)
                    for id in session_ids
                )

            subscribe(*self._cursors)
            while self._cursors:
                events = []
                match _decode_message(await connection.receive()):
                    case socket.Events(session_id, shell_events):
                        events = self._advance(session_id, [_public(event) for event in shell_events])
                    case socket.Ready(store_id=store_id):
                        self._adopt(store_id)
                    case socket.Refusal(str(session_id), _, error) if self._resyncs_on(error.code):
                        await self._resync(session_id)
                        subscribe(session_id)
                    case ShellResync(session_id):
                        await self._resync(session_id)
                        subscribe(session_id)
                    case socket.Ended(session_id) if session_id in self._cursors:
                        raise connection_lost(connection.url)  # subscribing again names a lasting reason
                    case socket.Refusal(str(session_id), 404, error):
                        self._cursors.pop(session_id, None)  # so that the next read goes on with the others
                        refusal = ApiError.from_error(404, error)
                        refusal.details["session_id"] = session_id
                        raise refusal
                    case socket.Refusal(_, status, error):
                        raise ApiError.from_error(status, error)
                yield events

    def _adopt(self, store_id: str | None) -> None:
        """A cursor of unknown origin counts in the first store that it meets, and 0 counts in any."""
        for session_id, after in self._cursors.items():
            if not (after and self._stores[session_id]):
                self._stores[session_id] = store_id

    def _resyncs_on(self, code: str) -> bool:
        return code == "invalid_event_cursor" and self._on_resync is not None

    def _advance(self, session_id: str, events: list[Event]) -> list[Event]:
        if not events:
            return events
        after = self._cursors[session_id]
        for event in events:
            if event.sequence != after + 1:
                raise Corrupt("stream_gap", f"Events after {after} came out of order. Check any proxy.")
            after = last_sequence(event)
        self._cursors[session_id] = after
        if events[-1].type == "session.deleted":
            del self._cursors[session_id]
        return events if self._runs else _take_apart(events)

    async def _resync(self, session_id: str) -> None:
        if self._on_resync is None:
            raise ApiError(
                409,
                "cursor_expired",
                f"The events after {self._cursors[session_id]} are no longer replayed, or the server was "
                "restored from a backup. "
                "Pass on_resync to go on from the transcript.",
                session_id=session_id,
            )
        transcript = await read_transcript(self._transport, session_id)
        store_id = self._transport.store_id
        await resolve(self._on_resync(session_id, transcript))
        self._cursors[session_id], self._stores[session_id] = transcript.covered_sequence, store_id


def last_sequence(event: Event) -> int:
    """Of an Event that may be a run."""
    return event.sequence + len(event.data["texts"]) - 1 if event.type in DELTAS else event.sequence


def _take_apart(runs: list[Event]) -> list[Event]:
    events = []
    for run in runs:
        if run.type not in DELTAS:
            events.append(run)
            continue
        shared, stem = run.data, run.event_id[:-12] + "%012x"
        events += [
            replace(run, sequence=sequence, event_id=stem % sequence, data={**shared, "text": text})
            for sequence, text in enumerate(shared.pop("texts"), run.sequence)
        ]
    return events


def _public(event: ShellEvent) -> Event:
    return Event(
        schema_version=event.schema_version,
        projection_version=event.projection_version,
        sequence=event.sequence,
        event_id=event.event_id,
        session_id=event.session_id,
        turn_id=event.turn_id,
        item_id=event.item_id,
        content_part_id=event.content_part_id,
        type=event.type,
        created_at=event.created_at // 1000,
        data=event.data,
        terminal=event.terminal,
    )
