"""The one schema declaration, for both databases: every table in this package's modules.

Columns come from the records. A query must repeat a partial index's condition word for word to use it.
"""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from ..records import Record
from ..table import Table

TABLES: dict[type[Record], Table[Any]] = {
    table.record: table
    for module in iter_modules(__path__)
    for table in vars(import_module(f"{__name__}.{module.name}")).values()
    if isinstance(table, Table)
}
