import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from .site import PATIENCE, Site

BUILDS = ["chromium-headless-shell", "chromium", "chromium-browser"]  # the lightest first
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


# Not for the whole session: while Playwright runs, this thread has an asyncio loop.
@pytest.fixture(scope="package")
def browser():
    if (path := next(filter(None, map(shutil.which, BUILDS)), None)) is None:
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        # The name is for a plain HTTP origin that is not a secure context.
        yield playwright.chromium.launch(
            executable_path=path, args=[*QUIET, "--host-resolver-rules=MAP greenroom.test 127.0.0.1"]
        )


@pytest.fixture
def open_site(browser, tmp_path):
    """`open_site(config, env)` starts a server. No page of it may raise, or break the CSP."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Site(browser, tmp_path, *args, **options))


@pytest.fixture
def site(open_site):
    return open_site()


@pytest.fixture
def tab(site):
    """The administrator's web shell."""
    return site.sign_in()
