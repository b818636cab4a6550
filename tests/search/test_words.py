"""What finds what, without a database."""

import random

import pytest

from greenroom_actors.search import passages
from greenroom_actors.search.query import Query
from greenroom_actors.search.terms import word_terms
from greenroom_actors.search.words import tokens


def shown(query, text):
    """The highlighted stretches, or None unless both the index and the recheck find `text`."""
    terms = {term for some in tokens(text) for term in word_terms("t", some)}
    parsed = Query(query)
    indexed = all(any(terms >= set(choice) for choice in word) for word in parsed.condition("t"))
    snippet = parsed.snippet(text) if indexed else None
    return snippet and [snippet.text[start:end] for start, end in snippet.highlights]


@pytest.mark.parametrize(
    ("query", "text", "expected"),
    [
        ("CAT", "concatenate the cat", ["cat"]),
        ("cat", "concatenate", None),
        ("dog cat", "a cat and a dog", ["cat", "dog"]),
        ("dog cat", "a cat", None),
        ("数据", "这个数据库很快", ["数据"]),
        ("库", "这个数据库很快", ["库"]),
        ("数据库", "数据在据库", None),
        ("python", "用Python写", ["Python"]),
        ("東京", "明日は東京へ行きます", ["東京"]),
        ("ガイド", "ｶﾞｲﾄﾞを読む", ["ｶﾞｲﾄﾞ"]),
        ("はか", "はがき", None),
        ("검색", "전문검색을 한다", ["검색"]),
        ("ค้นหา", "การค้นหาข้อความ", ["ค้นหา"]),
        ("हिन्दी", "यह हिन्दी है", ["हिन्दी"]),
        ("🚀", "ship🚀it", ["🚀"]),
        ("user", "getUserName()", ["User"]),
        ("get_user", "getUserName()", ["getUser"]),
        ("getusername", "get_user_name", ["get_user_name"]),
        ("getUserName", "getusername", ["getusername"]),
        ("get_user_by_id", "test_get_user_by_id_fails", ["get_user_by_id"]),
        ("github", "a GitHubClient", ["GitHub"]),
        ("server", "HTTPServer_v2", ["Server"]),
        ("urls", "parseURLsFast", ["URLs"]),
        ("__init__", "def __init__(self)", ["init"]),
        ("os.path.join", "os.path.join(a)", ["os", "path", "join"]),
        ("cafe", "ﬁne Cafe\u0301!", ["Cafe\u0301"]),
        ("CAFÉ", "café", ["café"]),
        ("strasse", "Die Straße hier", ["Straße"]),
        ("istanbul", "İstanbul", ["İstanbul"]),
        ("da nang lodz soren", "Đà Nẵng, Łódź, Søren", ["Đà", "Nẵng", "Łódź", "Søren"]),
        ("XMLHttpRequest", "readXMLHttpRequest()", ["XMLHttpRequest"]),
        ("abc", "😀 ＡＢＣ", ["ＡＢＣ"]),
    ],
)
def test_a_query_finds_and_marks(query, text, expected):
    assert shown(query, text) == expected


def test_any_word_of_any_text_finds_it():
    rng = random.Random(7)
    for _ in range(500):
        words = [
            "".join(rng.choices("aAsSbB_1éÉßİ数据がﬁ²ǅΣς\u0301-", k=rng.randint(1, 8))) for _ in range(4)
        ]
        assert all(shown(word, " ".join(words)) for word in words if Query(word)), words


def test_a_snippet_shows_where_the_words_meet():
    text = "alpha " + "filler " * 100 + "alpha then omega " + "filler " * 100
    snippet = Query("omega alpha").snippet(text)
    assert snippet.text.startswith("…filler") and snippet.text.endswith("…") and len(snippet.text) <= 202
    assert shown("omega alpha", text) == ["alpha", "omega"]


@pytest.mark.parametrize("gap", [" ", ""])
def test_passages_overlap_and_do_not_depend_on_how_text_arrives(gap):
    words = [f"w{number}x" for number in range(12_000)]
    text = gap.join(words)

    def cut(step):
        cutter, found = passages.Cutter(), []
        for start in range(0, len(text), step):
            cutter.add(text[start : start + step])
            found += iter(cutter.cut, None)
        return [*found, cutter.rest()]

    whole = cut(len(text))
    assert whole == cut(999) and 1 < len(whole) <= passages.most_passages(len(text))
    assert all(any(text[at : at + 512] in passage for passage in whole) for at in range(0, len(text), 97))
    assert not gap or {word for passage in whole for word in passage.split()} == set(words)
