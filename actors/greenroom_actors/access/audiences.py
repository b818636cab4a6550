"""Which Sessions a list or a search need look at. The gate still decides for each."""

from greenroom_storage.drivers import Transaction
from greenroom_storage.queries import access
from greenroom_storage.records.sessions import audience_of

from .principal import Principal


async def audiences_of(tx: Transaction, principal: Principal) -> list[str] | None:
    """None where grants narrow nothing: for the administrator, and for a token of one Session."""
    if principal.admin or principal.only_session:
        return None
    grants = await access.grants_of(tx, principal.tenant, principal.actor)
    workspace_ids = [None, *(grant.workspace_id for grant in grants)]
    return [audience_of(workspace_id, principal.actor) for workspace_id in workspace_ids]
