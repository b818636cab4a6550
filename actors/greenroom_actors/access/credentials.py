"""Keys, and the shorter-lived secrets that descend from them.

    key ─┬─ token ──── ticket      a token is for a team's own front end
         ├─ sign-in ── ticket      a sign-in is one browser of the web shell
         ├─ link                   redeemed once, for a sign-in
         └─ ticket                 opens one URL, where no header can be sent

A child never reaches further or lives longer than its parent. Only hashes are stored.
"""

import math
import secrets
from typing import Any

import msgspec
import trio

from greenroom_storage.database import Database, save
from greenroom_storage.errors import Forbidden, Invalid, NotFound, Unauthenticated
from greenroom_storage.queries import access
from greenroom_storage.records.access import Credential, CredentialKind
from greenroom_storage.values import digest_of, new_id, now_ms

from ..options import Options
from .principal import ADMIN, Principal, check_identity
from .rechecks import Rechecker

LINK_LIFETIME = 15 * 60
SIGN_IN_LIFETIME = 30 * 24 * 3600
CACHE_SIZE = 10_000


class Issued(msgspec.Struct, frozen=True):
    credential: Credential
    secret: str


def new_secret(kind: CredentialKind) -> str:
    return f"gr_{kind}_{secrets.token_hex(24)}"


def _digest(secret: str) -> str:
    # Secrets are random and long, so a slow hash would add nothing.
    return digest_of(secret.encode())


def _key(secret: str, tenant: str, actor: str, **fields: Any) -> Credential:
    key_id = new_id("key")
    return Credential(key_id, _digest(secret), "key", tenant, actor, key_id, key_id, now_ms(), **fields)


async def create_key(
    database: Database, tenant: str, actor: str, *, label: str = "", delegate: bool = False
) -> Issued:
    """Needs no caller: whoever can open the database is the administrator."""
    check_identity(tenant, actor)
    secret = new_secret("key")
    key = _key(secret, tenant, actor, label=label, delegate=delegate)
    await database.write(save, [key])
    return Issued(key, secret)


