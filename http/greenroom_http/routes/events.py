"""Input, its queue and cancel going in; the event log coming out, as pages and as streams."""

import re
from typing import Annotated, Any

import msgspec
from quart import Response

from greenroom_storage.errors import Invalid

from .. import sse, views
from ..call import Call
from ..encoders import PUBLIC, SHELL, Spelling
from ..routing import Router
from ..wire import public, webshell
from ..wire.common import EventCursor, Id, described
from .sessions import admit

api = Router("public", "/v1/agents/sessions/{sessionId}")
shell = Router("webshell", webshell.PREFIX)
ROUTERS = [api, shell]


async def _submit(
    call: Call, session_id: str, key: str, body: public.PostEvent | webshell.ShellSubmit
) -> views.Fields:
    texts = [block.text for block in body.input]
    command = call.core.admission.submit(call.principal, session_id, key, texts, queue=body.queue)
    return views.admission_fields(*await admit(call, command))


async def _cancel(call: Call, session_id: str, key: str, turn_id: str | None) -> views.Fields:
    if not turn_id:
        raise Invalid("turn_id_required", "Say which Turn to cancel.")
    command = call.core.admission.cancel(call.principal, session_id, key, turn_id)
    return views.admission_fields(*await admit(call, command))


@api("POST", "/events", "operator", status=202)
async def post_event(
    call: Call, session_id: str, idempotency_key: str, body: public.PostEvent
) -> public.Admission:
    """Start a Turn with `input`, or cancel the Turn `turn_id`. Either is on disk before the answer.

    With `queue`, input that comes during a Turn waits for it instead of being refused.
    """
    if body.type == public.SUBMIT:
        return public.Admission(**await _submit(call, session_id, idempotency_key, body))
    if body.type == public.CANCEL:
        return public.Admission(**await _cancel(call, session_id, idempotency_key, body.turn_id))
    raise Invalid("unsupported_event", f"The type is {public.SUBMIT} or {public.CANCEL}.")


@shell("POST", "/turns/submit", "operator", status=202)
async def submit_turn(call: Call, body: webshell.ShellSubmit) -> webshell.ShellAdmission:
    """Start a Turn or, with `queue`, have it wait for the running one."""
    return webshell.ShellAdmission(**await _submit(call, body.session_id, body.idempotency_key, body))


@shell("POST", "/turns/cancel", "operator", status=202)
async def cancel_turn(call: Call, body: webshell.ShellCancel) -> webshell.ShellAdmission:
    """Cancel a Turn. It is accepted even if the Turn has ended."""
    return webshell.ShellAdmission(**await _cancel(call, body.session_id, body.idempotency_key, body.turn_id))


@api("GET", "/queue", "reader")
async def read_queue(call: Call, session_id: str) -> public.Queue:
    """List the input that waits, in the order in which it will start."""
    entries, paused = await call.core.reads.queue(call.principal, session_id)
    return public.Queue([public.QueuedInput(**views.queued_input_fields(e, 1000)) for e in entries], paused)


@shell("POST", "/queue/query", "reader")
async def query_queue(call: Call, body: webshell.ShellSessionRequest) -> webshell.ShellQueue:
    """List the input that waits, in the order in which it will start."""
    entries, paused = await call.core.reads.queue(call.principal, body.session_id)
    data = [webshell.ShellQueuedInput(**views.queued_input_fields(entry, 1)) for entry in entries]
    return webshell.ShellQueue(data, paused)


@api("DELETE", "/queue/{turnId}", "operator", status=202)
async def withdraw(call: Call, session_id: str, turn_id: Id, idempotency_key: str) -> public.Operation:
    """Take input out of the queue before it starts."""
    command = call.core.admission.withdraw(call.principal, session_id, idempotency_key, turn_id)
    return views.public_operation(*await admit(call, command))


@shell("POST", "/queue/withdraw", "operator", status=202)
async def withdraw_input(call: Call, body: webshell.ShellWithdraw) -> webshell.ShellOperation:
    """Take input out of the queue before it starts."""
    command = call.core.admission.withdraw(
        call.principal, body.session_id, body.idempotency_key, body.turn_id
    )
    return views.shell_operation(*await admit(call, command))


@api("POST", "/queue/resume", "operator", status=202)
async def resume(call: Call, session_id: str, idempotency_key: str) -> public.Operation:
    """Let a paused queue run on."""
    command = call.core.admission.resume_queue(call.principal, session_id, idempotency_key)
    return views.public_operation(*await admit(call, command))


@shell("POST", "/queue/resume", "operator", status=202)
async def resume_queue(call: Call, body: webshell.ShellCommand) -> webshell.ShellOperation:
    """Let a paused queue run on."""
    command = call.core.admission.resume_queue(call.principal, body.session_id, body.idempotency_key)
    return views.shell_operation(*await admit(call, command))


async def _page(
    call: Call, session_id: str, after: int, limit: int, below_floor: bool, spelling: Spelling
) -> dict[str, Any]:
    page = await call.core.reads.events(call.principal, session_id, after, limit, below_floor=below_floor)
    return {
        "data": msgspec.Raw(spelling.array(session_id, page.members)),
        **views.page_fields(page.next_cursor),
    }


@api(
    "GET",
    "/events",
    "reader",
    result=public.EventPage,
    produces=(sse.MEDIA_TYPE,),
    headers={"Last-Event-ID": "The last sequence seen. Overrides `after`."},
    tickets=True,
)
async def read_events(
    call: Call,
    session_id: str,
    after: EventCursor = 0,
    limit: Annotated[int, described(minimum=1, maximum=1000)] = 100,
    stream: bool = False,
    below_floor: bool = False,
    store_id: str | None = None,
    runs: bool = False,
) -> public.EventPage | Response:
    """Read the events after a sequence: one page, or a stream that replays and then follows.

    It streams if `stream` is true or Accept names text/event-stream. A stream stays open between Turns.
    With `below_floor`, a page ignores the replay floor: that is how to read an Item too large for a page.
    With `store_id`, from the header Greenroom-Store, a stream asks for a resync after a restore.
    With `runs`, consecutive deltas of a stream share one Event, which has `texts` for `text`.
    """
    headers = call.request.headers
    if last_event_id := headers.get("Last-Event-ID", "").strip():
        if not re.fullmatch(r"[0-9]{1,19}", last_event_id):
            raise Invalid("invalid_event_cursor", "Last-Event-ID must be the sequence of an event.")
        after = int(last_event_id)
    if stream or sse.MEDIA_TYPE in headers.get("Accept", ""):
        subscription = await call.core.streams.subscribe(call.principal, session_id, after, store_id)
        return sse.stream(call, subscription, PUBLIC.asked(runs=runs), public.Resync)
    return public.EventPage(**await _page(call, session_id, after, limit, below_floor, PUBLIC))


@shell("POST", "/events/query", "reader")
async def query_events(call: Call, body: webshell.ShellEventsQuery) -> webshell.ShellEventPage:
    """Read one page of up to 1,000 events after a sequence."""
    return webshell.ShellEventPage(
        **await _page(call, body.session_id, body.after_sequence, body.limit, body.below_floor, SHELL)
    )


@shell("POST", "/events/stream", "reader", produces=(sse.MEDIA_TYPE,))
async def stream_events(call: Call, body: webshell.ShellStreamRequest) -> Response:
    """Replay the events after a sequence, then follow."""
    subscription = await call.core.streams.subscribe(
        call.principal, body.session_id, body.after_sequence, body.store_id
    )
    return sse.stream(call, subscription, SHELL.asked(runs=body.runs), webshell.ShellResync)
