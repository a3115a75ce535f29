"""Reads the query string of the Errors pages."""

from typing import Any

from django.http import HttpRequest
from pydantic import BaseModel, ValidationError

from detector.errors import InputError
from webapp.evaluations.models import Evaluation
from webapp.evaluations.page_context import get_finished_evaluation, parse_id
from webapp.runs.models import Run


def parse_query[Query: BaseModel](request: HttpRequest, schema: type[Query], **overrides: Any) -> Query:
    """Validate the query string with `schema`. An empty parameter, as a form sends for "All", counts as absent."""
    try:
        return schema.model_validate({name: text for name, text in request.GET.items() if text} | overrides)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(f"{first_error['loc'][0]}: {first_error['msg']}") from None


def get_versus_evaluation(request: HttpRequest, evaluation: Evaluation) -> Evaluation | None:
    """Return the evaluation of the run `versus` on the same images, or None if no existing run is named."""
    run_id = request.GET.get("versus")
    run = Run.objects.filter(pk=parse_id(run_id)).first() if run_id else None
    if run is None:
        return None
    return get_finished_evaluation(run, evaluation.require_dataset(), evaluation.split, evaluation.dataset_version)
