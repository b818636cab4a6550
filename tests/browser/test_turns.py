import re

import pytest
from playwright.sync_api import expect

from tests.support.agents import script


def test_a_turn_streams_as_markdown_and_can_be_stopped(site, tab):
    tab.page.get_by_label("Agent").select_option("scripted")
    tab.page.get_by_label("Workspace").select_option("app")
    markdown = "# Plan\n\n1. one\n\n2. **two**\n\n```python\ndef f():\n\n    pass\n```\n\n"
    markdown += "| a |\n|---|\n| b &amp; c |\n\nend"
    pieces = [["say", markdown[start : start + 3]] for start in range(0, len(markdown), 3)]
    tab.composer.fill(script(["think", "Let me *see*."], *pieces, "hang"))
    tab.composer.press("Enter")

    expect(tab.answers).to_contain_text("end")
    expect(tab.answers.get_by_role("heading")).to_have_text("Plan")
    expect(tab.answers.locator("ol > li")).to_have_text(["one", "two"])
    expect(tab.answers.locator(".hljs-keyword")).to_have_text(["def", "pass"])
    expect(tab.answers.get_by_role("cell")).to_have_text("b & c")
    expect(tab.sidebar).to_contain_text("Running")
    expect(tab.transcript.locator("em")).to_have_count(0)
    tab.transcript.get_by_text("Reasoning").click()
    expect(tab.transcript.locator("em")).to_have_text("see")

    tab.button("Stop").click()
    expect(tab.transcript).to_contain_text("Stopped")
    expect(tab.sidebar).not_to_contain_text("Running")
    (session,) = site.read()["data"]
    assert session["workspace"]["workspace_id"] == "app"
    assert session["metadata"]["title"].startswith('[["think", "Let me')
    assert tab.page.url.endswith(f"#/sessions/{session['id']}")

    tab.send(script(["raise", "oops"]))
    expect(tab.transcript).to_contain_text("The agent raised ValueError")


@pytest.mark.slow
def test_markdown_that_streams_in_equals_markdown_that_is_loaded(open_site):
    site = open_site('[agents.typist]\npython = "tests.browser.agents:typist"')
    markdown = (
        "Title\n=====\n\n1. a\n\n2. b\n\n   more\n\n10. c\n\n> quoted\nlazily\n\n    indented\n\n    code\n\n"
        "~~~js\nlet a\n\nlet b\n~~~\n\nx | y\n--|--\n1 | 2\n\n- [x] done\n- not\n\n***\n\nend"
    )
    tab = site.sign_in().open(session := site.create(agent="typist"))
    site.submit(session, markdown)
    expect(tab.answers).to_contain_text("end")
    streamed = tab.answers.inner_html()
    tab.button("Stop").click()
    site.wait_idle(session)
    tab.page.reload()
    assert tab.answers.inner_html() == streamed


def test_a_command_runs_only_if_allowed_and_its_output_downloads(site, tab):
    tab.open(site.create(agent="shell"))
    tab.send("touch denied")
    expect(tab.approval.locator("pre")).to_have_text("touch denied")
    expect(tab.sidebar).to_contain_text("Needs approval")
    expect(tab.page).to_have_title(re.compile(r"^\(1\) "))
    tab.button("Deny").click()
    expect(tab.tools).to_contain_text("Not approved")
    assert not (site.folder / "app" / "denied").exists()

    tab.send(r"printf '\033[31mre''d\033[0m\n'; until [ -e go ]; do sleep .05; done; seq 100000; exit 3")
    tab.button("Allow").click()
    card = tab.tools.last
    expect(card.locator(".ansi-red")).to_have_text("red")
    expect(card).to_contain_text("Running")
    (site.folder / "app" / "go").touch()
    expect(card).to_contain_text("Exit 3")
    expect(card.get_by_label("Output")).to_contain_text("99999")
    whole = "\033[31mred\033[0m\n" + "".join(f"{number}\n" for number in range(1, 100_001))
    assert tab.download(tab.button("Download stdout").click) == whole.encode()


