"""Search, on both surfaces."""

from typing import Annotated, Literal

from .common import Id, Limit, Wire, described
from .public import Object, Page
from .webshell import Camel, ShellPage, ShellRequest

QueryText = Annotated[str, described(minLength=1, maxLength=512)]


class Highlight(Wire):
    """A match within the snippet, counted in Unicode code points. `end` is past its last."""

    start: int
    end: int


class SearchHit(Object, tag="agent.search_hit"):
    session_id: str
    turn_id: str
    item_id: str
    role: Literal["user", "assistant"]
    first_sequence: int
    created_at: int
    snippet: str
    highlights: list[Highlight]
    session_title: str | None = None


class SearchPage(Page, tag="list"):
    data: list[SearchHit]


class ShellSearchQuery(ShellRequest):
    query: QueryText
    session_id: Id | None = None
    cursor: str | None = None
    limit: Limit = 20


class ShellSearchHit(Camel):
    session_id: str
    turn_id: str
    item_id: str
    role: Literal["user", "assistant"]
    first_sequence: int
    created_at: int
    snippet: str
    highlights: list[Highlight]
    session_title: str | None = None


class ShellSearchPage(ShellPage):
    data: list[ShellSearchHit]
