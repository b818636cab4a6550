"""One gesture presses one button, whatever takes that button's place meanwhile."""

from playwright.sync_api import expect

from tests.support.agents import script

TWO_APPROVALS = script(["approve", "run", {"command": "ls"}], ["approve", "run", {"command": "rm"}])


def middle(button):
    expect(button).to_be_enabled()
    box = button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def second_click(button):
    """The second half of a double click, however long after the first."""
    mouse = button.page.mouse
    mouse.move(*middle(button))
    mouse.down(click_count=2)
    mouse.up(click_count=2)


def test_a_double_click_does_not_approve_the_next_command(site, tab):
    tab.open(site.create(TWO_APPROVALS))
    tab.button("Allow").click()
    expect(tab.approval.locator("pre")).to_have_text("rm")
    second_click(tab.button("Allow"))
    tab.button("Deny").click()
    expect(tab.answers).to_have_text(["[True]", "[False]"])


def test_a_double_tap_does_not_approve_the_next_command(site):
    profile = site.profile(has_touch=True, is_mobile=True)
    profile.clock.set_fixed_time("2030-01-01")
    tab = site.sign_in(profile=profile).open(site.create(TWO_APPROVALS))
    tab.button("Allow").tap()
    expect(tab.approval.locator("pre")).to_have_text("rm")
    tab.button("Allow").tap()
    profile.clock.set_fixed_time("2030-01-02")
    tab.button("Deny").tap()
    expect(tab.answers).to_have_text(["[True]", "[False]"])


def test_a_double_click_neither_stops_the_turn_it_sent_nor_withdraws_two_prompts(site, tab):
    tab.open(session := site.create())
    tab.send(script(["approve", "run"]))
    expect(tab.approval).to_be_visible()
    second_click(tab.button("Stop"))
    for text in "One", "Two":
        site.submit(session, script(["say", text]), queue=True)
    expect(tab.button("Withdraw")).to_have_count(2)
    tab.button("Withdraw").first.click()
    expect(tab.button("Withdraw")).to_have_count(1)
    second_click(tab.button("Withdraw"))
    tab.button("Allow").click()
    expect(tab.answers).to_have_text(["[True]", "Two"])


def test_a_held_enter_does_not_confirm_the_dialog_that_it_opened(site, tab):
    tab.open(site.create())
    tab.button("Session menu").click()
    tab.button("Rename").focus()
    tab.page.keyboard.down("Enter")
    expect(field := tab.page.get_by_role("dialog").get_by_role("textbox")).to_be_focused()
    field.fill("Too soon")
    tab.page.keyboard.down("Enter")
    tab.page.keyboard.up("Enter")
    field.fill("Meant")
    tab.page.get_by_role("dialog").get_by_role("button", name="Rename").click()
    expect(tab.heading).to_have_text("Meant")
