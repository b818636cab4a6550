"""The URL paths of the API. An id is always one segment, whatever it holds."""

from urllib.parse import quote


def path(base: str, *segments: str) -> str:
    return "/".join([base, *(quote(segment, safe="", errors="replace") for segment in segments)])


def sessions(*segments: str) -> str:
    return path("/v1/agents/sessions", *segments)


def workspaces(*segments: str) -> str:
    return path("/v1/agents/workspaces", *segments)


def admin(*segments: str) -> str:
    return path("/v1/admin", *segments)
