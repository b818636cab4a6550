"""What a chat shows of events that are awkward to bring about on time."""

import pytest

from greenroom.cli.chat.display import Display
from greenroom.cli.target import Target
from greenroom_http.wire.public import Event, Item, Part


@pytest.fixture
def display():
    return Display(Target(), as_json=False)


def event(type, part=None, **data):
    fixed = {"schema_version": 1, "projection_version": 1, "created_at": 0, "terminal": False}
    return Event(
        **fixed, sequence=1, event_id="e", session_id="s", content_part_id=part, type=type, data=data
    )


def test_a_commands_output_is_shown_once_and_a_gap_in_it_is_marked(display, capsys):
    updates = [
        ("\x1b[31ma\x1b[0m\nb", 12),
        ("\x1b[31ma\x1b[0m\nb\nb\n", 15),
        ("b\nb\nb\n", 17),
        ("y\nz\n", 900),
    ]
    for output, total in updates:
        fields = {
            "itemId": "i",
            "title": "make",
            "toolKind": "execute",
            "output": output,
            "outputBytes": total,
        }
        display.events([event("item.tool_call.updated", **fields)])
    assert capsys.readouterr().err.split("\n  │ ") == ["● make", "a", "b", "b", "b", "…", "y", "z\n"]


def test_a_notice_gets_a_line_of_its_own(display, capsys):
    display.events(
        [event("item.reasoning.delta", "p", text="hm"), event("agent.notice", code="c", message="M.")]
    )
    assert capsys.readouterr().err == "hm\n! M. [c]\n"


def test_a_resync_adds_only_the_text_that_was_missed(display, capsys):
    display.events([event("item.output_text.delta", "p", text="Hel")])
    parts = [Part("o", "output_text", "Seen", 2, 3), Part("p", "output_text", "Hello", 5, 9)]
    display.history(
        [Item("i", "s", "t", "message", "assistant", 1, "completed", parts, {}, 2, 9, 0, 0)], after=5
    )
    assert capsys.readouterr().out == "Hello"
