from playwright.sync_api import expect

from tests.support.agents import script
from tests.support.api import ok

from .site import Tab

SIGN_IN = "Sign in to Greenroom"


def test_a_link_signs_in_once_and_leaves_no_trace(site):
    link = site.link()
    profile, requested = site.profile(), []
    profile.on("request", lambda request: requested.append(request.url.partition("#")[0]))
    tab = Tab(profile, link)
    expect(tab.composer).to_be_visible()
    assert tab.page.url == f"{site.url}/#/"
    tab.page.reload()
    expect(tab.composer).to_be_visible()
    assert profile.cookies() == []
    assert all(url.startswith(site.url) and "gr_" not in url for url in requested)
    assert "gr_" not in site.log.read_text()

    stranger = Tab(site.profile(), link)
    expect(stranger.page.get_by_role("alert")).to_contain_text("unknown, used or expired")


def test_a_pasted_key_is_traded_for_a_token_that_signing_out_revokes(site):
    tab = Tab(site.profile(), f"{site.url}/#/sessions/{site.create(title='Linked to')}")
    field = tab.page.get_by_label("Key or link")
    field.fill("wrong")
    field.press("Enter")
    expect(tab.page.get_by_role("alert")).to_contain_text("unknown, used or expired")
    field.fill(site.key)
    field.press("Enter")
    expect(tab.heading).to_have_text("Linked to")
    (token,) = tab.page.evaluate("Object.values(localStorage)")
    assert token.startswith("gr_sign_in_")

    other = tab.another()
    expect(other.heading).to_have_text("Linked to")
    tab.button("Sign out").click()
    for each in tab, other:
        expect(each.heading).to_have_text(SIGN_IN)
    assert site.http.get("/v1/auth/me", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_revoking_the_key_signs_out_mid_stream(site):
    key, key_id = site.new_key("second", "operator")
    tab = site.sign_in(key).open(site.create(script(["count", 100_000, 0.01])))
    tab.wait_for_more_text()
    ok(site.http.delete(f"/v1/admin/keys/{key_id}"))
    expect(tab.page.get_by_role("alert")).to_contain_text("expired or was revoked")
    expect(tab.transcript).to_have_count(0)
    assert tab.page.evaluate("localStorage.length") == 0


def test_a_reader_gets_no_controls_and_loses_the_session_with_the_grant(site):
    key, _ = site.new_key("second", "reader")
    tab = site.sign_in(key).open(site.create(script(["approve", "deploy", {"target": "staging"}])))
    expect(tab.approval).to_contain_text("staging")
    expect(tab.approval).to_contain_text("Waiting for an operator")
    tab.button("Session menu").click()
    expect(tab.page.get_by_role("main").get_by_role("button")).to_have_text(
        ["", "Search this Session", "Export as Markdown"]
    )
    expect(tab.composer).to_have_count(0)

    ok(site.http.delete("/v1/agents/workspaces/app/grants", params={"actor": "second"}))
    expect(tab.page.get_by_text("This Session is not available")).to_be_visible()
    expect(tab.sidebar.get_by_role("link")).to_have_count(0)


def test_it_works_under_a_url_prefix_on_plain_http(open_site):
    site = open_site(
        env=lambda url: {"GREENROOM_PUBLIC_URL": f"{url.replace('127.0.0.1', 'greenroom.test')}/team/agents"}
    )
    base = site.env["GREENROOM_PUBLIC_URL"]
    profile, requested = site.profile(), []
    profile.on("request", lambda request: requested.append(request.url))
    tab = Tab(profile, site.link().replace("/#", "#"))
    tab.page.get_by_label("Agent").select_option("scripted")
    assert not tab.page.evaluate("isSecureContext")
    tab.send(script(["say", "```\ncopied text\n```"], ["run", "echo prefixed"]))
    tab.button("Allow").click()
    assert tab.download(tab.button("Download stdout").click) == b"prefixed\n"
    tab.button("Copy code").click()
    tab.composer.press("ControlOrMeta+V")
    expect(tab.composer).to_have_value("copied text")
    assert tab.page.url.startswith(f"{base}/#/sessions/")
    assert all(url.startswith(base) for url in requested)
