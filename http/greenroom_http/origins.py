"""Which Host and Origin are ours. This is what keeps other web pages from driving a local agent."""

from urllib.parse import urlsplit

from greenroom_storage.errors import Forbidden

from .options import HttpOptions

PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST, PUT, PATCH, DELETE",
    "Access-Control-Allow-Headers": (
        "Authorization, Content-Type, Idempotency-Key, Last-Event-ID, X-Request-Id, X-Qwen-Tenant-Id, "
        "X-Qwen-Actor-Id, Range, If-Range, If-Match"
    ),
    "Access-Control-Max-Age": "600",
}
_EXPOSED = (
    "X-Request-Id, X-Qwen-Idempotent-Replay, Retry-After, ETag, Content-Range, Accept-Ranges, "
    "Repr-Digest, Greenroom-Store"
)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def origin_of(url: str) -> str:
    """As a browser writes it."""
    parts = urlsplit(url.lower())
    return f"{parts.scheme}://{parts.netloc.removesuffix(_DEFAULT_PORTS[parts.scheme])}"


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Origins:
    def __init__(self, options: HttpOptions) -> None:
        self._allowed = {origin_of(origin) for origin in options.allowed_origins}
        self._public = origin_of(options.public_url) if options.public_url else None
        self._public_hosts: set[str] = set()
        self.prefix = urlsplit(options.public_url or "").path.rstrip("/")
        if self._public:
            scheme, host = self._public.split("://")
            self._public_hosts = {host, host + _DEFAULT_PORTS[scheme]}

    def check(self, host: str, origin: str | None, local: tuple[str, int], tls: bool) -> dict[str, str]:
        """Returns the CORS headers to send. `local` is the address that the client connected to."""
        host, scheme = host.lower(), "https" if tls else "http"
        public = host in self._public_hosts
        if not public and not _names(host, local, scheme):
            raise Forbidden(
                "host_not_allowed",
                f"This server does not answer to the Host {host[:100]!r}. To serve it there, set public_url.",
            )
        if origin is None or origin == self._public or (origin == f"{scheme}://{host}" and not public):
            return {}
        if origin not in self._allowed:
            raise Forbidden(
                "origin_not_allowed",
                f"Pages of {origin[:100]!r} may not call this server. See public_url and allowed_origins.",
            )
        return {
            "Access-Control-Allow-Origin": origin,
            "Access-Control-Expose-Headers": _EXPOSED,
            "Vary": "Origin",
        }


def _names(host: str, local: tuple[str, int], scheme: str) -> bool:
    # DNS cannot rebind an address or `localhost`.
    address, port = local
    names = (authority(address, port), f"localhost:{port}")
    return host in names or host + _DEFAULT_PORTS[scheme] in names
