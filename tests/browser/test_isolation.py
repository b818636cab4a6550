"""Text stays text, and other pages get nowhere."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.api import SHELL

MARKUP = '"><img id=x src=/x onerror=alert(1)><script id=x>alert(1)</script><style id=x>*{color:red}</style>'

ATTEMPTS = """async ([server, prefix, token]) => {
  const body = JSON.stringify({ idempotencyKey: "k", agentId: "echo" });
  const create = (options) =>
    fetch(`${server}${prefix}/sessions/create`, { method: "POST", body, ...options })
      .then((response) => response.type, () => "refused");
  return {
    storage: localStorage.length + document.cookie.length,
    simple: await create({ mode: "no-cors", credentials: "include" }),
    withToken: await create({
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}` },
    }),
    socket: await new Promise((resolve) => {
      const socket = new WebSocket(`${server.replace("http", "ws")}${prefix}/ws`);
      socket.onopen = () => resolve("open");
      socket.onerror = () => resolve("refused");
    }),
  };
}"""


@pytest.fixture
def neighbour(tmp_path):
    """The URL of an empty site on another loopback port, such as an agent's dev server."""
    (folder := tmp_path / "neighbour").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_page_on_another_loopback_port_gets_nowhere(site, tab, neighbour):
    (token,) = tab.page.evaluate("Object.values(localStorage)")
    page = tab.profile.new_page()
    page.goto(neighbour)
    outcomes = page.evaluate(ATTEMPTS, [site.url, SHELL, token])
    assert outcomes == {"storage": 0, "simple": "opaque", "withToken": "refused", "socket": "refused"}
    assert site.read()["data"] == []

    with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        page.set_content(f'<iframe src="{site.url}/"></iframe>')
    site.faults.clear()  # the refusal to be framed


def test_markup_in_every_text_field_stays_text(open_site):
    site = open_site(
        '[agents.parrot]\npython = "tests.browser.agents:parrot"\n'
        f'[workspaces.other]\npath = "app"\ndisplay_name = {json.dumps(MARKUP)}'
    )
    key, _ = site.new_key(MARKUP, "operator")
    # Without the CSP, which would hide a fault in the shell itself.
    tab = site.sign_in(key, site.profile(bypass_csp=True))
    page = tab.page

    def shows_as_text(*places):
        for place in places:
            expect(place).to_contain_text(MARKUP)
        expect(page.locator("#x")).to_have_count(0)

    tab.open(site.create(MARKUP, agent="parrot", title=MARKUP))
    tab.transcript.get_by_text("Reasoning").click()
    shows_as_text(tab.heading, tab.sidebar, page.locator(".actor"), tab.prompts, tab.answers)
    shows_as_text(page.locator(".reasoning .markdown"), tab.tools.get_by_label("Output"))
    for card in tab.tools, tab.approval:
        shows_as_text(*(card.locator(part) for part in (".path", ".added", ".command", "dt")))
    tab.button("Allow").click()
    shows_as_text(page.get_by_role("region", name="Question", exact=True).get_by_role("heading"))
    tab.button(MARKUP).click()
    shows_as_text(page.locator(".notice.warning"), page.locator(".notice.error"))
    tab.choose("Rename")
    expect(page.get_by_role("textbox", name="Title")).to_have_value(MARKUP)

    page = site.sign_in(profile=site.profile(bypass_csp=True)).page
    shows_as_text(page.get_by_label("Workspace"))


def test_markdown_loads_nothing_and_links_only_to_the_web(site, neighbour):
    tab = site.sign_in(profile=site.profile(bypass_csp=True))
    text = (
        f"![picture]({neighbour}/p.png) [script](javascript:alert(1)) [data](data:text/html,x) "
        f"[sign-in](#code=x) <javascript:alert(1)> [web]({neighbour}/)\n\n<iframe src={neighbour}></iframe>"
    )
    tab.open(session := site.create(text, agent="echo"))
    expect(tab.answers.get_by_role("link")).to_have_text(["Image: picture", "web"])
    expect(tab.answers).to_contain_text("<iframe src=")
    expect(tab.answers.locator("img, iframe")).to_have_count(0)
    site.wait_idle(session)
    site.submit(session, f"\n\n{'>' * 20_000} deep")
    expect(tab.answers.nth(1)).to_contain_text("deep")
