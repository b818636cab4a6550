import pytest
from playwright.sync_api import expect

from tests.support.agents import script

from .site import eventually
from .test_recovery import wired

MARKED = "[...CSS.highlights.get('found')].map(range => range.toString())"


def search(tab, text):
    tab.page.keyboard.press("Control+k")
    tab.page.get_by_role("searchbox", name="Search messages").fill(text)
    return tab.page.get_by_role("list", name="Results").get_by_role("link")


@pytest.mark.slow
def test_search_pages_and_jumps_deep_into_a_long_session(open_site):
    site = open_site('[agents.toiler]\npython = "tests.browser.agents:toiler"')
    session = site.create(agent="toiler", title="Long")
    for number in range(30):
        site.submit(session, f"chore{number} 😀 <b>数据库</b>", queue=True)
    site.wait_idle(session)
    tab, wire = wired(site)

    hits = search(tab, "数据 done")
    expect(hits).to_have_count(20)
    expect(hits.first).to_contain_text("Done with chore29 😀 <b>数据库</b>")
    expect(hits.first.locator("mark")).to_have_text(["Done", "数据"])
    tab.button("Show more").click()
    expect(hits).to_have_count(30)
    expect(tab.button("Show more")).to_have_count(0)

    search(tab, "absent")
    expect(tab.page.get_by_text("No message matches")).to_be_visible()
    expect(search(tab, "chore8")).to_have_count(2)
    tab.page.keyboard.press("Enter")
    found = tab.transcript.locator("[aria-current]")
    expect(found).to_contain_text("Done with chore8")
    expect(found).to_be_in_viewport()
    assert tab.page.evaluate(MARKED) == ["chore8"]
    assert "chore20" not in str(
        [message.get("result") for message in wire.received if "items" in message.get("result", {})]
    )

    # Reading on loads later pages without moving the text, and ends at the live end.
    site.submit(session, "meanwhile")
    last = tab.prompts.nth(tab.prompts.count() - 1)
    count, text = tab.prompts.count(), last.text_content()
    last.scroll_into_view_if_needed()
    eventually(lambda: tab.transcript.evaluate("log => log.scrollBy(0, 1)") or tab.prompts.count() > count)
    expect(tab.prompts.filter(has_text=text)).to_be_in_viewport()

    def scrolled_to_the_end():
        tab.transcript.evaluate("log => log.scrollTo(0, 0)")
        return tab.page.get_by_text("Loading later messages").count() == 0

    eventually(scrolled_to_the_end)
    expect(tab.answers.last).to_have_text("Done with meanwhile")
    tab.send("live")
    expect(tab.answers.last).to_have_text("Done with live")

    tab.page.go_back()
    hits.last.click()
    expect(found).to_contain_text("chore8")
    tab.button("Go to the newest message").click()
    expect(tab.answers.last).to_have_text("Done with live")
    expect(tab.answers.last).to_be_in_viewport()


@pytest.mark.slow
def test_a_hit_within_a_huge_answer_is_shown(site, tab):
    filler = "and so on " * 15_000
    site.create("needle", agent="echo")
    session = site.create(script(["say", "First."], ["think", "Hm."], ["say", f"{filler}needle {filler}"]))
    site.wait_idle(session)
    eventually(lambda: len(site.http.get("/v1/agents/search?query=needle").json()["data"]) == 4)
    tab.open(session).choose("Search this Session")
    expect(tab.page.get_by_role("search")).to_contain_text("Only in")  # or Ctrl-K would search them all
    hits = search(tab, "needle")
    expect(hits).to_have_count(2)
    hits.filter(has_text="Answer").click()
    expect(tab.transcript.locator("[aria-current]")).to_contain_text("This is part of a long message")
    top = tab.page.evaluate("[...CSS.highlights.get('found')][0].getBoundingClientRect().top")
    assert 0 < top < tab.page.viewport_size["height"]
