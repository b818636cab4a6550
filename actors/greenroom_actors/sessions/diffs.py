"""Unified diffs at a bounded cost. Left alone, difflib can spend minutes on a hundred kilobytes."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, takewhile

MAX_STEPS = 2_000_000


class _Matcher(difflib.SequenceMatcher[str]):
    """Where a search would cost more steps than are left, it finds only what both start or end with."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        self._old, self._new, self._steps_left = old, new, MAX_STEPS
        counts, common = Counter(new), self.bpopular  # type: ignore[attr-defined]
        self._costs = [0, *accumulate(1 if line in common else 1 + counts[line] for line in old)]

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        assert ahi is not None and bhi is not None
        if (cost := self._costs[ahi] - self._costs[alo]) <= self._steps_left:
            self._steps_left -= cost
            return super().find_longest_match(alo, ahi, blo, bhi)
        old, new = range(alo, ahi), range(blo, bhi)
        if size := self._shared(old, new):
            return difflib.Match(alo, blo, size)
        size = self._shared(reversed(old), reversed(new))
        return difflib.Match(ahi - size, bhi - size, size)

    def _shared(self, old: Iterable[int], new: Iterable[int]) -> int:
        return sum(takewhile(bool, (self._old[i] == self._new[j] for i, j in zip(old, new, strict=False))))


def unified(path: str, old: str, new: str) -> str:
    hunks = "".join(_hunks(_lines(old), _lines(new)))
    return hunks and f"--- {path}\n+++ {path}\n{hunks}"


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _Matcher(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from ((" " if tag == "equal" else "-") + line for line in old[old_start:old_end])
            if tag != "equal":
                yield from (f"+{line}" for line in new[new_start:new_end])


def _span(start: int, end: int) -> str:
    """An empty span is named by the line before it."""
    return str(end) if end == start + 1 else f"{min(start + 1, end)},{end - start}"


def _lines(text: str) -> list[str]:
    # `splitlines` would also split at form feeds and U+2028, which are no line ends in a file.
    *ended, last = text.split("\n")
    return [f"{line}\n" for line in ended] + [f"{last}\n\\ No newline at end of file\n"] * bool(last)
