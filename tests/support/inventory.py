"""Any test can ask whether what it has done left the store sound."""

from .api import ok


async def blockers(api, session_id=None):
    """The inventory's blockers, through the administrator's Api."""
    params = {"session_id": session_id} if session_id else {}
    return ok(await api.get("/v1/admin/inventory", params=params))["blockers"]


async def assert_clean(api, session_id=None):
    found = await blockers(api, session_id)
    assert not found, "\n".join(map(str, found))
