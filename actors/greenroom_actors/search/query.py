"""What a user typed: words that must all occur. Nothing in it is syntax."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate, islice

import msgspec

from greenroom_storage.queries.search import Condition

from .terms import word_terms
from .words import EDGE, SPACED_WORD, UNSPACED_RUN, composed, folded_parts, pairs, plain, shape_of

SNIPPET = 200
LEAD = 40  # characters shown before the first match
MAX_MATCHES = 32  # of one word in one passage

Span = tuple[int, int]


class Snippet(msgspec.Struct, frozen=True):
    text: str
    highlights: list[Span]


class _Word(msgspec.Struct, frozen=True):
    choices: list[list[str]]  # the tokens of any one of these find it
    pattern: re.Pattern[str]  # in folded text
    spaced: bool


class Query:
    def __init__(self, text: str) -> None:
        text = plain(composed(text))
        self._words = [
            _Word([pairs(run) or [run]], re.compile(f"{re.escape(run)}(?![\u3099\u309a])"), False)
            for run in dict.fromkeys(UNSPACED_RUN.findall(text))
        ]
        for parts in filter(None, map(folded_parts, dict.fromkeys(SPACED_WORD.findall(text)))):
            whole = "".join(parts)
            choices = [[whole], pairs(parts)] if len(parts) > 2 else [[whole]]
            self._words.append(_Word(choices, re.compile("_*".join(map(re.escape, whole))), True))

    def __bool__(self) -> bool:
        return bool(self._words)

    def condition(self, tenant: str) -> Condition:
        return [[word_terms(tenant, tokens) for tokens in word.choices] for word in self._words]

    def snippet(self, text: str) -> Snippet | None:
        """The stretch that shows most of the words. None if `text` lacks one of them."""
        cased = plain(text)
        folded, shape = cased.casefold(), shape_of(cased)
        found = [[*islice(_matches(word, folded, shape), MAX_MATCHES)] for word in self._words]
        if not all(found):
            return None
        matches = sorted((span, number) for number, spans in enumerate(found) for span in spans)
        starts = [start for (start, _), _ in matches]

        def words_shown(index: int) -> int:
            beyond = bisect_left(starts, starts[index] + SNIPPET - LEAD)
            return len({number for _, number in matches[index:beyond]})

        best = max(range(len(matches)), key=words_shown)
        spans = _in_original(text, [span for span, _ in matches])
        return _cut(text, spans, spans[best])


def _matches(word: _Word, folded: str, shape: str) -> Iterator[Span]:
    position = 0
    while match := word.pattern.search(folded, position):
        start, end = match.span()
        if not word.spaced or (EDGE.match(shape, start) and EDGE.match(shape, end)):
            yield start, end
        position = edge.start() if (edge := EDGE.search(shape, start + 1)) else len(folded)


def _in_original(text: str, spans: list[Span]) -> list[Span]:
    if text.isascii():
        return spans
    lengths = {character: len(plain(character)) for character in set(text)}
    ends = list(accumulate(map(lengths.__getitem__, text)))
    # An end takes in the accents that follow it.
    return [(bisect_right(ends, a), max(bisect_left(ends, b) + 1, bisect_right(ends, b))) for a, b in spans]


def _cut(text: str, spans: list[Span], best: Span) -> Snippet:
    start = max(0, min(best[0] - LEAD, len(text) - SNIPPET))
    end = max(start + SNIPPET, best[1])
    if start and (space := re.compile(r"\s+").search(text, start, min(start + LEAD // 2, best[0]))):
        start = space.end()
    lead, tail = "…" * (start > 0), "…" * (end < len(text))
    highlights: list[Span] = []
    for first, last in spans:
        if start <= first < end:
            first, last = first - start + len(lead), min(last, end) - start + len(lead)
            if highlights and first <= highlights[-1][1]:
                first, reached = highlights.pop()
                last = max(last, reached)
            highlights.append((first, last))
    return Snippet(f"{lead}{text[start:end]}{tail}", highlights)
