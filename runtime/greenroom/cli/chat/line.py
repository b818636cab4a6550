"""A line typed without readline, which cannot share the screen with an agent's output.

The terminal's own line editing would cut it at 4,095 bytes, and hide it from us until Enter.
"""

import codecs
import os
import re
import select
import sys
from typing import TextIO

import trio
from rich.cells import cell_len

PAUSE = 0.03  # a paste comes in pieces, with less than this between them

_CTRL_D = "\x04"
_ERASERS = {"\x7f": r".", "\b": r".", "\x17": r"\s*\S*", "\x15": r".*"}  # what each takes, read backwards
_KEYS = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)|(?P<text>[^\x00-\x08\x0b-\x1f\x7f]+)|.")


class Line:
    def __init__(self, screen: TextIO) -> None:
        self.text = ""
        self._screen = screen
        self._shown = True
        self._ended = False
        self._decoder = codecs.getincrementaldecoder(sys.stdin.encoding)(errors="replace")

    @property
    def entered(self) -> bool:
        return self.text.endswith("\n")

    async def read(self) -> str | None:
        """The line, or None at Ctrl-D. Lines that come together are one. If cancelled, the text stays."""
        while not (self.entered or self._ended):
            await trio.lowlevel.wait_readable(0)
            self._take_keys()
            if self.entered:
                self.catch_up()
        if self.entered:
            return self.take()[:-1]
        self._echo("\n")
        return None

    async def read_first(self) -> str | None:
        """As `read`, but what follows the first Enter stays in `text`."""
        while "\n" not in self.text and not self._ended:
            await trio.lowlevel.wait_readable(0)
            self._take_keys()
        if "\n" not in self.text:
            return await self.read()
        first, _, self.text = self.text.partition("\n")
        return first

    def catch_up(self) -> bool:
        """Takes in all that has been typed. Returns whether there was any."""
        typed = False
        while not self._ended and select.select([0], [], [], PAUSE)[0]:
            self._take_keys()
            typed = True
        return typed

    def take(self) -> str:
        text, self.text = self.text, ""
        return text

    def set_aside(self, text: str) -> None:
        """Holds `text`, which comes back on the screen with the next key."""
        self.text, self._shown = text, False

    def show(self) -> None:
        self._shown = True
        self._echo(self.text)

    def _take_keys(self) -> None:
        keys = os.read(0, 2**16)
        if not self._shown:
            self.show()
            if self.text and keys in (b"\r", b"\n"):  # a spare Enter must not send what was not on the screen
                return
        for key in _KEYS.finditer(re.sub(r"\r\n?", "\n", self._decoder.decode(keys)) if keys else _CTRL_D):
            if key["text"]:
                self.text += key[0]
                self._echo(key[0])
            elif key[0] == _CTRL_D:
                self._ended = True
            elif key[0] in _ERASERS and (erased := re.match(_ERASERS[key[0]], self.text[::-1], re.DOTALL)):
                self.text = self.text[: len(self.text) - erased.end()]
                self._echo("\b \b" * cell_len(erased[0]))

    def _echo(self, text: str) -> None:
        print(text, end="", file=self._screen, flush=True)
