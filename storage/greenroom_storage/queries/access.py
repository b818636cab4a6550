"""Credentials and grants."""

from msgspec.structs import astuple

from ..drivers import Transaction
from ..records.access import Credential, CredentialKind, Grant
from ..schema.access import CREDENTIALS, GRANTS
from . import cluster

# A credential with its parent and its key. None of the three may be revoked or expired at `$1`.
_LINEAGE = "credentials c JOIN credentials p ON p.id = c.parent_id JOIN credentials k ON k.id = c.key_id"
_ALIVE = " AND ".join(
    f"{alias}.revoked_at IS NULL AND ({alias}.expires_at IS NULL OR {alias}.expires_at > $1)"
    for alias in "cpk"
)
_SELECT_ALIVE = f"SELECT {CREDENTIALS.columns_of('c')} FROM {_LINEAGE} WHERE {_ALIVE}"


async def credential(tx: Transaction, now: int, digest: str) -> Credential | None:
    """The living credential with this secret."""
    return CREDENTIALS.first(await tx.fetch(f"{_SELECT_ALIVE} AND c.digest = $2", now, digest))


async def credentials(tx: Transaction, now: int, kinds: list[CredentialKind]) -> list[Credential]:
    """The living credentials of these kinds, oldest first."""
    sql = f"{_SELECT_ALIVE} AND c.kind = ANY($2) ORDER BY c.created_at, c.id"
    return CREDENTIALS.decode(await tx.fetch(sql, now, kinds))


async def others_can_sign_in(tx: Transaction, now: int, tenant: str, actor: str) -> bool:
    """Whether anyone but this actor holds a living credential, or a key can mint them one."""
    rows = await tx.fetch(
        f"{_SELECT_ALIVE} AND (c.tenant <> $2 OR c.actor <> $3 OR c.delegate) LIMIT 1", now, tenant, actor
    )
    return bool(rows)


async def replace_startup_key(tx: Transaction, key: Credential, seat: str) -> Credential | None:
    """End the start-up keys that `key` replaces. None if it was revoked, or is another actor's."""
    await tx.execute_many(f"{CREDENTIALS.insert} ON CONFLICT DO NOTHING", [astuple(key)])
    found = await credential(tx, key.created_at, key.digest)
    if found is None or (found.kind, found.tenant, found.actor) != ("key", key.tenant, key.actor):
        return None
    others = "kind = 'key' AND startup AND digest <> $1 AND revoked_at IS NULL"
    if not await cluster.has_peers(tx, seat):
        sql = f"DELETE FROM credentials WHERE {others} AND ($2 = '' OR seat IN ('', $2))"
        await tx.fetch(sql, key.digest, key.seat)
    else:
        # A key that a node made ends only its own last one. None is forgotten, or a restart could revive it.
        sql = f"UPDATE credentials SET revoked_at = $3 WHERE {others} AND $2 IN ('', seat)"
        await tx.fetch(sql, key.digest, key.seat, key.created_at)
    return found


async def revoke(tx: Transaction, now: int, credential_id: str) -> Credential | None:
    """Returns the credential only to the call that revoked it."""
    rows = await tx.fetch(
        "UPDATE credentials SET revoked_at = $1 WHERE id = $2 AND revoked_at IS NULL"
        f" RETURNING {CREDENTIALS.columns}",
        now,
        credential_id,
    )
    return CREDENTIALS.first(rows)


async def forget_expired(tx: Transaction, now: int, limit: int) -> int:
    rows = await tx.fetch(
        "DELETE FROM credentials WHERE id IN (SELECT id FROM credentials WHERE expires_at <= $1 LIMIT $2)"
        " RETURNING 1",
        now,
        limit,
    )
    return len(rows)


async def grants_of(tx: Transaction, tenant: str, actor: str) -> list[Grant]:
    return GRANTS.decode(await tx.fetch(f"{GRANTS.select} WHERE tenant = $1 AND actor = $2", tenant, actor))


async def grants_on(tx: Transaction, workspace_id: str) -> list[Grant]:
    sql = f"{GRANTS.select} WHERE workspace_id = $1 ORDER BY tenant, actor"
    return GRANTS.decode(await tx.fetch(sql, workspace_id))


async def drop_grant(tx: Transaction, tenant: str, actor: str, workspace_id: str) -> Grant | None:
    rows = await tx.fetch(
        "DELETE FROM grants WHERE tenant = $1 AND actor = $2 AND workspace_id = $3"
        f" RETURNING {GRANTS.columns}",
        tenant,
        actor,
        workspace_id,
    )
    return GRANTS.first(rows)


async def standing(
    tx: Transaction, now: int, credential_ids: list[str], tenants: list[str], actors: list[str]
) -> tuple[set[str], set[tuple[str, str, str]]]:
    """In one statement: which credentials live, and the (tenant, actor, Workspace) grants of these actors."""
    rows = await tx.fetch(
        f"SELECT c.id, NULL, NULL FROM {_LINEAGE} WHERE {_ALIVE} AND c.id = ANY($2) UNION ALL"
        " SELECT tenant, actor, workspace_id FROM grants WHERE tenant = ANY($3) AND actor = ANY($4)",
        now,
        credential_ids,
        tenants,
        actors,
    )
    return {row[0] for row in rows if row[1] is None}, {row for row in rows if row[1] is not None}
