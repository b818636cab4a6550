import pytest
from playwright.sync_api import expect

from tests.support.agents import script

from .site import eventually


@pytest.mark.slow
def test_history_opens_at_the_end_and_loads_on_scroll_without_jumping(site, tab):
    session = site.create()
    for number in range(130):
        site.submit(session, script(["say", f"Answer {number}"]))
        eventually(lambda: "active_turn" not in site.read(session))
    site.wait_idle(session)
    tab.open(session)
    expect(tab.answers.last).to_be_in_viewport()
    expect(tab.answers).to_have_count(50)

    tab.transcript.get_by_text("Answer 81", exact=True).scroll_into_view_if_needed()
    expect(tab.answers).to_have_count(100)
    expect(tab.transcript.get_by_text("Answer 81", exact=True)).to_be_in_viewport()

    # A retraction ends the cursor of the older pages.
    site.submit(session, script(["say", "Wrong"], "retract", ["say", "Answer 130\n\n" + "line\n" * 100]))
    site.wait_idle(session)
    expect(tab.answers).to_have_count(101)
    expect(tab.transcript.get_by_text("Answer 81", exact=True)).to_be_in_viewport()

    def scrolled_to_the_start():
        tab.transcript.evaluate("log => log.scrollTo(0, -log.scrollHeight)")
        return tab.page.get_by_text("Loading older messages").count() == 0

    eventually(scrolled_to_the_start)
    expect(tab.answers.locator("p:first-child")).to_have_text([f"Answer {number}" for number in range(131)])
    tab.button("Go to the newest message").click()
    expect(tab.answers.last).to_be_in_viewport()


@pytest.mark.slow
def test_an_answer_that_began_pages_of_tools_ago_is_whole(site, tab):
    tools = [["tool", {"name": f"tool {number}"}] for number in range(600)]
    session = site.create(script(["say", "First."], *tools, ["say", "Last."]))
    site.wait_idle(session)
    # Of so long a transcript, the page holds only what is near the screen, and the end.
    expect(tab.open(session).answers).to_have_text(["Last."])
    expect(tab.answers).to_be_in_viewport()
    tab.transcript.evaluate("log => log.scrollTo(0, -log.scrollHeight)")
    expect(tab.answers).to_have_text(["First.", "Last."])
    expect(tab.prompts).to_be_in_viewport()
    assert tab.tools.count() < 200


def test_a_message_too_large_for_a_page_is_read_from_the_log(open_site):
    site = open_site('[agents.verbose]\npython = "tests.browser.agents:verbose"')
    session = site.create("Go on.", agent="verbose")
    site.wait_idle(session)
    assert site.http.get(f"/v1/agents/sessions/{session}/transcript").status_code == 413
    tab = site.sign_in().open(session)
    expect(tab.prompts).to_have_text("Go on.")
    expect(tab.answers).to_contain_text("Show all 9,000,008 characters")
    expect(tab.answers).to_contain_text("The end.")
