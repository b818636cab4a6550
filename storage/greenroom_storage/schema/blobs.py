"""What ties a database to its blob store."""

from ..records.blobs import BlobClaim
from ..table import Table

BLOB_CLAIM = Table("blob_claim", BlobClaim, "slot")
