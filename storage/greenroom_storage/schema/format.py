"""What says that a database is ours, and of which format."""

from ..records import Record
from ..table import Table

FORMAT_VERSION = 1


class Format(Record, frozen=True):
    version: int


FORMAT = Table("greenroom_format", Format, "version")