def test_an_approval_shows_all_of_its_input(site, tab):
    command = f"echo {'x' * 20_000} \u202e; the-very-end"
    tab.open(site.create(script(["approve", "run", {"command": command, "directory": "/etc"}])))
    expect(tab.approval.locator("pre")).to_have_text(command.replace("\u202e", "U+202E"))
    expect(tab.approval.get_by_role("definition")).to_have_text("/etc")
    expect(tab.button("Allow")).to_be_in_viewport()


def test_a_question_is_answered_with_one_of_its_choices(site, tab):
    tab.open(site.create(script(["ask", "Which one?", ["Left", "Right"]])))
    expect(tab.page.get_by_role("region", name="Question")).to_contain_text("Which one?")
    tab.button("Right").click()
    expect(tab.answers).to_have_text("[Right]")


def test_a_question_shows_what_its_choices_mean(open_site):
    site = open_site('[agents.painter]\npython = "tests.browser.agents:painter"')
    tab = site.sign_in().open(site.create("Paint it.", agent="painter"))
    expect(tab.page.get_by_role("region", name="Question").get_by_role("definition")).to_have_text(
        ["Cool and calm"]
    )
    tab.button("Ochre").click()
    expect(tab.answers).to_have_text("1")


def test_agents_that_do_not_ask_or_do_not_start_are_marked(open_site):
    site = open_site(
        '[agents.bold]\npython = "tests.support.agents:echo"\napproval = "yolo"\n'
        '[agents.broken]\nacp = ["false"]'
    )
    tab = site.sign_in()
    warning = tab.page.get_by_text("without asking")
    tab.page.get_by_label("Agent").select_option("echo")
    expect(warning).to_have_count(0)
    tab.page.get_by_label("Agent").select_option("bold")
    expect(warning).to_be_visible()
    tab.open(site.create("hello", agent="broken"))
    expect(tab.transcript).to_contain_text("The agent could not start")


def test_two_tabs_stay_in_step(site, tab):
    other = tab.open(site.create()).another()
    expect(other.transcript).to_contain_text("Nothing here yet")
    tab.send(script(["count", 50], ["approve", "deploy"]))
    other.button("Allow").click()
    for each in tab, other:
        expect(each.answers).to_have_text(["".join(f"{number}," for number in range(50)), "[True]"])
        expect(each.approval).to_have_count(0)


@pytest.mark.slow_on_postgres
@pytest.mark.slow
def test_the_tenth_tab_loads_and_approves(database_url, open_site):
    site = open_site(env=lambda url: {"GREENROOM_DATABASE": database_url})
    tab = site.sign_in()
    tabs = [tab.open(site.create(script(["approve", "deploy"])))]
    tabs += [tab.another() for _ in range(9)]
    for each in tabs:
        expect(each.approval).to_be_visible()
    tabs[-1].button("Allow").click()
    for each in tabs:
        expect(each.answers).to_have_text("[True]")


@pytest.mark.parametrize(("width", "height"), [(667, 375), (375, 667), (568, 300)])
@pytest.mark.slow
def test_on_a_short_screen_the_queue_and_the_draft_leave_room_for_what_is_approved(site, width, height):
    profile = site.profile(viewport={"width": width, "height": height}, has_touch=True, is_mobile=True)
    tab = site.sign_in(profile=profile).open(session := site.create())
    site.submit(session, script(["approve", "run", {"command": "echo one\necho two\nrm -rf build"}]))
    for number in range(6):
        site.submit(session, f"Prompt {number}", queue=True)
    expect(tab.page.locator(".queue li")).to_have_count(6)
    tab.composer.fill("A line of the draft\n" * 6)
    expect(tab.approval.locator("pre")).to_be_in_viewport(ratio=0.99)
    expect(tab.button("Allow")).to_be_in_viewport()
    tab.button("Stop").click()
    expect(tab.approval).to_have_count(0)
