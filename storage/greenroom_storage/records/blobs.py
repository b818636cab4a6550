"""What ties a database to its blob store."""

from . import Record


class BlobClaim(Record, frozen=True):
    slot: int  # always 1
    owner: str  # names this database in blob stores; a backup keeps it
    mark: str | None = None  # the name of a blob that only the right store holds
