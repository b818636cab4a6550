"""Posts to `notify_url` when a Turn blocks or ends. It sends nothing that anyone typed."""

from typing import NoReturn

import httpx
import trio

from greenroom_actors.diagnostics import logger
from greenroom_storage.records.sessions import Session, Turn

BACKLOG = 256
ATTEMPTS = 3
TIMEOUT = 10.0


class Notifier:
    def __init__(self, url: str, base_url: str) -> None:
        self._url = url
        self._base_url = base_url
        self._queue, self._unsent = trio.open_memory_channel[dict[str, str]](BACKLOG)
        self._announced: dict[str, str] = {}  # by Turn: the Action that it waits for

    def listen(self, session: Session, turn: Turn | None) -> None:
        if turn is None:
            return
        if turn.finished:
            self._announced.pop(turn.id, None)
            event, text = f"turn.{turn.status}", f"A Turn ended: {turn.status}."
        elif turn.action_id and self._announced.get(turn.id) != turn.action_id:
            self._announced[turn.id] = turn.action_id
            event, text = "action.requested", "A Session needs your approval."
        else:
            return
        link = f"{self._base_url}/#/sessions/{session.id}"
        try:
            self._queue.send_nowait(
                {
                    "event": event,
                    "session_id": session.id,
                    "turn_id": turn.id,
                    "url": link,
                    "text": f"{text} {link}",
                }
            )
        except trio.WouldBlock:
            logger.warning("notification dropped: notify_url is not keeping up", session=session.id)

    async def run(self) -> NoReturn:
        async with await trio.to_thread.run_sync(lambda: httpx.AsyncClient(timeout=TIMEOUT)) as client:
            while True:
                await self._post(client, await self._unsent.receive())

    async def _post(self, client: httpx.AsyncClient, notification: dict[str, str]) -> None:
        for attempt in range(ATTEMPTS):
            await trio.sleep(attempt)
            try:
                response = await client.post(self._url, json=notification)
            except httpx.HTTPError as error:
                reason = type(error).__name__  # the URL may be a secret
            else:
                if response.is_success:
                    return
                reason = f"status {response.status_code}"
        logger.warning("notification failed", reason=reason, session=notification["session_id"])
