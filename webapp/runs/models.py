import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from django.db import models
from django.urls import reverse

from detector.errors import ErrorCode, InputError
from detector.model_card import ModelCard, read_card
from detector.plan import inherit_network
from detector.recipe import NAMED_RECIPES, Recipe, build_recipe
from detector.resolved_recipe import read_resolved_recipe
from detector.run_directory import MODEL_FILE, STATE_FILE
from webapp.jobs.models import ACTIVE_STATUSES, Job, Queue, Status, Worker

LOG_TAIL_BYTES = 16_000
BACKBONE_SETTINGS = ("backbone", "detail_backbone")
PATH_SETTINGS = ("start_from", "teacher", "unlabelled")
# The settings that can name another run's model, and the file name of this run's copy of it.
MODEL_COPY_FILES = {"start_from": "start.safetensors", "teacher": "teacher.safetensors"}


class Run(Job):
    """One training run, an imported model, or another model's predictions.

    A training run's directory is what `immlab train` writes.
    """

    queue = Queue.TRAIN
    parent_directory_name = "runs"

    name = models.CharField(max_length=200)
    tags = models.JSONField(default=list, blank=True)
    dataset = models.ForeignKey("datasets.Dataset", models.SET_NULL, null=True, blank=True, related_name="runs")
    dataset_name = models.TextField(blank=True)  # outlives the dataset
    dataset_version = models.IntegerField(default=1)
    recipe_name = models.CharField(max_length=50, default="default")
    recipe = models.JSONField(default=dict)  # as requested; see `resolved_recipe`
    gpus_needed = models.IntegerField(default=0)
    step = models.BigIntegerField(default=0)
    seconds_left = models.FloatField(null=True, blank=True)
    ap50 = models.FloatField(null=True, blank=True)  # at the latest validation
    ap50_sampled = models.BooleanField(default=False)  # whether that scored only a sample of the split
    summary = models.JSONField(null=True, blank=True)
    last_seq = models.BigIntegerField(default=0)
    resumed_step = models.BigIntegerField(default=0)  # of the checkpoint that it last resumed from
    imported = models.BooleanField(default=False)  # trained outside the app, which never trains it
    source_directory = models.TextField(blank=True, db_column="followed")  # while an imported run is synchronised
    # The run whose weights it started from. The name outlives that run, and is empty before 0.4.0.
    start_run_name = models.TextField(blank=True)
    teacher_run = models.ForeignKey(
        "self", models.SET_NULL, null=True, blank=True, related_name="students", db_column="taught_by_id"
    )
    timing = models.JSONField(null=True, blank=True)  # of its model and its teacher's: see webapp.studies.teaching
    predictions = models.JSONField(null=True, blank=True)  # see webapp.evaluations.predictions.PredictionsInfo

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("runs:detail", args=[self.pk])

    @property
    def log_path(self) -> Path:
        return self.directory / "train.log"

    @property
    def model_path(self) -> Path:
        return self.directory / MODEL_FILE

    @property
    def has_model(self) -> bool:
        return self.model_path.is_file()

    @property
    def is_predictions(self) -> bool:
        """Whether it holds another model's uploaded predictions, and so has no weights, recipe or events."""
        return self.predictions is not None

    @property
    def can_evaluate(self) -> bool:
        return self.is_predictions or self.has_model

    def get_model_copy(self, key: str) -> Path | None:
        """Return the run's copy of the model that the setting `key` names, if that was another run's."""
        path = Path(self.recipe.get(key) or "")
        if path.name != MODEL_COPY_FILES[key] or path.parent.parent.name != self.parent_directory_name:
            return None
        # Only the directory's name is used, because IMMLAB_HOME may have moved.
        return self.directory.with_name(path.parent.name) / path.name

    @property
    def can_teach(self) -> bool:
        """Whether a fast model can be distilled from it: it has a transformer, and its dataset still exists."""
        return self.status == Status.FINISHED and bool(self.dataset_id and self.resolved_recipe.get("detail_backbone"))

    @property
    def student(self) -> Run | None:
        """The latest run that it teaches, unless that has failed."""
        return self.students.exclude(status=Status.FAILED).order_by("pk").last()

    @property
    def can_have_controls(self) -> bool:
        single_stage = self.recipe.get("architecture") == "single-stage"
        return self.status == Status.FINISHED and self.dataset_id is not None and single_stage

    @property
    def shown_status(self) -> str:
        return "stopping" if self.is_active and self.stop_requested else self.status

    @property
    def can_stop(self) -> bool:
        return self.is_active and not self.imported

    @property
    def can_resume(self) -> bool:
        """Whether pages offer to queue it again. A run that has diverged would repeat the same steps."""
        is_interrupted = self.status in (Status.STOPPED, Status.FAILED)
        return is_interrupted and self.dataset_id is not None and not self.imported and not self.failed_as_diverged

    @property
    def has_checkpoint(self) -> bool:
        return (self.directory / STATE_FILE).is_file()

    @property
    def resume_label(self) -> str:
        """The text of the button that queues it again."""
        if self.has_checkpoint:
            return "Resume"
        return "Retry" if self.status == Status.FAILED else "Start"

    @property
    def failed_as_diverged(self) -> bool:
        if self.status != Status.FAILED:
            return False
        return self.events.filter(seq=self.last_seq, kind="error", data__code=ErrorCode.DIVERGED.value).exists()

    @property
    def training_seconds(self) -> float | None:
        """The summary's time, or else the sum of the intervals from each start or resume to its last kept event."""
        if self.summary and not self.is_predictions:
            return float(self.summary["seconds"])
        starts = list(self.events.filter(kind__in=("start", "resume")).order_by("seq").values_list("seq", "time"))
        end_seqs = [*(seq for seq, _ in starts[1:]), self.last_seq + 1]
        times = self.events.exclude(kind="phase").order_by("-seq").values_list("time", flat=True)
        intervals = [times.filter(seq__lt=end)[0] - time for (_, time), end in zip(starts, end_seqs, strict=False)]
        return sum(intervals) if intervals else None

    def get_recipe(self) -> Recipe:
        return Recipe.model_validate(self.recipe)

    @cached_property
    def model_card(self) -> ModelCard | None:
        """The card of its latest checkpoint, or None if it has no readable model."""
        try:
            return read_card(self.model_path)
        except InputError:
            return None

    @cached_property
    def resolved_recipe(self) -> dict[str, Any]:
        """`recipe` with the values that training really uses. Until training starts, `auto` values remain None."""
        recipe: Recipe | None = read_resolved_recipe(self.directory)
        if recipe is None and (start_model := self.get_model_copy("start_from") or self.recipe.get("start_from")):
            with suppress(InputError):
                recipe = inherit_network(self.get_recipe(), read_card(start_model).network)
        # An imported run has only its model card, which holds no paths.
        return self.recipe | (recipe.model_dump(mode="json", exclude=set(PATH_SETTINGS)) if recipe else {})

    @property
    def recipe_title(self) -> str:
        """The recipe's name, and the backbone too if `start_from` has replaced that recipe's."""
        if not self.recipe.get("start_from") or self.recipe_name not in NAMED_RECIPES:
            return self.recipe_name
        backbone = self.resolved_recipe["backbone"]
        is_replaced = backbone != build_recipe(self.recipe_name).backbone
        return f"{self.recipe_name} settings on {backbone}" if is_replaced else self.recipe_name

    def update_fields(self, **fields: Any) -> None:
        """Write `fields`, and no others, to the row and to this instance."""
        self.get_queryset().update(**fields)
        for name, value in fields.items():
            setattr(self, name, value)

    def read_log_tail(self) -> str:
        try:
            with self.log_path.open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
                return log.read().decode(errors="replace")
        except FileNotFoundError:
            return ""

    @classmethod
    def filter_claimable(cls, worker: Worker) -> models.QuerySet[Self]:
        runs = cls.filter_queued().filter(gpus_needed__lte=worker.gpus).exclude(dataset__status__in=ACTIVE_STATUSES)
        # Where there are GPUs, `auto` takes one for each process.
        return runs.exclude(recipe__device="auto", recipe__processes__gt=worker.gpus) if worker.gpus else runs

    def waiting_reason(self) -> str:
        if self.status != Status.QUEUED:
            return ""
        if reason := super().waiting_reason():
            return reason
        if self.dataset and self.dataset.is_active:
            return "Its dataset is still being imported."
        if any(self.filter_claimable(worker).filter(pk=self.pk).exists() for worker in Worker.filter_alive(self.queue)):
            return ""
        count = self.gpus_needed or self.recipe["processes"]
        gpus = "a GPU" if count == 1 else f"{count} GPUs"
        return f"No train worker has {gpus}. Start one that does, or launch with fewer processes or another device."


class Event(models.Model):
    """A copy of one line of a run's events.jsonl."""

    # A deleted run's events are deleted later: see webapp.runs.purging.
    run = models.ForeignKey(Run, models.DO_NOTHING, related_name="events", db_index=False, db_constraint=False)
    seq = models.BigIntegerField()
    step = models.BigIntegerField()
    time = models.FloatField()
    kind = models.CharField(max_length=20)
    data = models.JSONField()  # the full JSON object

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "seq"], name="event_once")]
        indexes = [models.Index(fields=["run", "kind", "seq"], name="event_by_kind")]


class DeletedRun(models.Model):
    """A deleted run whose events have not been purged yet."""

    run_id = models.BigIntegerField(primary_key=True)
