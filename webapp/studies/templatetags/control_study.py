"""The cost of a control study, which a run's page shows before it queues one."""

from typing import NamedTuple

from django import template

from webapp.runs.models import Run
from webapp.studies import control

register = template.Library()


class StudyCost(NamedTuple):
    run_count: int
    seconds: float  # on one worker, if each run takes as long as the original


@register.simple_tag
def estimate_control_study(run: Run) -> StudyCost:
    run_count = control.SEED_COUNT * len(control.build_variants(run.get_recipe()))
    return StudyCost(run_count, run_count * (run.training_seconds or 0))
