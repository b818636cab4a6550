"""Finding several of a Session's rows by key."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from ..drivers import Transaction


async def look_up(
    tx: Transaction, select: str, column: str, session_id: str, keys: list[str], wide: tuple[type, ...] = ()
) -> Sequence[Sequence[Any]]:
    """A Session's rows with these values of `column`, by one index lookup for each.

    With the columns' types in `wide`, they are read by `fetch_wide`.

    Given `session_id = $1 AND column = ANY($2)`, PostgreSQL expects a Session of average length and
    reads all of it. The LIMIT hides from it that the Session is the same each time.
    """
    if not keys:
        return []
    fetch = partial(tx.fetch_wide, wide) if wide else tx.fetch
    return await fetch(
        select.replace(
            " FROM ",
            " FROM (SELECT CAST($1 AS TEXT) AS owner, key FROM json_each($2) LIMIT $3) AS wanted CROSS JOIN ",
        )
        + f" WHERE session_id = wanted.owner AND {column} = wanted.key",
        session_id,
        msgspec.json.encode(dict.fromkeys(keys)).decode(),
        len(keys),
    )
