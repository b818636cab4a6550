from playwright.sync_api import expect

from tests.support.agents import script

from .site import eventually

RECORD_NOTIFICATIONS = """
window.notified = [];
window.Notification = class extends Notification {
  static permission = "granted"; // the headless shell says "denied" whatever it was given
  constructor(title, options) {
    super(title, options);
    notified.push([title, options.body]);
  }
};
"""


def test_rename_export_close_archive_and_delete(site, tab):
    tool = {"name": "read", "output": "a ``` fence", "status": "completed"}
    session = site.create(script(["say", "Before."], ["tool", tool], ["say", "After."]))
    other = tab.another().open(session)
    tab.open(session).choose("Rename")
    tab.page.keyboard.type("Renamed")
    tab.page.keyboard.press("Enter")
    expect(other.heading).to_have_text("Renamed")

    site.wait_idle(session)
    exported = tab.download(lambda: tab.choose("Export as Markdown")).decode()
    assert exported.startswith("# Renamed\n")
    assert exported.endswith("Before.\n\n### read (completed)\n\n``````\na ``` fence\n``````\n\nAfter.\n")

    tab.choose("Close", confirm=True)
    expect(other.sidebar).to_contain_text("Closed")
    expect(other.composer).to_have_count(0)
    tab.choose("Archive")
    expect(other.sidebar).not_to_contain_text("Renamed")
    other.button("Show archived Sessions").click()
    expect(other.sidebar).to_contain_text("Renamed")
    tab.choose("Unarchive")
    expect(other.sidebar).to_have_text("Nothing is archived.")

    tab.choose("Delete", confirm=True)
    expect(tab.heading).to_have_text("New Session")
    expect(other.page.get_by_text("This Session is not available")).to_be_visible()
    assert site.read()["data"] == []


def test_the_sidebar_pages_and_searches(site):
    for number in range(60):
        site.create(title=f"Topic {number}.")
    tab = site.sign_in()
    links = tab.sidebar.get_by_role("link")
    expect(links).to_have_count(50)
    tab.page.get_by_label("Search titles").fill("topic 0.")
    expect(links).to_have_count(1)
    tab.page.get_by_label("Search titles").clear()
    expect(links).to_have_count(51)
    tab.button("Show older Sessions").click()
    expect(links).to_have_count(60)


def test_a_background_session_notifies_when_it_blocks_and_when_it_ends(site):
    profile = site.profile(permissions=["notifications"])
    profile.add_init_script(RECORD_NOTIFICATIONS)
    tab = site.sign_in(profile=profile)
    expect(tab.sidebar).to_contain_text("No Sessions yet")
    session = site.create(script(["approve", "deploy"]), title="Elsewhere")
    expect(tab.sidebar).to_contain_text("Needs approval")
    site.command("turns/cancel", sessionId=session, turnId=site.read(session)["active_turn"]["id"])
    eventually(lambda: tab.page.evaluate("notified.length") > 1)
    assert tab.page.evaluate("notified") == [
        ["Elsewhere", "Needs your approval"],
        ["Elsewhere", "Turn cancelled"],
    ]


def test_on_a_phone_the_sidebar_is_a_drawer_and_nothing_overflows(site):
    wide = "w" * 300
    site.create(
        script(["say", f"{wide}\n\n```\n{wide}\n```"], ["approve", "run", {"command": wide}]),
        title=wide[:200],
    )
    phone = site.profile(viewport={"width": 360, "height": 700}, is_mobile=True, has_touch=True)
    tab = site.sign_in(profile=phone)
    expect(tab.sidebar).to_be_hidden()
    tab.button("Show Sessions").tap()
    tab.sidebar.get_by_role("link").tap()
    expect(tab.sidebar).to_be_hidden()
    for name in "Allow", "Deny", "Stop", "Session menu":
        expect(tab.button(name)).to_be_in_viewport(ratio=1)
    assert tab.transcript.evaluate("log => log.scrollWidth") <= 360
    tab.button("Allow").tap()
    expect(tab.answers.last).to_have_text("[True]")
