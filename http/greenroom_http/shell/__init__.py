"""Serves the web shell, which `http/webshell` builds into `static/`."""

from pathlib import Path
from typing import Literal

import trio
from quart import Response

from greenroom_storage.errors import NotFound

from ..call import Call
from ..routing import Router

STATIC = Path(__file__).with_name("static")

_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The shell never turns a string into markup, so the browser may forbid that outright.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}

route = Router("shell")
ROUTERS = [route]


@route("GET", "/", "open", produces=("text/html",))
async def page(call: Call) -> Response:
    """The web shell."""
    # Its URLs are relative, so a URL prefix must end in a slash.
    if not (path := call.request.scope["raw_path"].decode("latin-1")).endswith("/"):
        return Response(b"", 308, {"Location": f"{path}/"})
    return await _file(call, "index.html")


@route("GET", "/assets/{name}", "open", produces=("text/javascript", "text/css", "image/svg+xml"))
async def asset(call: Call, name: Literal["shell.js", "shell.css", "icon.svg"]) -> Response:
    """The web shell's script, style sheet or icon."""
    return await _file(call, name)


async def _file(call: Call, name: str) -> Response:
    path = trio.Path(STATIC, name)
    try:
        response = Response(await path.read_bytes(), headers=_HEADERS, mimetype=_MEDIA_TYPES[path.suffix])
    except FileNotFoundError:
        raise NotFound("shell_not_built", "The web shell is not built. Install Greenroom again.") from None
    await response.add_etag()
    return await response.make_conditional(call.request)
