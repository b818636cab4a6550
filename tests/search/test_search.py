"""Search as its callers see it."""

import json
import unicodedata

from tests.support.agents import script
from tests.support.api import SESSIONS, SHELL, ok, refusal
from tests.support.socket import open_socket

from .support import SEARCH, hits, indexed, snippets


async def test_a_turn_is_found_as_soon_as_it_has_ended(server, api):
    session = await api.create(title="Plans")
    await api.turn(session, "把数据库迁移到 loadUserProfile")

    answer, question = await hits(api, "数据 user_profile")
    items = await api.items(session)
    assert [question["item_id"], answer["item_id"]] == [item["id"] for item in items]
    assert question == {
        "object": "agent.search_hit",
        "session_id": session,
        "session_title": "Plans",
        "turn_id": items[0]["turn_id"],
        "item_id": items[0]["id"],
        "role": "user",
        "first_sequence": items[0]["first_sequence"],
        "created_at": items[0]["created_at"],
        "snippet": "把数据库迁移到 loadUserProfile",
        "highlights": [{"start": 1, "end": 3}, {"start": 12, "end": 23}],
    }
    jump = await api.read(f"{session}/items", after=answer["first_sequence"] - 1)
    assert jump["data"][0]["id"] == answer["item_id"]

    over_http = ok(await api.shell("search/query", query="迁移"))
    async with open_socket(api.url, api.key) as socket:
        assert await socket.call("search/query", query="迁移") == over_http
    assert [hit["role"] for hit in over_http["data"]] == ["assistant", "user"]


async def test_hangul_is_found_whether_or_not_its_letters_are_composed(api):
    spellings = [unicodedata.normalize(form, "한국어") for form in ("NFC", "NFD")]
    for spelling in spellings:
        await api.turn(await api.create(), f"{spelling}.txt")
        assert await hits(api, "txt")
    assert [len(await hits(api, spelling)) for spelling in spellings] == [4, 4]


async def test_pages_hold_each_message_once_and_newest_first(server, api):
    first, second = await api.create(), await api.create()
    for number in range(6):
        await api.turn(
            (first, second)[number % 2], f"needle {number} " + "and more needle " * 3000 * (number == 3)
        )
    await indexed(server)

    expected = [f"{lead}needle {number}" for number in range(5, -1, -1) for lead in ("You said: ", "")]
    for limit in (1, 5, 100):
        found = await snippets(api, "needle", limit=limit)
        assert [snippet.partition(" and")[0].strip() for snippet in found] == expected
    assert {hit["session_id"] for hit in await hits(api, "needle", session_id=first)} == {first}

    cursor = (await api.read(SEARCH, query="needle", limit=1))["next_cursor"]
    assert refusal(await api.get(SEARCH, params={"query": "more", "cursor": cursor})) == (
        400,
        "invalid_cursor",
    )


async def test_only_readable_sessions_are_searched(server, api):
    ann, bob = await server.actor("ann", role="operator"), await server.actor("bob", role="reader")
    stranger = await server.actor("ann", tenant="acme")
    shared, private = await ann.create(text="needle", workspace="app"), await ann.create(text="needle")
    foreign = await stranger.create(text="needle")
    guest = await server.client(ok(await ann.post("/v1/auth/tokens", json={"session_id": shared}))["secret"])
    await indexed(server)

    async def found_by(caller):
        return {hit["session_id"] for hit in await hits(caller, "needle")}

    assert await found_by(ann) == await found_by(api) == {shared, private}
    assert await found_by(bob) == await found_by(guest) == {shared}
    assert await found_by(stranger) == {foreign}
    for caller in bob, guest, stranger:
        response = await caller.get(SEARCH, params={"query": "needle", "session_id": private})
        assert refusal(response) == (404, "session_not_found")

    ok(await ann.command("DELETE", f"{SESSIONS}/{private}"))
    assert await found_by(api) == {shared}
    ok(await api.delete("/v1/agents/workspaces/app/grants", params={"actor": "ann"}))
    assert await found_by(ann) == await found_by(guest) == set()


async def test_a_query_is_text(server, api):
    session = await api.create()
    await api.turn(session, "this OR that, NOT near\0half\ud83dpair")

    async def count(query):
        body = json.dumps({"query": query})
        response = await api.post(
            f"{SHELL}/search/query", content=body, headers={"Content-Type": "application/json"}
        )
        return len(ok(response)["data"])

    for query in [
        '"this',
        "this:*",
        "NOT that",
        "NEAR(this that)",
        "-this & !that | 'or'",
        "near\0half",
        "half\ud83d",
    ]:
        assert await count(query) == 2, query
    for query in [
        "this OR missing",
        "thi*",
        "%",
        "_",
        "\0",
        "\udc00",
        "\\",
        "terms:this",
        "x " * 256,
        "aB" * 256,
    ]:
        assert await count(query) == 0, query
    assert await count("".join(map(chr, range(0x4E00, 0x5000)))) == 0
    assert len(ok(await api.get(f"{SEARCH}?query=near%00half"))["data"]) == 2
    assert (await api.get(f"{SEARCH}?query=%ED%A0%BD%FF")).status_code == 200
    for query in [" ", "x" * 513]:
        assert refusal(await api.get(SEARCH, params={"query": query})) == (400, "invalid_search_query")


async def test_only_what_was_said_in_an_ended_turn_is_found(serve):
    async def fickle(turn):
        await turn.say("withdrawn")
        await turn.retract()
        await turn.think("pondered")
        await turn.say("kept")
        raise ValueError("and then it failed")

    async with serve(agents={"fickle": fickle}) as server:
        api = server.api
        running = await api.create("scripted", script(["say", "unfinished"], "hang"))
        await api.turn(await api.create("fickle"), "go")
        assert [await snippets(api, word) for word in ("kept", "withdrawn", "pondered", "unfinished")] == [
            ["kept"],
            [],
            [],
            [],
        ]
        await api.cancel(running, (await api.read(running))["active_turn"]["id"])
        await indexed(server)
        assert len(await hits(api, "unfinished")) == 2
