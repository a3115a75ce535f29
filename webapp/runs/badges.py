"""The notices of runs, as badges for the list of runs."""

from collections.abc import Iterable

from django.core.cache import cache

from webapp.runs.curves import load_curves_by_run
from webapp.runs.models import Run
from webapp.runs.notices import Notice, list_notices

CACHE_SECONDS = 3600


def list_badges_by_run(runs: Iterable[Run]) -> dict[int, list[Notice]]:
    """Return the warnings and errors of each run by its id. The list polls, so they are cached until a run changes."""
    runs_by_key = {f"badges-{run.key}-{run.last_seq}-{run.status}": run for run in runs if run.last_seq}
    badges = cache.get_many(runs_by_key)
    uncached_runs = {key: run for key, run in runs_by_key.items() if key not in badges}
    curves_by_id = load_curves_by_run(uncached_runs.values())
    for key, run in uncached_runs.items():
        badges[key] = [notice for notice in list_notices(run, curves_by_id[run.pk]) if notice.title and notice.tone]
        cache.set(key, badges[key], CACHE_SECONDS)
    return {run.pk: badges[key] for key, run in runs_by_key.items()}
