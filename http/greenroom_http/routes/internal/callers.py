"""Who a worker says it is, from its headers."""

import re

from greenroom_actors.access.principal import check_tenant
from greenroom_actors.journal.documents import SessionKey
from greenroom_actors.journal.writers import Writer
from greenroom_actors.outputs.fencing import Producer
from greenroom_storage.errors import Invalid
from greenroom_storage.values import digest_of

from ...auth import TENANT
from ...call import Call

WRITER_TOKEN = "X-Qwen-Managed-Writer-Token"
PUBLICATION_TOKEN = "X-Qwen-Tool-Publication-Token"
OPERATION = "X-Qwen-Tool-Publication-Operation"
MAX_COMMIT_BODY = 24 * 2**20  # 8 MiB each of records and resources, in Base64

_SECRET = "32 to 512 Base64URL characters, chosen by the worker."
_SCOPE = {TENANT: "The Session's tenant. Required."}
AS_WRITER = _SCOPE | {WRITER_TOKEN: _SECRET}
AS_PRODUCER = _SCOPE | {PUBLICATION_TOKEN: _SECRET}
AS_OPERATION = AS_PRODUCER | {OPERATION: "An idempotency token. Required."}


def writer(
    call: Call,
    session_id: str,
    workspace_id: str | None,
    id: str | None = None,
    generation: int | None = None,
) -> Writer:
    token_digest = _token_digest(call, WRITER_TOKEN, "invalid_writer_token")
    return Writer(_key(call, session_id, workspace_id), token_digest, id, generation)


def producer(call: Call, session_id: str, workspace_id: str | None, publication_id: str) -> Producer:
    return Producer(_key(call, session_id, workspace_id), publication_id, publication_token(call))


def publication_token(call: Call) -> str:
    return _token_digest(call, PUBLICATION_TOKEN, "invalid_request")


def operation_id(call: Call) -> str:
    given = call.request.headers.get(OPERATION, "")
    if not re.fullmatch(r"[a-z0-9_-]{1,128}", given):
        raise Invalid("invalid_request", f"{OPERATION} must be 1 to 128 of a-z, 0-9, _ and -.")
    return given


def _key(call: Call, session_id: str, workspace_id: str | None) -> SessionKey:
    tenant = call.request.headers.get(TENANT, "")
    check_tenant(tenant)
    return SessionKey(tenant_id=tenant, workspace_id=workspace_id or None, session_id=session_id)


def _token_digest(call: Call, header: str, code: str) -> str:
    token = call.request.headers.get(header, "")
    if not re.fullmatch(r"[A-Za-z0-9_-]{32,512}", token):
        raise Invalid(code, f"{header} must be {_SECRET}")
    return digest_of(token.encode())
