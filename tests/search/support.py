from tests.support.api import eventually

SEARCH = "/v1/agents/search"


async def hits(api, query, **params):
    return await api.pages(SEARCH, query=query, **params)


async def snippets(api, query, **params):
    return [hit["snippet"] for hit in await hits(api, query, **params)]


async def rows(server, sql, *args):
    return await server.database.read(lambda tx: tx.fetch(sql, *args))


async def indexed(server):
    """Wait until every Turn has ended, and is projected and indexed."""

    async def projected():
        sql = "SELECT 1 FROM heads WHERE active_sequence IS NOT NULL OR last_sequence > covered_sequence"
        return not await rows(server, sql)

    await eventually(projected)
    await server.core.search.indexer.drain()


async def collected(server):
    await eventually(lambda: rows(server, "SELECT 1 FROM retirements WHERE stage = 'collected'"))
