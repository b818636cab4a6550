"""The command in a process of its own: between pipes, or on a terminal."""

import os
import pty
import re
import subprocess
import sys
import termios
import tty
from contextlib import suppress

COMMAND = [sys.executable, "-m", "greenroom"]

_STYLING = re.compile(r"\x1b\[[0-9;?]*[mKhl]|\r")


def run(*arguments, input="", **options):
    return subprocess.run([*COMMAND, *arguments], input=input, capture_output=True, text=True, **options)


class Terminal:
    def __init__(self, *arguments):
        self._keys, device = pty.openpty()
        # A session of its own with this as its terminal, so that Ctrl-C is the kernel's, as for a user.
        login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
        env = os.environ | {"TERM": "xterm", "COLUMNS": "200", "INPUTRC": os.devnull}
        self.process = subprocess.Popen(
            [sys.executable, "-c", login, *COMMAND, *arguments], stdin=device, env=env
        )
        os.close(device)
        self.raw, self._position = b"", 0

    @property
    def screen(self):
        return _STYLING.sub("", self.raw.decode(errors="replace"))

    def expect(self, text):
        """Wait for `text` to appear after what was last expected, and return all that came up to it."""
        while (found := self.screen.find(text, self._position)) < 0:
            assert self._read(), f"{text!r} never came:\n{self.screen}"
        start, self._position = self._position, found + len(text)
        return self.screen[start : self._position]

    def type(self, keys):
        os.write(self._keys, keys.encode())

    def has_modes(self, flags):
        return termios.tcgetattr(self._keys)[tty.LFLAG] & flags == flags

    def exit_code(self):
        while self._read():
            pass
        assert "Traceback" not in self.screen, self.screen
        return self.process.wait()

    def _read(self):
        with suppress(OSError):  # how Linux says that the other end is closed
            self.raw += (data := os.read(self._keys, 2**16))
            return bool(data)
        return False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._keys)
