"""Whatever happens to the page, the socket or the server, the text shown ends up as the text on disk."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.agents import script

from .site import eventually

ENDLESS = script(["count", 1_000_000, 0.005])


class Wire:
    """Carries a profile's WebSocket, and can cut it."""

    def __init__(self, profile):
        self.down = False
        self.cut_at = lambda message: False  # asked of each message from the server
        self.sent, self.received = [], []
        profile.route_web_socket("**/ws", self._connect)

    def cut(self):
        self._page.close(code=4000)
        self._server.close()

    def _connect(self, page):
        if self.down:
            return page.close(code=4000)
        self._page, self._server = page, (server := page.connect_to_server())

        def from_page(text):
            self.sent.append(json.loads(text))
            server.send(text)

        def from_server(text):
            self.received.append(message := json.loads(text))
            self.cut() if self.cut_at(message) else page.send(text)

        page.on_message(from_page)
        server.on_message(from_server)
        return None


def wired(site):
    wire = Wire(profile := site.profile())
    return site.sign_in(profile=profile), wire


def test_reload_mid_stream(site, tab):
    session = site.create(ENDLESS)
    tab.open(session).composer.fill("A draft")
    for _ in range(3):
        tab.wait_for_more_text()
        tab.page.reload()
    tab.button("Stop").click()
    expect(tab.answers).to_have_text(site.answer_on_disk(session))
    expect(tab.composer).to_have_value("A draft")


@pytest.mark.slow
def test_server_kill_mid_stream(site, tab):
    session = site.create(ENDLESS)
    tab.open(session).wait_for_more_text()
    site.kill()
    expect(tab.page.get_by_text("Reconnecting")).to_be_visible()
    expect(tab.button("Stop")).to_be_disabled()
    shown = tab.answers.text_content()
    site.start()
    expect(tab.transcript).to_contain_text("The server stopped during this Turn")
    expect(tab.page.get_by_text("Reconnecting")).to_have_count(0)
    on_disk = site.answer_on_disk(session)
    assert on_disk.startswith(shown)
    expect(tab.answers).to_have_text(on_disk)
    tab.send(script(["say", "Back."]))
    expect(tab.answers).to_have_text([on_disk, "Back."])


def test_a_prompt_whose_response_is_lost_makes_one_turn(site):
    tab, wire = wired(site)
    tab.open(session := site.create(agent="echo"))
    wire.cut_at = lambda message: message.get("result", {}).get("replayed") is False
    tab.send("once")
    expect(tab.composer).to_have_value("")
    expect(tab.answers).to_have_text(["You said: once"])
    first, second = [message for message in wire.sent if message.get("method") == "turns/submit"]
    assert first == second
    assert len(site.read(f"{session}/turns")["data"]) == 1


def test_resync_after_the_replay_floor_has_passed_the_cursor(open_site):
    site = open_site("[events]\nreplay_floor_enabled = true\nreplay_floor_interval = 0.05")
    tab, wire = wired(site)
    tab.open(session := site.create("first", agent="echo"))
    expect(tab.button("Send")).to_be_visible()
    expect(tab.answers).to_have_text(["You said: first"])
    wire.down = True
    wire.cut()
    cursor = site.read(session)["last_event_id"]
    site.submit(session, "second")
    eventually(lambda: site.read(session)["replay_floor_sequence"] > cursor)
    wire.down = False
    expect(tab.answers).to_have_text(["You said: first", "You said: second"])
    assert "agent.session.resync_required" in [message["type"] for message in wire.received]


@pytest.mark.slow
def test_a_restored_server_is_shown_as_it_is_now(site):
    tab, wire = wired(site)
    tab.open(session := site.create("kept", agent="echo"))
    site.wait_idle(session)
    subprocess.run(
        [sys.executable, "-m", "greenroom", "backup", "backup"], cwd=site.folder, env=site.env, check=True
    )
    site.submit(session, "lost")
    site.create(title="Lost too")
    expect(tab.answers).to_have_text(["You said: kept", "You said: lost"])
    expect(tab.sidebar).to_contain_text("Lost too")

    wire.cut_at = lambda message: setattr(wire, "down", True) or True
    tab.send("of unknown outcome")
    expect(tab.page.get_by_text("Reconnecting")).to_be_visible()
    site.stop()
    site.env["GREENROOM_DATA_DIR"] = str(site.folder / "backup")
    site.start()
    for text in "other", "further":  # so that the tab's cursor is within the new log
        site.submit(session, text)
        site.wait_idle(session)
    wire.cut_at, wire.down = lambda message: False, False

    expect(tab.prompts).to_have_text(["kept", "other", "further"])
    expect(tab.sidebar).not_to_contain_text("Lost too")
    expect(tab.page.get_by_role("alert")).to_contain_text("restored from a backup")
    expect(tab.composer).to_have_value("of unknown outcome")
    assert len(site.read(f"{session}/turns")["data"]) == 3


def test_retracted_text_disappears(site, tab):
    tab.open(session := site.create())
    kept = ["say", "Kept."], ["tool", {"name": "look"}]
    site.submit(session, script(*kept, ["say", "Wrong."], ["approve", "x"], "retract", ["say", "Right."]))
    expect(tab.answers).to_have_text(["Kept.", "Wrong."])
    tab.button("Allow").click()
    expect(tab.answers).to_have_text(["Kept.", "Right."])
    site.wait_idle(session)
    tab.page.reload()
    expect(tab.answers).to_have_text(["Kept.", "Right."])
