"""Printing. Results go to standard output and everything else to standard error.

What agents and other users wrote passes through `visible`, and is never read as markup.
"""

import functools
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from rich.console import Console

# Control codes but for tab and line feed, and the marks that reorder text.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def visible(text: str) -> str:
    """With everything that a terminal would obey spelt out instead."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def literal(text: str) -> str:
    """Stricter than `visible`, for what the user must approve: no character is left unseen."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def uncoloured(output: str) -> str:
    """A command's output as plain lines."""
    return re.sub(r"\r\n?", "\n", _COLOURS.sub("", output))


def one_line(text: str) -> str:
    return visible(" ".join(text.split()))


@functools.cache
def console(*, stderr: bool) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def note(text: str, style: str = "", end: str = "\n") -> None:
    console(stderr=True).out(visible(text), style=style, end=end)


def write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()  # so that a closed pipe is noticed here, and not at exit


def to_json(value: object, indent: int = -1) -> str:
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    if not text.isascii() or "\x7f" in text:  # JSON has escaped the rest, and searching is slow
        text = _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return text + "\n"


def report(value: object, sentence: str, *, as_json: bool) -> None:
    write(to_json(value, 2) if as_json else f"{visible(sentence)}\n")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, empty: str) -> None:
    """Only the last column is ever shortened, and only on a terminal."""
    from rich.cells import cell_len, set_cell_size
    from rich.text import Text

    lines = [[heading.upper() for heading in headings], *([one_line(cell) for cell in row] for row in rows)]
    if len(lines) == 1:
        note(empty)
        return
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    out = console(stderr=False)
    for line in lines:
        *fixed, last = map(set_cell_size, line, widths)
        start = "".join(f"{cell}  " for cell in fixed)
        text = Text(f"{start}{last}".rstrip(), style="bold" if line is lines[0] else "")
        if out.is_terminal:
            text.truncate(max(out.width, cell_len(start) + 20), overflow="ellipsis")
        out.print(text, soft_wrap=True)


def ago(seconds: float) -> str:
    age = time.time() - seconds
    unit, length = next(((unit, length) for unit, length in _UNITS if age >= length), ("", 0))
    return f"{(count := int(age // length))} {unit}{'s' * (count > 1)} ago" if length else "just now"


def size(byte_length: int) -> str:
    from rich.filesize import decimal

    return decimal(byte_length)
