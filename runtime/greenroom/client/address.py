"""Where the server is and which key it gets. The local key goes to the running local server alone."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import httpx

from greenroom_storage.errors import SetupError

from .. import local
from .errors import Unreachable


class Address(NamedTuple):
    url: str
    key: str

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"}


def locator(url: str | None, key: str | None, data_dir: Path | str | None) -> Callable[[], Address]:
    """Call the result before each attempt: the local server may have stopped or moved since the last."""
    url = url or (None if data_dir else os.environ.get("GREENROOM_URL"))
    url = _checked(url) if url else None
    key = (key or os.environ.get("GREENROOM_API_KEY", "")).strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise SetupError("invalid_config", "An API key has visible ASCII characters only. Copy it again.")
    if url and key:
        address = Address(url, key)
        return lambda: address
    folder = local.find_data_dir(data_dir)

    def locate() -> Address:
        try:
            running = local.read_url(folder)
            if url and running not in (url, url.replace("//localhost:", "//127.0.0.1:")):
                raise _key_required(f"{url} is not the server that runs on {folder}")
            if running is None:
                raise Unreachable(
                    "server_not_running",
                    f"No server is running on {folder}. Start one with `greenroom serve`, or name "
                    "another: its data directory, or GREENROOM_URL and GREENROOM_API_KEY.",
                )
            if found := key or local.read_key(folder):
                return Address(running, found)
        except OSError as error:
            message = f"Cannot read {folder}: {error.strerror}. Set GREENROOM_URL and GREENROOM_API_KEY."
            raise SetupError("data_dir_unusable", message) from None
        raise _key_required(f"The server on {folder} was started with a key of your own")

    return locate


def _checked(url: str) -> str:
    try:
        parts = httpx.URL(url := url.strip())
        if parts.scheme in ("http", "https") and parts.host and 0 < (parts.port or 1) < 2**16:
            return url.rstrip("/")
    except httpx.InvalidURL:
        pass
    raise SetupError("invalid_config", f"{url!r} is no server URL. Write it like http://127.0.0.1:7466.")


def _key_required(reason: str) -> SetupError:
    return SetupError("api_key_required", f"{reason}, so set GREENROOM_API_KEY.")
