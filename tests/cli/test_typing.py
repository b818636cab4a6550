"""What is typed into `greenroom chat` while it shows no prompt."""

import termios

import pytest

from tests.support.agents import script

from .support import Terminal

CTRL_D, CTRL_U, CTRL_W, BACKSPACE, LEFT = "\x04", "\x15", "\x17", "\x7f", "\x1b[D"


@pytest.fixture
def terminal(client):
    """A chat whose Turn runs until it is cancelled."""
    with Terminal("chat", "-a", "scripted") as terminal:
        terminal.expect("> ")
        terminal.type(script(["say", "wor"], ["say", "king"], "hang") + "\n")
        terminal.expect("working")
        yield terminal


def queued(client):
    return [entry.input[0].text for entry in client.queue(next(client.sessions()).id).data]


def test_a_long_paste_during_a_turn_is_queued_whole(client, terminal):
    text = f"{'é' * 5000}\nthe end"
    terminal.type(f"{text}\n")
    terminal.expect("Queued.")
    assert queued(client) == [text]


def test_a_line_can_be_edited_during_a_turn(client, terminal):
    terminal.type(f"all wrong{CTRL_U}one too {CTRL_W}twé{BACKSPACE}{LEFT}o\n")
    terminal.expect("Queued.")
    assert queued(client) == ["one two"]


def test_leaving_prints_an_unfinished_line_and_restores_the_terminal(terminal):
    terminal.type(f"half{CTRL_D}")
    terminal.expect("Not sent: half\n")
    assert terminal.exit_code() == 0
    assert terminal.has_modes(termios.ICANON | termios.ECHO)


def test_a_half_typed_line_outlasts_an_approval_and_does_not_answer_it(client, tmp_path):
    with Terminal("chat", "-a", "shell") as terminal:
        terminal.expect("> ")
        terminal.type("until [ -e go ]; do sleep .05; done\n")
        terminal.expect("Allow? [y/n] ")
        terminal.type("y\n")
        terminal.expect("y\n")
        client.submit(next(client.sessions()).id, "true", queue=True)
        terminal.type("y")
        terminal.expect("y")
        (tmp_path / "app/go").touch()
        terminal.expect("Allow? [y/n] ")
        terminal.type("\n")
        terminal.expect("Allow? [y/n] ")
        terminal.type("maybe\n")
        terminal.expect("was not sent.\nAllow? [y/n] ")
        terminal.type("n\n")
        terminal.expect("\n> y")


def test_a_spare_enter_shows_a_line_that_was_set_aside_and_does_not_send_it(client, tmp_path):
    wait = script(["run", "until [ -e go ]; do sleep .05; done"], ["approve", "x"], "hang")
    with Terminal("chat", "-a", "scripted") as terminal:
        terminal.expect("> ")
        terminal.type(f"{wait}\n")
        terminal.expect("Allow? [y/n] ")
        terminal.type("y\nhalf")
        terminal.expect("half")
        (tmp_path / "app/go").touch()
        terminal.expect("Allow? [y/n] ")
        terminal.type("y\n")
        terminal.expect("[True]")
        terminal.type("\n")
        terminal.expect("half")
        terminal.type(" done\n")
        terminal.expect("Queued.")
        assert queued(client) == ["half done"]


def test_a_line_entered_ahead_of_an_approval_does_not_answer_it(server):
    with Terminal("chat", "-a", "scripted", script(["approve", "run"])) as terminal:
        terminal.type("y\n")
        terminal.expect("Allow? [y/n] ")
        terminal.type("n\n")
        terminal.expect("[False]\nNot sent: y\n")
