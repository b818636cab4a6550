"""Reading ACP's token counts. Pure."""

from ...sessions.usage import Tokens, is_count

_NAMES = (
    "inputTokens",
    "outputTokens",
    "cachedReadTokens",
    "cachedWriteTokens",
    "thoughtTokens",
    "totalTokens",
)


def read_tokens(usage: object) -> Tokens | None:
    """None unless it is an object. A misshapen figure counts as 0.

    Qwen Code counts cached and thought tokens within its input and output, and OpenCode beside them.
    What the total has beyond those two tells which it is.
    """
    if not isinstance(usage, dict):
        return None
    figures = (usage[name] if is_count(usage.get(name)) else 0 for name in _NAMES)
    taken, given, cache_read, cache_write, thought, total = figures
    if total - taken - given >= cache_read + cache_write:
        taken += cache_read + cache_write
    if total - taken - given >= thought:
        given += thought
    return Tokens(taken, given, cache_read, thought)
