from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
from django.db import models
from django.db.models.signals import pre_delete
from django.dispatch import receiver
from django.urls import reverse

from detector.data import dataset as data
from detector.evaluation.error_analysis import NEARBY_IOU, MatchResult, match_detections
from detector.evaluation.evalset import EvalSet, Pairs, find_overlaps
from detector.evaluation.report import REPORT_VERSION, build_report
from detector.evaluation.store import load_evalset
from detector.storage import write_atomically
from webapp.core.errors import Conflict
from webapp.datasets.models import Dataset
from webapp.jobs.models import Job, Status

DELETED_DATASET_PREFIX = "kept-"  # followed by the id of an evaluation whose dataset was deleted


class Evaluation(Job):
    """One checkpoint of a run's model on one split of one version of a dataset. Its scores outlive the dataset."""

    parent_directory_name = "evaluations"

    run = models.ForeignKey("runs.Run", models.CASCADE, related_name="evaluations")
    dataset = models.ForeignKey("datasets.Dataset", models.SET_NULL, null=True, blank=True, related_name="evaluations")
    dataset_name = models.TextField(blank=True)  # set when the dataset is deleted
    dataset_version = models.IntegerField(default=1)
    split = models.CharField(max_length=8)
    step = models.BigIntegerField()  # of the checkpoint
    ap = models.FloatField(null=True, blank=True)
    ap50 = models.FloatField(null=True, blank=True)
    threshold = models.FloatField(null=True, blank=True)  # the score with the best F1

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["run", "dataset", "dataset_version", "split"], name="evaluated_once")
        ]

    @property
    def evalset_path(self) -> Path:
        return self.directory / "detections.npz"

    @property
    def report_path(self) -> Path:
        return self.directory / "report.json"

    def load_report(self) -> dict[str, Any]:
        report = msgspec.json.decode(self.report_path.read_bytes(), type=dict[str, Any])
        if report["version"] < REPORT_VERSION:
            report |= build_report(self.load_evalset())
            write_atomically(self.report_path, msgspec.json.encode(report))
            self.threshold = report["best"]["threshold"]
            Evaluation.objects.filter(pk=self.pk).update(threshold=self.threshold)
        return report

    def require_dataset(self) -> Dataset:
        if not self.dataset:
            raise Conflict(f"{self.dataset_name} has been deleted, and its images with it. The scores are kept.")
        return self.dataset

    def load_dataset_version(self) -> data.Dataset:
        return self.require_dataset().load(self.dataset_version)

    def load_evalset(self) -> EvalSet:
        return _load_evalset(self.evalset_path)

    def load_matches(self, iou: float = 0.5) -> MatchResult:
        """Match the detections that remain with one box per object. Its rows are not those of `load_evalset`."""
        return _match(self.evalset_path, iou)

    def build_url(self, page: str, *args: int, **query: Any) -> str:
        """Return the URL of one of the run's pages, showing this evaluation."""
        path = reverse(f"evaluations:{page}", args=[self.run_id, *args])
        parameters = {"dataset": self.choice, "split": self.split, "version": self.dataset_version}
        return f"{path}?{urlencode(parameters | query)}"

    @property
    def choice(self) -> str:
        """The value of the `dataset` URL parameter that selects this evaluation's dataset."""
        return str(self.dataset_id or f"{DELETED_DATASET_PREFIX}{self.pk}")


class SimilarityJob(Job):
    """The job that indexes the training images of one version of a dataset, for Find similar."""

    parent_directory_name = "similarity"

    dataset = models.ForeignKey("datasets.Dataset", models.CASCADE, related_name="similarity_jobs")
    dataset_version = models.IntegerField()
    # The run whose page started the job. If it has a frozen transformer, its cached features are reused.
    run = models.ForeignKey("runs.Run", models.SET_NULL, null=True, blank=True, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["dataset", "dataset_version"], name="indexed_once")]

    @property
    def index_path(self) -> Path:
        return self.directory / "index.npz"


@receiver(pre_delete, sender=Dataset)
def _detach_evaluations(instance: Dataset, **_: Any) -> None:
    instance.evaluations.exclude(status=Status.FINISHED).delete()
    instance.evaluations.update(dataset_name=instance.name)


@lru_cache(maxsize=4)
def _load_evalset(path: Path) -> EvalSet:
    return load_evalset(path)


@lru_cache(maxsize=4)
def _find_overlaps(path: Path) -> tuple[EvalSet, Pairs]:
    evalset = _load_evalset(path).drop_class_alternatives()
    return evalset, find_overlaps(evalset.detections, evalset.truth, NEARBY_IOU)


@lru_cache(maxsize=4)
def _match(path: Path, iou: float) -> MatchResult:
    return match_detections(*_find_overlaps(path), iou)
