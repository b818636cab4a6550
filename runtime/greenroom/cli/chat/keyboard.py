"""A line editor that Trio can cancel, as it must when someone else answers the question on the screen.

Only the main thread can be interrupted in `input`, and only by a signal. So the main thread
reads lines, and Trio runs beside it.
"""

import os
import select
import signal
import sys
import termios
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import trio

from greenroom_storage.bridge import when_done

T = TypeVar("T")

WITHDRAW = signal.SIGUSR1
RESEND_AFTER = 0.02  # a signal that comes just before `input` starts to wait does not wake it


class _Withdrawn(Exception):
    pass


class _Cleared(Exception):
    pass


class _Request(NamedTuple):
    prompt: str
    question: bool
    reply: Future[str | None]


class Keyboard:
    def __init__(self) -> None:
        self.present = os.isatty(0)
        self.on_interrupt: Callable[[], object] = lambda: None  # Ctrl-C; called on the main thread
        self._editing = self.present and sys.stdout.isatty()  # `input` uses readline only then
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        self._reading = False
        self._prompted = False  # readline holds this prompt's line, not the last one's
        self._draft = ""

    def serve(self, main: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Run `main` under Trio, and read lines for it until it returns."""
        usual = signal.signal(signal.SIGINT, self._interrupt)
        signal.signal(WITHDRAW, lambda *_: self._stop_reading(_Withdrawn))
        with ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(trio.run, main, *args)
            outcome.add_done_callback(lambda _: self._requests.put(None))
            while request := self._requests.get():
                try:
                    request.reply.set_result(self._answer(request))
                except Exception as error:
                    request.reply.set_exception(error)
        signal.signal(signal.SIGINT, usual)
        return outcome.result()

    async def read(self, prompt: str, *, question: bool) -> str | None:
        """A line, or None at Ctrl-D. If cancelled, a half-typed message comes back with the next prompt.

        Nothing typed before a `question` appeared can answer it.
        """
        reply: Future[str | None] = Future()
        done = when_done(reply)
        self._requests.put(_Request(prompt, question, reply))
        try:
            await done.wait()
        except trio.Cancelled:
            while not done.is_set():
                signal.pthread_kill(threading.main_thread().ident or 0, WITHDRAW)
                with trio.move_on_after(RESEND_AFTER, shield=True):
                    await done.wait()
            if reply.exception():
                raise
        return reply.result()

    async def overhear(self) -> str | None:
        """What is entered while there is no prompt, or None at Ctrl-D. Lines that come together are one."""
        # Keys that came just after the last prompt's line are readable at once, with no Enter.
        while not self._draft.endswith("\n"):
            await trio.lowlevel.wait_readable(0)
            entered = b""
            while select.select([0], [], [], 0)[0] and (line := os.read(0, 2**16)):
                entered += line
            if not entered:
                return None
            self._draft += entered.decode(sys.stdin.encoding, errors="replace").replace("\r", "\n")
        message, self._draft = self._draft[:-1], ""
        return message

    def _answer(self, request: _Request) -> str | None:
        draft = ""
        if request.question:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        else:
            draft, self._draft = self._draft, ""
        while True:
            try:
                return self._input(request.prompt, draft)
            except _Cleared:
                draft = ""
                print(file=sys.stderr)
            except EOFError:
                print(file=sys.stderr)
                return None
            except _Withdrawn:
                if not request.question:
                    self._draft = self._typed() if self._prompted else draft
                print("\r\x1b[K" if sys.stderr.isatty() else "\n", end="", file=sys.stderr, flush=True)
                raise

    def _input(self, prompt: str, draft: str) -> str:
        self._prompted = False
        if self._editing:
            import readline

            def restore() -> None:
                readline.insert_text(draft)
                self._prompted = True

            readline.parse_and_bind("set enable-bracketed-paste on")  # pasted lines are one message
            readline.set_startup_hook(restore)
        else:
            print(prompt, end="", file=sys.stderr, flush=True)
        try:
            self._reading = True
            return input(prompt if self._editing else "")
        finally:
            self._reading = False

    def _typed(self) -> str:
        return str(sys.modules["readline"].get_line_buffer()) if self._prompted else ""

    def _interrupt(self, *_: object) -> None:
        if self._reading and self._typed():
            self._stop_reading(_Cleared)
        self.on_interrupt()

    def _stop_reading(self, reason: type[Exception]) -> None:
        if self._reading:
            self._reading = False
            raise reason
