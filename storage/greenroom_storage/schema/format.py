"""What says that a database is ours, of which format, and which copy of it."""

from ..records import Record
from ..table import Table

FORMAT_VERSION = 1
UNFINISHED_BACKUP = "greenroom_unfinished_backup"  # the only table of a backup until it is whole


class Format(Record, frozen=True):
    version: int


class Store(Record, frozen=True):
    """A restored store may give out sequences that clients have seen before, so it takes a new `id`."""

    lineage: str  # its first id, which it keeps through every restore
    id: str
    origin: str  # where it last started: see `Dialect.origin`


FORMAT = Table("greenroom_format", Format, "version")
STORE = Table("greenroom_store", Store, "lineage")
