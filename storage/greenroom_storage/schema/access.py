"""Credentials and grants."""

from ..records.access import Credential, Grant
from ..table import Index, Table

CREDENTIALS = Table(
    "credentials",
    Credential,
    "id",
    Index("credentials_by_digest", "digest", unique=True),
    Index("credentials_by_kind", "kind, created_at"),
    Index("credentials_by_expiry", "expires_at", "expires_at IS NOT NULL"),
)
GRANTS = Table("grants", Grant, "tenant, actor, workspace_id")
