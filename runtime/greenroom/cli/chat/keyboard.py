"""A line editor that Trio can cancel, as it must when someone else answers the question on the screen.

Only the main thread can be interrupted in `input`, and only by a signal. So the main thread
reads lines, and Trio runs beside it.
"""

import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import trio

from greenroom_storage.bridge import when_done

from ..output import note
from .line import Line

T = TypeVar("T")

WITHDRAW = signal.SIGUSR1
RESEND_AFTER = 0.02  # a signal that comes just before `input` starts to wait does not wake it


class _Withdrawn(Exception):
    pass


class _Cleared(Exception):
    pass


class _Request(NamedTuple):
    prompt: str
    reply: Future[str | None]


@contextmanager
def _key_by_key(*, echo: bool = False) -> Iterator[None]:
    """Turns the terminal's line editing off, and keeps what has been typed."""

    usual = termios.tcgetattr(0)
    try:
        tty.setcbreak(0, termios.TCSANOW)
        if echo:
            mode = termios.tcgetattr(0)
            mode[tty.LFLAG] |= termios.ECHO
            termios.tcsetattr(0, termios.TCSANOW, mode)
        yield
    finally:
        termios.tcsetattr(0, termios.TCSANOW, usual)


def _suspend(*_: object) -> None:
    """Ctrl-Z. The shell resets the terminal meanwhile."""
    mode = termios.tcgetattr(0)
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, _suspend)
    termios.tcsetattr(0, termios.TCSANOW, mode)


class Keyboard:
    def __init__(self, *, converses: bool) -> None:
        """Unless it `converses`, the terminal is left alone but for questions."""
        self.present = os.isatty(0)
        self.on_interrupt: Callable[[], object] = lambda: None  # Ctrl-C; called on the main thread
        self._converses = converses
        self._editing = self.present and sys.stdout.isatty()  # `input` uses readline only then
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        self._reading = False
        self._prompted = False  # readline holds this prompt's line, not the last one's
        self._draft = Line(sys.stdout if self._editing else sys.stderr)

    def serve(self, main: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Run `main` under Trio, and read lines for it until it returns."""
        usual = signal.signal(signal.SIGINT, self._interrupt)
        signal.signal(WITHDRAW, lambda *_: self._stop_reading(_Withdrawn))
        if self._converses:
            signal.signal(signal.SIGTSTP, _suspend)
        with _key_by_key() if self._converses else nullcontext(), ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(trio.run, main, *args)
            outcome.add_done_callback(lambda _: self._requests.put(None))
            while request := self._requests.get():
                try:
                    request.reply.set_result(self._answer(request))
                except Exception as error:
                    request.reply.set_exception(error)
        signal.signal(signal.SIGINT, usual)
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        _give_up(self._draft)
        return outcome.result()

    async def ask(self, prompt: str) -> str | None:
        """An answer, or None at Ctrl-D. What was typed before `prompt` appeared stays in the message."""
        answer = Line(sys.stderr)
        with _key_by_key():
            if self._draft.catch_up() and not self._draft.entered:
                print(file=sys.stderr)
            self._draft.set_aside(self._draft.text)
            try:
                given = await _prompt(prompt, answer, answer.read_first)
                self._draft.text += answer.take()  # typed on, straight after the answer
                return given
            finally:
                _give_up(answer)

    async def overhear(self) -> str | None:
        """What is entered while there is no prompt, or None at Ctrl-D."""
        return await self._draft.read()

    async def read(self, prompt: str) -> str | None:
        """A message, or None at Ctrl-D. If cancelled, a half-typed one comes back with the next prompt."""
        if self._draft.entered or not self._editing:
            return await _prompt(prompt, self._draft, self._draft.read)
        reply: Future[str | None] = Future()
        done = when_done(reply)
        self._requests.put(_Request(prompt, reply))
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

    def _answer(self, request: _Request) -> str | None:
        draft = self._draft.take()
        while True:
            try:
                with _key_by_key(echo=True):  # or else readline shows nothing
                    return self._input(request.prompt, draft)
            except _Cleared:
                draft = ""
                print(file=sys.stderr)
            except EOFError:
                print(file=sys.stderr)
                return None
            except _Withdrawn:
                self._draft.set_aside(self._typed() if self._prompted else draft)
                _erase_prompt()
                raise

    def _input(self, prompt: str, draft: str) -> str:
        import readline

        def restore() -> None:
            readline.insert_text(draft)
            self._prompted = True

        self._prompted = False
        readline.parse_and_bind("set enable-bracketed-paste on")  # pasted lines are one message
        readline.set_startup_hook(restore)
        try:
            self._reading = True
            return input(prompt)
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


async def _prompt(prompt: str, line: Line, read: Callable[[], Awaitable[str | None]]) -> str | None:
    print(prompt, end="", file=sys.stderr, flush=True)
    line.show()
    try:
        return await read()
    except trio.Cancelled:
        line.set_aside(line.text)
        _erase_prompt()
        raise


def _erase_prompt() -> None:
    print("\r\x1b[K" if sys.stderr.isatty() else "\n", end="", file=sys.stderr, flush=True)


def _give_up(line: Line) -> None:
    if text := line.take().strip():
        note(f"Not sent: {text}", "yellow")
