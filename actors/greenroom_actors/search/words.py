"""What a word is, for messages and queries alike. The databases' own tokenizers split neither Chinese
nor identifiers, and differ from each other.

Case, accents and width do not count. Scripts without spaces give each character and each adjacent pair.
An identifier gives itself, its parts and each adjacent pair of those, so `get_user` finds `getUserName`.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import pairwise

STEP = 2048  # characters that take about half a millisecond
MAX_CACHED = 2**16

UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
    "\u3005-\u3007\u3040-\u30ff\u3100-\u312f\u31f0-\u31ff\uac00-\ud7a3"  # kana, bopomofo, Hangul
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
    "\u2600-\u27bf\U0001f300-\U0001faff"  # emoji
)
SPACED_WORD = re.compile(f"[^ {UNSPACED}]+")
UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")

# Accents, Hebrew and Arabic vowel points, and marks that only steer rendering.
_IGNORED = re.compile("[\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\xad\u200c\u200d\ufe00-\ufe0f]")
_STROKED = str.maketrans("đĐħĦłŁøØŧŦ\u0131", "dDhHlLoOtTi")  # Unicode does not take these apart
# Where a word or a part of one starts or ends. `IDs` and `URLs` are one part.
EDGE = re.compile(r"^|$|(?<= )|(?= )|(?<=[as0])(?=A)|(?<=A)(?=Aa|As[as])")


class _Table(dict[int, str]):
    """For `str.translate`, filled as characters come."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code: int) -> str:
        converted = self._convert(chr(code))
        if len(self) < MAX_CACHED:
            self[code] = converted
        return converted


def _plain(character: str) -> str:
    if not "\uac00" <= character <= "\ud7a3":  # Hangul would fall into its letters
        character = _IGNORED.sub("", unicodedata.normalize("NFKD", character)).translate(_STROKED)
    return "".join(map(_kept, character))


def _kept(character: str) -> str:
    kind = unicodedata.category(character)
    if not (kind[0] in "LMN" or character == "_" or (kind == "So" and UNSPACED_RUN.match(character))):
        return " "
    return character if len(character.casefold()) == 1 else character.casefold()


def _shape(character: str) -> str:
    if character == "_" or not SPACED_WORD.match(character):
        return " "
    return "A" if character.isupper() else "0" if character.isdigit() else "s" if character == "s" else "a"


_PLAIN, _SHAPES = _Table(_plain), _Table(_shape)


def composed(text: str) -> str:
    """For messages and queries, first of all: macOS spells file names in Hangul's separate letters."""
    return unicodedata.normalize("NFC", text)


def plain(text: str) -> str:
    """Words between spaces, with their case. Each character maps alone, and `casefold` keeps the length."""
    return text.translate(_PLAIN)


def shape_of(text: str) -> str:
    """Plain text as `EDGE` reads it."""
    return text.translate(_SHAPES)


def folded_parts(word: str) -> list[str]:
    """Those of a plain word: `http`, `server` and `v2` for `HTTPServer_v2`."""
    folded = word.casefold()
    if "_" not in word and word[1:] == folded[1:]:
        return [folded]
    cuts = [match.start() for match in EDGE.finditer(shape_of(word))]
    return [part for start, end in pairwise(cuts) if (part := folded[start:end].strip("_"))]


def pairs(members: str | list[str]) -> list[str]:
    return [first + second for first, second in pairwise(members)]


def tokens(text: str) -> Iterator[set[str]]:
    """All that finds `text`, in short steps that may repeat a token."""
    text = plain(text)
    found: set[str] = set()
    size = 0
    for word in set(SPACED_WORD.findall(text)):
        if parts := folded_parts(word):
            found.update(parts, pairs(parts), ["".join(parts)])
        if (size := size + len(word)) >= STEP:
            yield found
            found, size = set(), 0
    yield found
    if not text.isascii():
        for start in range(0, len(text), STEP):
            runs = UNSPACED_RUN.findall(text, start, start + STEP + 1)
            yield {token for run in runs for token in (*run, *pairs(run))}
