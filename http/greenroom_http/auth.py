"""Turns a request's bearer secret, ticket or signature into a principal."""

import hmac
import re
import time
from collections.abc import Awaitable, Callable

from quart.wrappers import BaseRequestWebsocket

from greenroom_actors.access.credentials import Credentials
from greenroom_actors.access.principal import Principal, check_tenant, valid_actor
from greenroom_storage.errors import Forbidden, Invalid, Unauthenticated
from greenroom_storage.values import digest_of

TENANT = "X-Qwen-Tenant-Id"
ACTOR = "X-Qwen-Actor-Id"
TIMESTAMP = "X-Qwen-Signature-Timestamp"
SIGNATURE = "X-Qwen-Signature"
MAX_SKEW = 300


def signature(
    key: str,
    *,
    method: str,
    path: str,
    query: str,
    tenant: str,
    actor: str,
    timestamp: str,
    body: bytes,
    idempotency_key: str,
) -> str:
    digest = digest_of(body)
    fields = ("qwen-broker-auth-v1", method, path, query, tenant, actor, timestamp, digest, idempotency_key)
    return "v1=" + hmac.digest(key.encode(), "\n".join(fields).encode(), "sha256").hex()


def bearer_secret(request: BaseRequestWebsocket) -> str | None:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


def check_worker(request: BaseRequestWebsocket, worker_key: str | None) -> None:
    if not worker_key or not hmac.compare_digest(
        (bearer_secret(request) or "").encode(), worker_key.encode()
    ):
        raise Unauthenticated(
            "authentication_required", "Send the server's `internal.key` as the bearer secret."
        )


class Authenticator:
    def __init__(self, credentials: Credentials, signing_key: str | None) -> None:
        self._credentials = credentials
        self._signing_key = signing_key

    async def authenticate(
        self,
        request: BaseRequestWebsocket,
        read_body: Callable[[], Awaitable[bytes]],
        *,
        tickets: bool = False,
    ) -> Principal:
        if (secret := bearer_secret(request)) is not None:
            principal = await self._credentials.authenticate(secret)
        elif tickets and (ticket := request.args.get("ticket")):
            principal = await self._credentials.authenticate(ticket, ticket_for=request.path)
        elif self._signing_key:
            return await _verify(request, self._signing_key, read_body)
        else:
            raise Unauthenticated(
                "authentication_required",
                "Send `Authorization: Bearer <key>`. `greenroom keys create` makes a key.",
            )
        if (tenant := request.headers.get(TENANT)) is not None:
            check_tenant(tenant)
        if tenant not in (None, principal.tenant) or _actor(request) not in (None, principal.actor):
            raise Forbidden(
                "actor_scope_mismatch", "The tenant and actor headers must match the key, or be left out."
            )
        return principal


def _actor(request: BaseRequestWebsocket) -> str | None:
    value = request.headers.get(ACTOR)
    return value and value.encode("latin-1").decode(errors="replace")


async def _verify(
    request: BaseRequestWebsocket, key: str, read_body: Callable[[], Awaitable[bytes]]
) -> Principal:
    headers = request.headers
    tenant, actor = headers.get(TENANT, ""), _actor(request)
    check_tenant(tenant)
    if actor is None or TIMESTAMP not in headers or SIGNATURE not in headers:
        raise Unauthenticated(
            "authentication_required", f"Send a bearer key, or {ACTOR}, {TIMESTAMP} and {SIGNATURE}."
        )
    if len(headers.getlist("Idempotency-Key")) > 1:
        raise Invalid("invalid_request", "Send one Idempotency-Key header.")
    timestamp = headers[TIMESTAMP].strip()
    if not re.fullmatch(r"[0-9]{1,18}", timestamp) or abs(time.time() - int(timestamp)) > MAX_SKEW:
        raise Unauthenticated(
            "invalid_signature", f"The timestamp must be epoch seconds, within {MAX_SKEW} of now."
        )
    expected = signature(
        key,
        method=request.method,
        path=request.scope["raw_path"].decode("latin-1"),
        query=request.query_string.decode("latin-1"),
        tenant=tenant,
        actor=actor,
        timestamp=timestamp,
        body=await read_body(),
        idempotency_key=headers.get("Idempotency-Key", ""),
    )
    if not hmac.compare_digest(expected.encode(), headers[SIGNATURE].encode()):
        raise Unauthenticated("invalid_signature", "The signature does not match the request.")
    if not valid_actor(actor):
        raise Forbidden("actor_scope_mismatch", "An actor is 1 to 512 printable characters.")
    return Principal(tenant, actor)
