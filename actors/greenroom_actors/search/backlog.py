"""What the materializer leaves for the indexer, in the commit that settles a Turn's Items."""

from collections.abc import Sequence

from greenroom_storage.records.events import Entry, Event
from greenroom_storage.records.heads import Head
from greenroom_storage.records.search import Unindexed

from ..projection.fold import TURN_ENDINGS
from ..projection.ids import assistant_item_id, input_item_id


def settled_messages(head: Head, entries: Sequence[Entry]) -> list[Unindexed]:
    return [
        Unindexed(
            f"{head.session_id} {head.projection_version} {item_id}",
            head.session_id,
            item_id,
            entry.sequence,
            entry.created_at,
        )
        for entry in entries
        if isinstance(entry, Event) and entry.type in TURN_ENDINGS and entry.turn_id
        for item_id in (input_item_id(entry.turn_id), assistant_item_id(entry.turn_id))
    ]
