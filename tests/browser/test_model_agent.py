"""The built-in agent, as the web shell shows it."""

import pytest
from playwright.sync_api import expect

from tests.support.model import call, refuse, running_model, say


@pytest.fixture
def model():
    with running_model() as model:
        yield model


@pytest.fixture
def site(open_site, model):
    return open_site(f'[agents.local]\nmodel = "m"\nbase_url = "{model.url}"\nsandbox = false')


def test_an_approval_asked_before_a_kill_is_answered_after_it(site, tab, model):
    model.replies += [
        [say("Let me see."), call("run_shell_command", {"command": "echo ran >> log"})],
        [say("Done.")],
    ]
    tab.open(site.create("Go.", agent="local"))
    expect(tab.approval).to_contain_text("echo ran >> log")
    site.kill()
    expect(tab.button("Allow")).to_be_disabled()
    site.start()
    tab.button("Allow").click()
    for _ in "live", "reloaded":
        expect(tab.answers).to_have_text(["Let me see.", "Done."])
        expect(tab.tools).to_contain_text("Allowed by admin")
        tab.page.reload()
    assert (site.folder / "app" / "log").read_text() == "ran\n"


def test_parent_and_child_link_to_each_other_and_a_retry_shows_while_it_waits(site, tab, model):
    model.replies += [
        [call("delegate_task", {"task": "Count the files"})],
        [call("run_shell_command", {"command": "ls"})],
        [say("I may not.")],
        refuse(429, headers={"Retry-After": "30"}),
    ]
    tab.open(site.create("Go.", agent="local", title="The parent"))
    tab.tools.get_by_role("link", name="Open the child Session Needs approval").click()
    expect(tab.heading).not_to_have_text("The parent")
    tab.button("Deny").click()
    expect(tab.tools).to_contain_text("Denied by admin")
    expect(tab.answers).to_have_text(["I may not."])

    tab.page.get_by_role("link", name="Parent Session").click()
    expect(tab.heading).to_have_text("The parent")
    expect(tab.transcript.get_by_role("status")).to_contain_text("answered 429")
    expect(tab.transcript).not_to_contain_text("waiting for your answer")
    tab.button("Stop").click()
    expect(tab.transcript).to_contain_text("Stopped")
    expect(tab.transcript).not_to_contain_text("answered 429")
