from playwright.sync_api import expect

from tests.support.agents import script


def test_every_viewer_sees_the_queue_and_an_operator_steers_it(site, tab):
    tab.open(session := site.create(script("hang")))
    for text in "One", "Two", "Three":
        tab.composer.fill(script(["say", text]))
        tab.button("Add to the queue").click()
        expect(tab.composer).to_have_value("")
    reader = site.sign_in(site.new_key("rita", "reader")[0]).open(session)
    expect(reader.queue.get_by_role("listitem")).to_contain_text(["One", "Two", "Three"])
    expect(reader.queue.get_by_role("listitem").first).to_contain_text("admin")

    tab.button("Withdraw").nth(1).click()
    tab.button("Stop").click()
    for viewer in tab, reader:
        expect(viewer.queue).to_contain_text("Paused, with 2 waiting")
        expect(viewer.queue.get_by_role("listitem")).to_contain_text(["One", "Three"])
    expect(reader.queue.get_by_role("button")).to_have_count(0)
    expect(reader.button("Fork from here")).to_have_count(0)

    tab.button("Resume").click()
    for viewer in tab, reader:
        expect(viewer.answers).to_have_text(["One", "Three"])
        expect(viewer.queue).to_have_count(0)


def test_usage_is_shown_and_a_turn_is_forked_onto_another_agent(open_site):
    site = open_site('[agents.counted]\npython = "tests.browser.agents:counted"')
    tab = site.sign_in().open(site.create("first", agent="counted", title="Plans"))
    expect(tab.button("Fork from here")).to_have_count(1)
    tab.send("second")
    for _ in "live", "reloaded":
        expect(tab.transcript.get_by_text("1.2K tokens in, 34 out")).to_have_count(2)
        expect(tab.page.locator("hgroup")).to_contain_text("2.4K tokens in, 68 out")
        tab.page.reload()

    tab.button("Fork from here").first.click()
    dialog = tab.page.get_by_role("dialog")
    expect(dialog).to_contain_text("Files are not rewound")
    dialog.get_by_label("Agent").select_option("echo")
    tab.button("Fork").click()
    expect(tab.heading).to_have_text("Fork of Plans")
    expect(tab.answers).to_have_text(["Counted: first"])
    tab.send("other")
    expect(tab.answers).to_have_text(["Counted: first", "You said: other"])
    tab.page.get_by_role("link", name="Original Session").click()
    expect(tab.answers).to_have_text(["Counted: first", "Counted: second"])


def test_no_time_is_shown_until_a_turn_has_ended(open_site):
    site = open_site('[agents.spender]\npython = "tests.browser.agents:spender"')
    tab = site.sign_in().open(site.create("Go.", agent="spender"))
    expect(tab.page.locator("hgroup p")).to_have_text("spender in app · 1.2K tokens in, 34 out")
