"""The store as a whole: its id and its inventory."""

from msgspec import Struct

from greenroom_storage.records.inventory import Blocker as Blocker
from greenroom_storage.records.inventory import InventoryProgress as InventoryProgress
from greenroom_storage.records.inventory import InventoryReport as InventoryReport

STORE_HEADER = "Greenroom-Store"  # names the store that a response's sequences count in


class InventoryFailure(Struct, tag="error"):
    """Takes the report's place if the database or the blob store stops answering."""

    code: str
    message: str
