"""The Python client. It imports the wire types, and nothing else of the server.

Every call is written once, as a coroutine over a `Transport`. `AsyncClient` awaits it. `Client` gives
it a transport that blocks instead of suspending, so it runs to its end with no loop and no thread.
"""

from .api import AsyncClient
from .blocking import Client, Reply, Stream
from .errors import ApiError, TurnFailed, Unreachable
from .replies import AsyncReply
from .streams import AsyncStream

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncReply",
    "AsyncStream",
    "Client",
    "Reply",
    "Stream",
    "TurnFailed",
    "Unreachable",
]
