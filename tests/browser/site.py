"""A `greenroom serve` process, and the browser tabs that use it."""

import json
import time
import uuid

import httpx
from playwright.sync_api import expect

from tests.support.api import SESSIONS, SHELL, blocks, ok
from tests.support.servers import ServerProcess

PATIENCE = 60_000  # milliseconds


def eventually(probe):
    deadline = time.monotonic() + PATIENCE / 1000
    while not (result := probe()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Site(ServerProcess):
    def __init__(self, browser, folder, config="", env=lambda url: {}):
        """`env` gives further variables, from the URL that the server will have."""
        super().__init__(folder, config=config)
        self.env |= env(self.url)
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.key}", "Connection": "close"},
            timeout=PATIENCE / 1000,
            trust_env=False,
        )
        self._browser, self._profiles, self.faults = browser, [], []

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        for profile in self._profiles:
            profile.close()
        self.http.close()
        super().__exit__()
        assert self.faults == []

    def profile(self, **options):
        """A browser with storage of its own."""
        profile = self._browser.new_context(**options)
        profile.set_default_timeout(PATIENCE)
        profile.on("weberror", lambda error: self.faults.append(error.error))
        profile.on("console", lambda m: "Content Security Policy" in m.text and self.faults.append(m.text))
        self._profiles.append(profile)
        return profile

    def link(self, key=None):
        return ok(self.http.post("/v1/auth/links", headers={"Authorization": f"Bearer {key or self.key}"}))[
            "url"
        ]

    def sign_in(self, key=None, profile=None):
        tab = Tab(profile or self.profile(), self.link(key))
        expect(tab.page.locator(".presence")).to_have_attribute("data-online", "true")
        return tab

    def new_key(self, actor, role=None, **fields):
        """Its secret and id. `role` is on the Workspace `app`."""
        issued = ok(self.http.post("/v1/admin/keys", json={"tenant": "default", "actor": actor, **fields}))
        if role:
            ok(self.http.put("/v1/agents/workspaces/app/grants", json={"actor": actor, "role": role}))
        return issued["secret"], issued["credential"]["id"]

    def command(self, method, **body):
        body = json.dumps({"idempotencyKey": str(uuid.uuid4()), **body})
        return ok(
            self.http.post(f"{SHELL}/{method}", content=body, headers={"Content-Type": "application/json"})
        )

    def create(self, text=None, agent="scripted", title="A Session"):
        """A Session in the Workspace `app`."""
        body = {"input": blocks(text)} if text else {}
        created = self.command(
            "sessions/create", agentId=agent, title=title, workspace={"workspaceId": "app"}, **body
        )
        return created["sessionId"]

    def submit(self, session, text, **options):
        self.command("turns/submit", sessionId=session, input=blocks(text), **options)

    def read(self, path=""):
        return ok(self.http.get(f"{SESSIONS}/{path}".rstrip("/")))

    def wait_idle(self, session):
        """Until no Turn runs, and the Items hold every event."""

        def idle():
            found = self.read(session)
            busy = "active_turn" in found or "queue" in found
            return not busy and found["snapshot_through_sequence"] == found["last_event_id"]

        eventually(idle)

    def answer_on_disk(self, session):
        self.wait_idle(session)
        parts = [part for item in self.read(f"{session}/export")["data"] for part in item["content"]]
        return "".join(part["text"] for part in parts if part["type"] == "output_text")


class Tab:
    """The web shell, found as a screen reader would find it."""

    def __init__(self, profile, url):
        self.profile = profile
        self.page = page = profile.new_page()
        self.sidebar = page.get_by_role("navigation", name="Sessions")
        self.transcript = page.get_by_role("log")
        self.prompts = self.transcript.get_by_label("Prompt", exact=True)
        self.answers = self.transcript.get_by_label("Answer", exact=True)
        self.tools = self.transcript.get_by_role("region")
        self.approval = page.get_by_role("region", name="Approval", exact=True)
        self.queue = page.get_by_role("region", name="Queue")
        self.composer = page.get_by_role("textbox", name="Prompt")
        self.heading = page.get_by_role("heading", level=1)
        page.goto(url)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def open(self, session):
        self.page.evaluate("id => location.hash = `#/sessions/${id}`", session)
        expect(self.transcript).to_be_visible()
        return self

    def another(self):
        return Tab(self.profile, self.page.url)

    def send(self, text):
        self.composer.fill(text)
        self.button("Send").click()

    def choose(self, entry, confirm=False):
        """An entry of the Session's menu."""
        self.page.bring_to_front()  # behind another tab it draws, and so is clicked, once a second
        self.button("Session menu").click()
        self.button(entry).click()
        if confirm:
            self.page.get_by_role("dialog").get_by_role("button", name=entry).click()

    def download(self, start):
        with self.page.expect_download() as download:
            start()
        return download.value.path().read_bytes()

    def wait_for_more_text(self):
        """Until the one answer has grown."""
        length = len(self.answers.text_content())
        eventually(lambda: len(self.answers.text_content()) > length)
