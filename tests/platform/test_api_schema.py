"""schemathesis sends each operation valid and invalid requests. No worker runs, so queued jobs never start."""

import os

import pytest
import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode

from webapp.accounts.models import Token
from webapp.jobs.models import list_job_models

EXAMPLES = int(os.environ.get("IMMLAB_TEST_EXAMPLES", 8))


@pytest.mark.django_db(transaction=True, reset_sequences=True)
def test_no_request_gives_a_server_error(client, member, trained_run, run_jobs, inline_rpc):
    client.post(f"/api/runs/{trained_run.pk}/evaluations", {}, content_type="application/json")
    run_jobs()
    for model in list_job_models():
        model.objects.update(owner=member)
    # As a member, who cannot name paths on this machine.
    headers = {"Authorization": f"Bearer {Token.issue(member, 'schemathesis')}"}
    schema = schemathesis.openapi.from_wsgi("/api/openapi.json", WSGIHandler(), headers=headers)
    operations = sorted((result.ok() for result in schema.get_all_operations()), key=lambda o: o.method == "delete")
    faults = {}
    statuses = set()
    sent_requests = set()

    def send(case):
        if case.method.upper() != case.operation.method.upper():
            return
        ids = {name: 1 for name in case.path_parameters or {} if name.endswith("_id")}
        for existing in ({}, ids):
            case.path_parameters = (case.path_parameters or {}) | existing
            request = repr([case.operation.label, case.path_parameters, case.query, case.body])
            if request in sent_requests:
                continue
            sent_requests.add(request)
            status = case.call(headers=headers).status_code
            statuses.add(status)
            if status >= 500:
                faults[case.operation.label] = (status, case.path_parameters, case.query, case.body)

    base_settings = settings(
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    for operation in operations:
        takes_input = operation.body or operation.query
        modes = [GenerationMode.POSITIVE, *([GenerationMode.NEGATIVE] if takes_input else [])]
        for mode in modes:
            # An export takes seconds, and its one option is that of a detection.
            is_export = mode == GenerationMode.POSITIVE and operation.path.endswith(("/onnx", "/openvino"))
            settings(base_settings, max_examples=1 if is_export else EXAMPLES)(
                given(operation.as_strategy(generation_mode=mode))(send)
            )()

    assert len(operations) > 30
    assert {200, 204, 404, 422} <= statuses
    assert not faults
