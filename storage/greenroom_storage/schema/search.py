"""The search index. `unindexed` comes first, since collection empties tables in this order."""

from ..records.search import Passage, Unindexed
from ..table import GinIndex, Index, SqliteObject, Table

VECTOR = "array_to_tsvector(string_to_array(terms, ' '))"

UNINDEXED = Table(
    "unindexed",
    Unindexed,
    "id",
    Index("unindexed_by_time", "settled_at"),
    Index("unindexed_by_session", "session_id, sequence"),
    collected=True,
)
PASSAGES = Table(
    "passages",
    Passage,
    "id",
    Index("passages_by_message", "session_id, item_id, number", unique=True),
    # Every search reads the whole pending list, so it is kept short.
    GinIndex("passages_by_term", VECTOR, "gin_pending_list_limit = 256"),
    SqliteObject(
        "passages_by_term",
        "CREATE VIRTUAL TABLE passages_by_term USING fts5"
        "(terms, content='passages', content_rowid='id', tokenize='ascii', detail=none, columnsize=0)",
        shadows=("data", "idx", "config"),
    ),
    SqliteObject(
        "passages_added",
        "CREATE TRIGGER passages_added AFTER INSERT ON passages BEGIN"
        " INSERT INTO passages_by_term (rowid, terms) VALUES (new.id, new.terms); END",
    ),
    SqliteObject(
        "passages_removed",
        "CREATE TRIGGER passages_removed AFTER DELETE ON passages BEGIN"
        " INSERT INTO passages_by_term (passages_by_term, rowid, terms) VALUES ('delete', old.id, old.terms);"
        " END",
    ),
    append_only=True,
    collected=True,
)
