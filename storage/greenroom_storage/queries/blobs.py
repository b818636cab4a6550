"""The database's side of claiming a blob store. Whoever comes first decides, and the rest read it."""

from ..drivers import Transaction
from ..records.blobs import BlobClaim
from ..schema.blobs import BLOB_CLAIM


async def find_claim(tx: Transaction) -> BlobClaim | None:
    return BLOB_CLAIM.first(await tx.fetch(BLOB_CLAIM.select))


async def settle_claim(tx: Transaction, owner: str, mark: str | None) -> BlobClaim:
    """Set whichever of the two is not set yet."""
    keep = "ON CONFLICT (slot) DO UPDATE SET mark = COALESCE(blob_claim.mark, excluded.mark)"
    rows = await tx.fetch(f"{BLOB_CLAIM.insert} {keep} RETURNING {BLOB_CLAIM.columns}", 1, owner, mark)
    return BLOB_CLAIM.decode(rows)[0]
