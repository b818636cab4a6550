"""Routes as data. One declaration serves a route, checks its input and describes it in OpenAPI.

A handler is `async def handler(call: Call, ...) -> Result`, with a docstring. Its other parameters are:

    those in the path    `session_id` for `{sessionId}`
    `body`               the JSON body, as a Struct; or the raw body, if it is annotated `bytes`
    `idempotency_key`    the Idempotency-Key header
    any others           query parameters
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import msgspec

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)

Access = Literal[
    "open", "signed_in", "key", "reader", "operator", "creator", "workspace_owner", "admin", "worker"
]
ACCESS_RULES: Mapping[Access, str] = {
    "open": "Needs no credential.",
    "signed_in": "Needs any credential.",
    "key": "Needs a key, not a token.",
    "reader": "Needs the reader role; others get 404.",
    "operator": "Needs the operator role; readers get 403 and others 404.",
    "creator": "For the Session's creator or the administrator; readers get 403 and others 404.",
    "workspace_owner": "Needs a key of an owner of the Workspace.",
    "admin": "Needs a key of the administrator.",
    "worker": "Needs `internal.key` as the bearer secret; no other key will do. Absent while that is unset.",
}


@dataclass
class Route:
    """`access` decides whether the caller is authenticated. The use case enforces the rest of the rule."""

    method: str
    path: str
    handler: Handler
    tag: str
    access: Access
    status: int = 200
    result: Any = None  # the JSON response's type, where the handler's annotation does not give it
    produces: tuple[str, ...] = ()  # other media types; the handler then returns a Response
    other_statuses: tuple[int, ...] = ()  # further successes, such as 206
    headers: Mapping[str, str] = field(default_factory=dict)  # optional request headers, described
    tickets: bool = False
    max_body: int | None = None  # in place of limits.body_bytes
    vital: bool = False  # answered even past the node's capacity

    def __post_init__(self) -> None:
        signature = inspect.signature(self.handler, eval_str=True)
        _, *parameters = signature.parameters.values()
        named = {parameter.name: parameter for parameter in parameters}
        self.body: Any = named.pop("body").annotation if "body" in named else None
        self.idempotent = named.pop("idempotency_key", None) is not None
        self.path_names = {snake_case(name): name for name in re.findall(r"\{(\w+)\}", self.path)}
        self.parameters = msgspec.defstruct(
            "Parameters",
            [
                (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default)
                for p in named.values()
            ],
            kw_only=True,
        )
        self.description = inspect.getdoc(self.handler) or ""
        if self.result is None and not self.produces:
            self.result = signature.return_annotation

    @property
    def rule(self) -> str:
        """The path in Quart's spelling."""
        return re.sub(r"\{(\w+)\}", lambda match: f"<{snake_case(match[1])}>", self.path)


class Router:
    def __init__(self, tag: str, prefix: str = "") -> None:
        self._tag = tag
        self._prefix = prefix
        self.routes: list[Route] = []

    def __call__(self, method: str, path: str, access: Access, **options: Any) -> Callable[[H], H]:
        def declare(handler: H) -> H:
            self.routes.append(Route(method, self._prefix + path, handler, self._tag, access, **options))
            return handler

        return declare


def snake_case(name: str) -> str:
    return re.sub(r"[A-Z]", lambda match: f"_{match[0].lower()}", name)
