"""An authenticated caller."""

import re

import msgspec

from greenroom_storage.errors import Forbidden, Invalid
from greenroom_storage.records.access import Credential, Role

ADMIN = ("default", "admin")
NAME_PATTERN = r"[A-Za-z0-9._:-]{1,128}"  # tenants, Workspaces and agents


class Principal(msgspec.Struct, frozen=True):
    tenant: str
    actor: str
    credential: Credential | None = None  # None for a signed request

    @property
    def admin(self) -> bool:
        return (self.tenant, self.actor) == ADMIN

    @property
    def only_session(self) -> str | None:
        return self.credential.session_id if self.credential else None

    @property
    def read_only(self) -> bool:
        return self.credential is not None and self.credential.read_only

    @property
    def holds_key(self) -> bool:
        return self.credential is not None and self.credential.kind == "key"

    def role(self, granted: Role | None) -> Role | None:
        """The administrator owns every Workspace."""
        return "owner" if self.admin else granted

    def require_admin_key(self) -> None:
        if not (self.admin and self.holds_key):
            raise Forbidden("admin_required", "This needs a key of the administrator.")


def can_operate(role: Role | None) -> bool:
    return role in ("operator", "owner")


def check_tenant(tenant: str) -> None:
    if not re.fullmatch(NAME_PATTERN, tenant):
        raise Invalid("invalid_tenant", "A tenant is 1 to 128 letters, digits or the characters . _ : -")


def valid_actor(actor: str) -> bool:
    return 0 < len(actor) <= 512 and actor == actor.strip() and actor.isprintable()


def check_identity(tenant: str, actor: str) -> None:
    check_tenant(tenant)
    if not valid_actor(actor):
        raise Invalid(
            "invalid_request", "An actor is 1 to 512 printable characters, with no space at either end."
        )
