"""Keys, tokens, tickets, links and sign-ins."""

import msgspec

from greenroom_actors.access.credentials import Issued
from greenroom_storage.errors import Invalid
from greenroom_storage.records.access import Credential

from ..call import Call
from ..routing import Router
from ..wire import access, webshell

STREAM_TICKET_LIFETIME = 24 * 3600  # an EventSource reconnects with the same URL
DOWNLOAD_TICKET_LIFETIME = 60

route = Router("access")
ROUTERS = [route]


def _shown(credential: Credential) -> access.Credential:
    return msgspec.convert(credential, access.Credential, from_attributes=True)


def _issued(issued: Issued, url: str | None = None) -> access.Issued:
    return access.Issued(issued.secret, _shown(issued.credential), url)


@route("GET", "/v1/auth/me", "signed_in")
async def identity(call: Call) -> access.Identity:
    """Who the caller is."""
    principal = call.principal
    credential = _shown(principal.credential) if principal.credential else None
    return access.Identity(principal.tenant, principal.actor, principal.admin, credential)


@route("POST", "/v1/auth/tokens", "key", status=201)
async def create_token(call: Call, body: access.CreateToken) -> access.Issued:
    """Mint a short-lived token for a front end: for one actor, and optionally one Session or read-only.

    Revoking the key ends it.
    """
    credentials = call.core.credentials
    return _issued(
        await credentials.mint_token(
            call.principal, body.actor, body.expires_in, body.session_id, body.read_only
        )
    )


@route("POST", "/v1/auth/links", "key", status=201)
async def create_link(call: Call) -> access.Issued:
    """Mint a link that signs one browser in to the web shell, once."""
    issued = await call.core.credentials.mint_link(call.principal)
    return _issued(issued, f"{call.app.base_url}/#code={issued.secret}")


@route("POST", "/v1/auth/sign-in", "open", status=201, max_body=4096)
async def sign_in(call: Call, body: access.SignIn) -> access.Issued:
    """Trade a link's code, or a key, for a browser's token. It dies with the key."""
    return _issued(await call.core.credentials.sign_in(body.secret.strip()))


@route("POST", "/v1/auth/sign-out", "signed_in")
async def sign_out(call: Call) -> access.Credential:
    """Revoke the token that makes this request."""
    credential = call.principal.credential
    if credential is None or credential.kind == "key":
        raise Invalid("invalid_request", "Only a token signs out. `greenroom keys revoke` ends a key.")
    return _shown(await call.core.credentials.revoke(call.principal, credential.id))


async def _ticket(call: Call, session_id: str, artifact_id: str | None) -> access.Issued:
    await call.core.gate.open(call.principal, session_id)
    path = f"/v1/agents/sessions/{session_id}/" + (
        f"artifacts/{artifact_id}/content" if artifact_id else "events"
    )
    lifetime = DOWNLOAD_TICKET_LIFETIME if artifact_id else STREAM_TICKET_LIFETIME
    issued = await call.core.credentials.mint_ticket(call.principal, session_id, path, lifetime)
    return _issued(issued, f"{call.app.base_url}{path}?ticket={issued.secret}")


@route("POST", "/v1/agents/sessions/{sessionId}/tickets", "reader", status=201)
async def create_ticket(call: Call, session_id: str, body: access.CreateTicket) -> access.Issued:
    """Mint a URL that needs no header: this Session's event stream, or one artifact's content."""
    return await _ticket(call, session_id, body.artifact_id)


@route("POST", f"{webshell.PREFIX}/tickets/create", "reader", status=201)
async def create_shell_ticket(call: Call, body: access.ShellCreateTicket) -> access.Issued:
    """Mint a URL that needs no header: this Session's event stream, or one artifact's content."""
    return await _ticket(call, body.session_id, body.artifact_id)


@route("POST", "/v1/admin/keys", "admin", status=201)
async def create_key(call: Call, body: access.CreateKey) -> access.Issued:
    """Create a key for an actor of a tenant."""
    credentials = call.core.credentials
    return _issued(
        await credentials.create_key(
            call.principal, body.tenant, body.actor, label=body.label, delegate=body.delegate
        )
    )


@route("GET", "/v1/admin/keys", "admin")
async def list_keys(call: Call) -> access.CredentialPage:
    """List the living keys and browser sign-ins."""
    keys = await call.core.credentials.list_keys(call.principal)
    return access.CredentialPage(False, None, [_shown(key) for key in keys])


@route("DELETE", "/v1/admin/keys/{keyId}", "admin")
async def revoke_key(call: Call, key_id: str) -> access.Credential:
    """Revoke a key, a token or a sign-in, with all that descends from it. Open streams end."""
    call.principal.require_admin_key()
    return _shown(await call.core.credentials.revoke(call.principal, key_id))
