"""Cuts a message into passages, so that no write to the index and no snippet costs more than one."""

import re

SIZE = 16_000
OVERLAP = 512  # no query is longer, so each match is whole in some passage
SLACK = 128  # how far a cut moves to spare a word

_LAST_BREAK = re.compile(r".*\W", re.DOTALL)


def most_passages(size: int) -> int:
    """For a text of at most `size` characters."""
    return size // (SIZE - OVERLAP - 2 * SLACK) + 1


class Cutter:
    """The passages do not depend on how the text is handed in, so work that is done again agrees."""

    def __init__(self) -> None:
        self._text = ""
        self._start = 0

    def add(self, text: str) -> None:
        self._text, self._start = self.rest() + text, 0

    def cut(self) -> str | None:
        """The next passage, unless it could be the last."""
        if len(self._text) - self._start <= SIZE:
            return None
        end = self._break_before(self._start + SIZE)
        passage, self._start = self._text[self._start : end], self._break_before(end - OVERLAP)
        return passage

    def rest(self) -> str:
        return self._text[self._start :]

    def _break_before(self, position: int) -> int:
        found = _LAST_BREAK.match(self._text, position - SLACK, position)
        return found.end() if found else position
