import shutil

import pytest

from webapp.evaluations import services


@pytest.fixture(scope="session")
def _first_evaluation():
    return {}


@pytest.fixture
def evaluation(owner, trained_run, run_jobs, _first_evaluation, tmp_path_factory):
    """The tiny run on its val split. The worker does it once; later tests get a copy of what it made."""
    job = services.evaluate(owner, trained_run, trained_run.dataset)
    if _first_evaluation:
        shutil.copytree(_first_evaluation["folder"], job.directory)
        job.get_queryset().update(**_first_evaluation["row"])
    else:
        run_jobs()
        _first_evaluation["row"] = job.get_queryset().values("status", "ap", "ap50", "threshold").get()
        _first_evaluation["folder"] = shutil.copytree(job.directory, tmp_path_factory.mktemp("evaluation") / "files")
    job.refresh_from_db()
    return job
