import json
import os
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.api import ok
from tests.support.postgres import free_port
from tests.support.servers import ROOT

from .site import eventually

EXAMPLE = ROOT / "examples" / "front_end"


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.slow
def test_a_page_on_another_origin_chats_and_outlives_a_restart(open_site, tmp_path):
    origin = f"http://127.0.0.1:{(port := free_port())}"
    site = open_site(
        env=lambda url: {
            "GREENROOM_CONFIG": str(EXAMPLE / "greenroom.toml"),
            "GREENROOM_PORT": url.rpartition(":")[2],
            "GREENROOM_DATA_DIR": str(tmp_path / "data"),
            "GREENROOM_ALLOWED_ORIGINS": json.dumps([origin]),
        }
    )
    key, key_id = site.new_key("backend", delegate=True)
    env = os.environ | {"GREENROOM_URL": site.url, "GREENROOM_API_KEY": key, "PORT": str(port)}
    backend = subprocess.Popen([sys.executable, EXAMPLE / "backend.py"], env=env)
    try:
        eventually(lambda: listening(port))
        page = site.profile().new_page()
        page.goto(origin)
        lines, expected = page.get_by_role("log").locator("p"), []

        def chat(text):
            page.get_by_label("Prompt").fill(text)
            page.get_by_role("button", name="Send").click()
            expected.extend([text, f"visitor said: {text}"])
            expect(lines).to_have_text(expected)
            site.wait_idle(site.read()["data"][0]["id"])

        chat("<b>hello</b> there")
        site.kill()
        site.start()
        chat("still here")
        page.reload()
        expect(lines).to_have_text(expected)

        ok(site.http.delete(f"/v1/admin/keys/{key_id}"))
        expect(page.get_by_role("alert")).to_have_text("The backend gave no token.")
    finally:
        backend.kill()
        backend.wait()
