"""OpenAPI 3.1, from the routes' own declarations."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from .routing import ACCESS_RULES, Route
from .wire.common import ErrorEnvelope
from .wire.socket import ClientMessage, ServerMessage

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_KEY = {"type": "string", "pattern": "^[!-~]{1,128}$"}
_BYTES = {"type": "string", "format": "binary"}


def build_document(routes: Sequence[Route], base_url: str) -> Json:
    bodies = [kind for route in routes for kind in (route.body, route.result) if kind not in (None, bytes)]
    types = [*bodies, ErrorEnvelope, ClientMessage, ServerMessage]
    schemas, components = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    schema_of = dict(zip(types, schemas, strict=True))
    components |= {
        "SocketClientMessage": schema_of[ClientMessage],
        "SocketServerMessage": schema_of[ServerMessage],
    }
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schema_of)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Greenroom", "version": version("greenroom")},
        "servers": [{"url": base_url}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "ticket": {"type": "apiKey", "in": "query", "name": "ticket"},
            },
        },
    }


def _operation(route: Route, schema_of: dict[Any, Json]) -> Json:
    content = {media_type: {"schema": _BYTES} for media_type in route.produces}
    if route.result is not None:
        content["application/json"] = {"schema": schema_of[route.result]}
    refusal = {
        "description": "A named error",
        "content": {"application/json": {"schema": schema_of[ErrorEnvelope]}},
    }
    successes = {
        str(s): {"description": "Success", "content": content} for s in (route.status, *route.other_statuses)
    }
    schemes = [] if route.access == "open" else ["bearer", "ticket"][: 1 + route.tickets]
    operation = {
        "operationId": f"{route.tag}_{route.handler.__name__}",
        "tags": [route.tag],
        "summary": route.description.partition("\n")[0],
        "description": f"{route.description}\n\n{ACCESS_RULES[route.access]}",
        "x-access": route.access,
        "security": [{scheme: []} for scheme in schemes],
        "parameters": _parameters(route),
        "responses": successes | {"4XX": refusal, "5XX": refusal},
    }
    if route.body is not None:
        raw = route.body is bytes
        media_type, schema = (
            ("application/octet-stream", _BYTES) if raw else ("application/json", schema_of[route.body])
        )
        operation["requestBody"] = {"required": True, "content": {media_type: {"schema": schema}}}
    return operation


def _parameters(route: Route) -> list[Json]:
    declared = msgspec.json.schema(route.parameters)["$defs"]["Parameters"]
    parameters = []
    for name, schema in declared["properties"].items():
        # A query cannot say null; it leaves the parameter out.
        schema = next((member for member in schema.get("anyOf", ()) if member != {"type": "null"}), schema)
        place = "path" if name in route.path_names else "query"
        required = name in declared["required"]
        parameters.append(
            {"name": route.path_names.get(name, name), "in": place, "required": required, "schema": schema}
        )
    if route.idempotent:
        parameters.append({"name": "Idempotency-Key", "in": "header", "required": True, "schema": _KEY})
    return parameters + [
        {"name": name, "in": "header", "description": description, "schema": {"type": "string"}}
        for name, description in route.headers.items()
    ]
