"""Generated requests, valid and not, get no 5xx, and answers that the schema describes."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from clearway.testing import run_until_idle
from clearway.web import create_app
from support.sales import emit_hours

EXAMPLES = int(os.environ.get("CLEARWAY_API_EXAMPLES", "0"))
"""For each route and mode. Setting it also makes each run try new ones."""


@pytest.mark.timeout(120 + 30 * EXAMPLES)
def test_no_request_is_a_server_error(app):
    known = [app.schedule(None).id, app.schedule("import_feed", args=["x"]).id]
    known.append(emit_hours(app, range(24))[0].id)
    run_until_idle(app)
    known += [run.id for run in app.runs()]
    schema = schemathesis.openapi.from_dict(create_app(app).openapi())
    schema.app = create_app(app, allowed_hosts=["testserver"])
    statuses = set()

    def send(case):
        checks = [not_a_server_error, response_schema_conformance, status_code_conformance]
        statuses.add(case.call_and_validate(checks=checks).status_code)

    for operation in (result.ok() for result in schema.get_all_operations()):
        for mode in schemathesis.GenerationMode:

            @settings(
                max_examples=EXAMPLES or 4,
                derandomize=not EXAMPLES,
                database=None,
                deadline=None,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(operation.as_strategy(generation_mode=mode))
            def check(case):
                send(case)
                for id_ in known if "id" in (case.path_parameters or {}) else ():
                    case.path_parameters["id"] = str(id_)
                    send(case)
                if isinstance(case.body, dict) and "handler" in case.body:
                    case.body["handler"] = "total"
                    send(case)

            has_input = operation.body or list(operation.iter_parameters())
            if has_input or mode.is_positive:
                check()
    assert statuses >= {200, 201, 404, 409, 422}