class Credentials:
    def __init__(self, database: Database, options: Options, rechecker: Rechecker) -> None:
        self._database = database
        self._options = options
        self._rechecker = rechecker
        self._cache: dict[str, tuple[Credential, float, int]] = {}

    async def authenticate(self, secret: str, *, ticket_for: str | None = None) -> Principal:
        """Who holds `secret`: a bearer secret, or else a ticket for the path `ticket_for`."""
        found = await self._find(_digest(secret))
        if found is None or found.kind == "link" or found.path != ticket_for:
            raise Unauthenticated(
                "invalid_credential",
                "The key, token or ticket is unknown, expired or revoked. Get a new one.",
            )
        return Principal(found.tenant, found.actor, found)

    async def _find(self, digest: str) -> Credential | None:
        cache, window_end, changes = self._cache, self._rechecker.window_end(), self._rechecker.changes
        cached, fresh_until, as_of = cache.get(digest, (None, 0.0, 0))
        fresh = as_of == changes and trio.current_time() < fresh_until
        if cached and fresh and (cached.expires_at or math.inf) > now_ms():
            return cached
        found = await self._database.read(access.credential, now_ms(), digest)
        if len(cache) >= CACHE_SIZE:
            cache.clear()
        if found:
            cache[digest] = (
                found,
                window_end,
                changes,
            )  # as of before the read, which a revocation may overtake
        return found

    async def adopt_startup_key(self, secret: str, *, given: bool) -> Principal | None:
        """Make `secret` the administrator's key, in place of the last start's. None if it cannot be.

        A key that the operator has `given` is the whole cluster's. One that a node made is that node's.
        """
        seat = "" if given else self._options.seat
        key = _key(secret, *ADMIN, label="start-up key", startup=True, seat=seat)
        found = await self._database.write(access.replace_startup_key, key, self._options.seat)
        return Principal(*ADMIN, found) if found else None

    async def others_can_sign_in(self) -> bool:
        """Whether the server is shared, so that commands must be sandboxed."""
        return self._options.signed_mode or await self._database.read(
            access.others_can_sign_in, now_ms(), *ADMIN
        )

    async def create_key(
        self, principal: Principal, tenant: str, actor: str, *, label: str, delegate: bool
    ) -> Issued:
        principal.require_admin_key()
        return await create_key(self._database, tenant, actor, label=label, delegate=delegate)

    async def list_keys(self, principal: Principal) -> list[Credential]:
        """Living keys and sign-ins."""
        principal.require_admin_key()
        return await self._database.read(access.credentials, now_ms(), ["key", "sign_in"])

    async def revoke(self, principal: Principal, credential_id: str) -> Credential:
        """End a credential and its descendants. Anyone may end the one they are using."""
        if principal.credential is None or principal.credential.id != credential_id:
            principal.require_admin_key()
        revoked = await self._database.write(access.revoke, now_ms(), credential_id)
        self._rechecker.hurry()
        if revoked is None:
            raise NotFound("key_not_found", "No living key has that id. `greenroom keys list` shows the ids.")
        return revoked

    async def mint_token(
        self,
        principal: Principal,
        actor: str | None,
        lifetime: float,
        session_id: str | None,
        read_only: bool,
    ) -> Issued:
        key = _require_key(principal)
        actor = key.actor if actor is None else actor
        check_identity(key.tenant, actor)
        if actor != key.actor and not (principal.admin or (key.delegate and (key.tenant, actor) != ADMIN)):
            raise Forbidden(
                "actor_scope_mismatch",
                "Only a key made with `greenroom keys create --delegate` mints tokens for other actors, "
                "and never for the administrator.",
            )
        return await self._issue(
            key, "token", lifetime, actor=actor, session_id=session_id, read_only=read_only
        )

    async def mint_ticket(self, principal: Principal, session_id: str, path: str, lifetime: float) -> Issued:
        """The caller has checked that `principal` may read the Session; each use checks again."""
        if (parent := principal.credential) is None:
            raise Invalid("unsupported_feature", "Tickets need a key or a token, not a signed request.")
        return await self._issue(parent, "ticket", lifetime, session_id=session_id, read_only=True, path=path)

    async def mint_link(self, principal: Principal) -> Issued:
        return await self._issue(_require_key(principal), "link", LINK_LIFETIME)

    async def sign_in(self, secret: str) -> Issued:
        """Trade a key, or a link's code once, for a browser's token."""
        found = await self._database.read(access.credential, now_ms(), _digest(secret))
        if found and found.kind == "link":
            found = await self._database.write(access.revoke, now_ms(), found.id)
        if found is None or found.kind not in ("key", "link"):
            raise Unauthenticated(
                "invalid_credential",
                "That link or key is unknown, used or expired. Run `greenroom link` for a new link.",
            )
        key = msgspec.structs.replace(found, id=found.key_id, expires_at=None)
        return await self._issue(key, "sign_in", SIGN_IN_LIFETIME)

    async def _issue(
        self, parent: Credential, kind: CredentialKind, lifetime: float, **fields: Any
    ) -> Issued:
        secret, now = new_secret(kind), now_ms()
        expires_at = now + int(lifetime * 1000)
        child = Credential(
            id=new_id(kind),
            digest=_digest(secret),
            kind=kind,
            tenant=parent.tenant,
            actor=fields.pop("actor", parent.actor),
            parent_id=parent.id,
            key_id=parent.key_id,
            created_at=now,
            expires_at=min(expires_at, parent.expires_at or expires_at),
            **fields,
        )
        await self._database.write(save, [child])
        return Issued(child, secret)


def _require_key(principal: Principal) -> Credential:
    if principal.credential is None or not principal.holds_key:
        raise Forbidden("key_required", "This needs a key. A token, a sign-in or a signature cannot do it.")
    return principal.credential
