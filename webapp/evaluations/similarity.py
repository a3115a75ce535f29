"""Find similar: starts the job that indexes a dataset's training images, and searches its index through a worker."""

from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from ninja import Field, Schema

from detector.errors import InputError
from webapp.core.errors import Conflict
from webapp.evaluations.models import Evaluation, SimilarityJob
from webapp.jobs.models import Status
from webapp.jobs.rpc import Request, call_worker

_NUMBER_PATTERN = r"-?[0-9]{1,9}(\.[0-9]{1,20})?"


class SimilarQuery(Schema):
    image: int = Field(ge=0, lt=2**31, description="The image's index in the dataset.")
    box: str | None = Field(
        None,
        pattern=f"^({_NUMBER_PATTERN},){{3}}{_NUMBER_PATTERN}$",
        description="x1,y1,x2,y2 in pixels. Without it, whole images are compared.",
    )
    limit: int = Field(48, ge=1, le=200)

    def parse_box(self) -> list[float] | None:
        return None if self.box is None else list(map(float, self.box.split(",")))


class FindSimilarRequest(Request[dict[str, Any]], frozen=True):
    """Returns `indexed_images`, `percentile` and `neighbours`, each with `image`, `box`, `label` and `similarity`."""

    index_path: str
    dataset_path: str
    image: int
    box: list[float] | None
    limit: int


def get_job(evaluation: Evaluation) -> SimilarityJob | None:
    """Return the job for the evaluation's version of its dataset. All runs share it."""
    return evaluation.require_dataset().similarity_jobs.filter(dataset_version=evaluation.dataset_version).first()


def start_job(user: User, evaluation: Evaluation) -> SimilarityJob:
    """Queue the job unless it is active or finished. Any user may, as it changes neither the dataset nor the run."""
    key = {"dataset": evaluation.require_dataset(), "dataset_version": evaluation.dataset_version}
    with transaction.atomic():
        job, _ = SimilarityJob.objects.get_or_create({"owner": user, "run": evaluation.run}, **key)
        if job.status in (Status.QUEUED, Status.STOPPED, Status.FAILED):
            job.enqueue()
    return job


def validate_query(evaluation: Evaluation, query: SimilarQuery) -> None:
    sizes = evaluation.load_dataset_version().sizes
    if query.image >= len(sizes):
        raise InputError(f"image: must be below {len(sizes)}, the number of images, not {query.image}")
    width, height = sizes[query.image].tolist()
    box = query.parse_box()
    if box and not (max(box[0], 0) <= min(box[2], width) and max(box[1], 0) <= min(box[3], height)):
        raise InputError(f"box: {query.box} is not x1,y1,x2,y2 within the image of {width} x {height} pixels")


def find_similar(evaluation: Evaluation, query: SimilarQuery) -> dict[str, Any]:
    validate_query(evaluation, query)
    job = get_job(evaluation)
    if job is None or job.status != Status.FINISHED:
        raise Conflict("The training images of this dataset version have not been indexed yet.")
    dataset_path = job.dataset.get_index_path(job.dataset_version)
    request = FindSimilarRequest(str(job.index_path), str(dataset_path), query.image, query.parse_box(), query.limit)
    return call_worker(request)
