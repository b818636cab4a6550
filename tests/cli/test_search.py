def test_search_prints_where_and_what(client, greenroom):
    first = client.ask("the needle\x1b[2J is\nhere", agent="echo")
    first.text()
    assert [hit.role for hit in client.search("needle")] == ["assistant", "user"]
    client.ask("another needle", agent="echo").text()

    ran = greenroom("search", "NEEDLE", "here", "--limit", 1)
    heading, snippet = ran.out.splitlines()
    assert heading.startswith(first.session_id[:8]) and heading.endswith("assistant, just now")
    assert snippet == "  You said: the needle\\x1b[2J is here"
    assert "--limit 0" in ran.err

    assert len(greenroom("search", "needle", "--json").json()) == 4
    assert len(greenroom("search", "needle", "--session", first.session_id[:8], "--json").json()) == 2
    assert greenroom("search", "haystack") == (0, "", "No message matches.\n")
