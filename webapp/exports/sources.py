"""The models that can be exported: a run's, a built-in one, or a release."""

from pathlib import Path
from typing import NamedTuple

from webapp.core.text import make_model_file_stem
from webapp.datasets.models import Dataset
from webapp.detection.rpc_requests import ModelReference
from webapp.detection.services import find_model
from webapp.releases.services import find_release
from webapp.runs.models import Run


class ExportSource(NamedTuple):
    name: str
    route: str  # the prefix of its URLs among the pages and in the API, such as "runs/3"
    file: Path
    reference: ModelReference
    run: Run | None  # the run that trained it, if that exists

    @property
    def stem(self) -> str:
        return make_model_file_stem(self.name)

    @property
    def dataset(self) -> Dataset | None:
        return self.run.dataset if self.run else None


def find_source(run_id: str = "", name: str = "", selector: str = "") -> ExportSource:
    """Return the model that a URL's parameters name. Raise `Http404`, or `Conflict` for a run without weights."""
    if run_id:
        model = find_model(run_id)
        return ExportSource(model.name, f"runs/{model.ref}", model.file, model.to_reference(), model.run)
    release = find_release(name, selector)
    return ExportSource(str(release), f"releases/{release}", release.file, release.to_reference(), release.run)
