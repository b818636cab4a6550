"""The document describes every route, and generated requests find nothing that contradicts it."""

import re
from typing import NamedTuple

import pytest
import requests
import schemathesis
import trio
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi import checks

from greenroom_http.routes import ROUTES
from greenroom_http.routing import snake_case
from tests.support.agents import script
from tests.support.worker import INTERNAL, Worker

from .scene import SETTINGS, send, stage
from .support import one_database

CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
    schemathesis.checks.not_a_server_error,
]
EXAMPLES = 5


@pytest.fixture
async def server(serve):
    async with serve(**SETTINGS) as server:
        yield server


@one_database
async def test_the_document_is_valid_and_has_every_route(server):
    document = await (await server.client(None)).read("/openapi.json")
    schemathesis.openapi.from_dict(document).validate()
    operations = {
        (method.upper(), path): operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    assert {key: operation["x-access"] for key, operation in operations.items()} == {
        (route.method, route.path): route.access for route in ROUTES
    }
    assert len({operation["operationId"] for operation in operations.values()}) == len(ROUTES)
    for (_, path), operation in operations.items():
        in_path = {parameter["name"] for parameter in operation["parameters"] if parameter["in"] == "path"}
        assert in_path == set(re.findall(r"\{(\w+)\}", path))
        assert operation["summary"] and bool(operation["security"]) == (operation["x-access"] != "open")


@one_database
async def test_real_answers_match_their_schemas(server):
    """Generated requests seldom get as far as an artifact or an Action."""
    schema, values = (
        schemathesis.openapi.from_dict(await server.api.read("/openapi.json")),
        await stage(server.api),
    )
    for route in ROUTES:
        if route.access not in ("open", "worker") and route.result:
            response = await send(server.api, route, values)
            schema[route.path][route.method].validate_response(response)


class Caller(NamedTuple):
    """Real ids and headers, to mix in so that requests get past the first check."""

    key: str
    values: dict
    headers: dict

    def make_real(self, case):
        for members in case.path_parameters, case.query, case.body:
            if isinstance(members, dict):
                members |= {
                    name: self.values[key] for name in members if (key := snake_case(name)) in self.values
                }


def fuzz(document, url, administrator, worker):
    """Returns the statuses seen."""
    schema, statuses = schemathesis.openapi.from_dict(document), set()

    def attempt(case, real):
        caller = worker if case.operation.path.startswith("/internal/") else administrator
        headers = {"Authorization": f"Bearer {caller.key}"}
        if real:
            caller.make_real(case)
            headers |= caller.headers
        response = http.request(**case.as_transport_kwargs(base_url=url, headers=headers), stream=True)
        with response:
            statuses.add(response.status_code)
            if response.headers.get("Content-Type") != "text/event-stream":  # which has no end
                case.validate_response(response, checks=CHECKS)

    with requests.Session() as http:
        http.trust_env = False
        operations = [result.ok() for result in schema.get_all_operations()]
        # Sealing ends the lease that the other internal routes need.
        for operation in sorted(operations, key=lambda operation: operation.path.endswith("writers:seal")):
            cases = st.one_of(
                operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
            )
            run = given(cases, st.sampled_from([True, True, False]))(attempt)
            limits = settings(
                max_examples=EXAMPLES,
                deadline=None,
                database=None,
                phases=[Phase.generate],
                suppress_health_check=HealthCheck,
            )
            seed(1)(limits(run))()
    return statuses


@pytest.mark.slow_on_postgres
@pytest.mark.slow
async def test_generated_requests_find_no_fault_and_no_mismatch(server):
    api = server.api
    values = {name: value for name, value in (await stage(api)).items() if name.endswith("_id")}
    session = await api.create("scripted", script("hang"))
    worker = await Worker(await server.client(INTERNAL["key"]), session).start()
    producer = await worker.reserved((await api.read(session))["active_turn"]["id"])
    as_worker = {"session_id": session, "publication_id": producer.id, "workspace_id": None}
    as_worker |= {snake_case(name): value for name, value in worker.owner.items()}
    headers = worker.headers | {"X-Qwen-Tool-Publication-Operation": "operation"}
    callers = Caller(api.key, values, {}), Caller(INTERNAL["key"], as_worker, headers)
    statuses = await trio.to_thread.run_sync(fuzz, await api.read("/openapi.json"), server.url, *callers)
    assert {200, 202, 400, 404, 409} <= statuses
