"""The diff that an edit shows."""

import difflib
import random

import pytest

from greenroom import Diff
from greenroom_actors.sessions import diffs


def applied(patch, old):
    """The lines that `patch` makes of `old`."""
    new, position = [], 0
    for line in patch.splitlines(True)[2:]:
        if line.startswith("@@"):
            start, _, count = line.split()[1][1:].partition(",")
            start = int(start) - (count != "0")
            new, position = new + old[position:start], start
            continue
        if line[0] != "+":
            assert old[position] == line[1:]
            position += 1
        new += [line[1:]] * (line[0] != "-")
    return new + old[position:]


@pytest.mark.parametrize("steps", [0, 50, 10**6])
def test_a_diff_is_right_however_soon_its_search_ends(monkeypatch, steps):
    monkeypatch.setattr(diffs, "MAX_STEPS", steps)
    chance = random.Random(1)
    for _ in range(200):
        old = [f"{chance.randrange(9)}\n" for _ in range(chance.choice([0, 1, 5, 40]))]
        new = [line for kept in [*old, "end\n"] for line in [kept] * chance.choices([0, 1, 2], [1, 9, 1])[0]]
        patch = Diff.between("f", "".join(old), "".join(new)).patch
        assert applied(patch, old) == new
        assert steps < 10**6 or patch == "".join(difflib.unified_diff(old, new, "f", "f"))


def test_a_missing_line_end_is_shown():
    patch = "--- f\n+++ f\n@@ -1 +1 @@\n-a\n+a\n\\ No newline at end of file\n"
    assert Diff.between("f", "a\n", "a").patch == patch


def test_repetitive_text_is_compared_in_time():
    old = [f"{number % 150}\n" for number in range(30_000)]  # difflib alone would outlast the test's timeout
    new = [line if number % 3 else "x\n" for number, line in enumerate(old)]
    assert applied(Diff.between("f", "".join(old), "".join(new)).patch, old) == new
