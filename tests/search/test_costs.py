"""A search reads about as much as it returns, however much else is in the index."""

import pytest
import trio
import trio.testing

from greenroom_actors.search.terms import scope_term, word_terms
from greenroom_actors.usecases import search as usecase
from greenroom_storage.database import save
from greenroom_storage.queries import search
from greenroom_storage.records.search import Passage
from greenroom_storage.records.sessions import audience_of
from tests.contract.test_costs import measure_postgres, measure_sqlite
from tests.support.api import eventually, ok
from tests.support.ledger import ledger

from .support import SEARCH, hits


async def add_passages(server, session, audience, ids, text):
    terms = [*word_terms("default", text.split()), *(scope_term("default", s) for s in (audience, session))]
    made = [
        Passage(id, id, session, f"item_{id}", 0, "turn", "user", id, 0, text, " ".join(terms)) for id in ids
    ]
    await server.database.write(save, made)


async def test_ten_times_the_matches_of_others_make_no_search_dearer(server, database_url, monkeypatch):
    monkeypatch.setattr(search, "FEW", 100)
    ann, bob = await server.actor("ann"), await server.actor("bob")
    hers, his = await ann.create(), await bob.create()
    await add_passages(server, hers, "actor:ann", range(1, 6), "common rare")
    on_postgres = database_url.startswith("postgres")

    async def measure(tx, sql, args):
        if on_postgres:
            await tx.fetch("SET LOCAL enable_bitmapscan = on")
        cost, _ = await (measure_postgres if on_postgres else measure_sqlite)(tx, sql, args)
        return cost

    async def grow_and_measure(ids):
        await add_passages(server, his, "actor:bob", ids, "common")
        if on_postgres:
            await server.database.write(lambda tx: tx.fetch("ANALYZE passages"))
        costs = {}
        for name, api, params, count in [
            ("selective", server.api, {"query": "common rare"}, 5),
            ("few readable", ann, {"query": "common"}, 5),
            ("one Session", server.api, {"query": "common", "session_id": hers}, 5),
            ("common", bob, {"query": "common"}, 20),
        ]:
            with ledger(monkeypatch) as statements:
                assert len((await api.read(SEARCH, **params))["data"]) == count
            reads = [(sql, args) for sql, args in statements if "passages" in sql]
            costs[name] = sum([await server.database.snapshot(measure, *read) for read in reads])
        return costs

    small, large = await grow_and_measure(range(100, 1100)), await grow_and_measure(range(1100, 10100))
    if on_postgres:  # GIN lists the address of each match that the caller may read, but few rows are fetched
        assert large.pop("common") - 9000 <= small.pop("common")
    assert all(0 < large[name] < 2 * small[name] for name in small), (small, large)


async def test_many_matches_are_found_behind_newer_messages(server, api, monkeypatch):
    monkeypatch.setattr(search, "FEW", 4)
    monkeypatch.setattr(search, "RECENT", 10)
    session = await api.create()
    await add_passages(server, session, "actor:admin", range(1, 31), "old")
    await add_passages(server, session, "actor:admin", range(31, 61), "new")
    assert [hit["first_sequence"] for hit in await hits(api, "old", limit=7)] == [*range(30, 0, -1)]


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)  # FTS5 gives its matches in order
async def test_a_match_that_takes_too_long_is_cut_off_and_paging_still_finds_everything(
    server, api, monkeypatch
):
    slow = f"SELECT * FROM ({search._BY_INDEX}) AS listed, pg_sleep(30)"
    limits = {"_BY_INDEX": slow, "BRIEFLY_MS": 1, "AT_LENGTH_MS": 1, "RECENT": 2, "FAR": 7}
    for name, value in limits.items():
        monkeypatch.setattr(search, name, value)
    session = await api.create()
    await add_passages(server, session, "actor:admin", range(1, 11), "old")
    await add_passages(server, session, "actor:admin", range(11, 21), "new")
    await add_passages(server, session, "actor:admin", [21], "old" + " long" * 1000)
    first = await api.read(SEARCH, query="new")
    assert (first["data"], first["has_more"]) == ([], True)
    assert [hit["first_sequence"] for hit in await hits(api, "old", limit=4)] == [21, *range(10, 0, -1)]


async def test_many_grants_find_the_same_as_few(server, monkeypatch):
    ann, bob = await server.actor("ann", role="operator"), await server.actor("bob")
    await add_passages(server, await ann.create(), "actor:ann", [1], "word")
    await add_passages(server, await ann.create(workspace="app"), audience_of("app", "ann"), [2], "word")
    await add_passages(server, await bob.create(), "actor:bob", range(3, 100), "word")
    for most in 2, 1:
        monkeypatch.setattr(search, "MAX_SCOPES", most)
        page = await ann.read(SEARCH, query="word", limit=2)
        assert ([hit["first_sequence"] for hit in page["data"]], page["has_more"]) == ([2, 1], False)


async def test_one_actors_searches_take_one_connection(server, api, monkeypatch):
    snapshot, running, go = server.database.snapshot, [], trio.Event()

    async def held(query, *args):
        running.append(query)
        await go.wait()
        return await snapshot(query, *args)

    async def look():
        ok(await api.get(SEARCH, params={"query": "word"}))

    async def arrive(principal):
        arrived.append(principal)

    arrived = []
    monkeypatch.setattr(server.core.search, "_catch_up", arrive)
    monkeypatch.setattr(server.database, "snapshot", held)
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(look)
        await eventually(lambda: len(arrived) == 4)
        await trio.testing.wait_all_tasks_blocked()
        assert running.count(usecase._read) == 1
        go.set()
