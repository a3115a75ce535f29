"""Runs training in one process, from a checkpoint or from the start, and translates its failures."""

import contextlib
import errno
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from detector.data.dataset import Dataset, Progress
from detector.data.loading import load_dataset
from detector.errors import DetectorError, InputError, TrainingError
from detector.event_log import EventLog
from detector.events import ErrorEvent, Event, Listener, NoticeEvent, PhaseCode, PhaseEvent, ProblemsEvent, StoppedEvent
from detector.model.pretrained import find_weights
from detector.progress import Throttle
from detector.recipe import Recipe
from detector.resolved_recipe import write_resolved_recipe
from detector.run_directory import EVENTS_FILE
from detector.training.build import build_trainer
from detector.training.checkpoint import TRAINING_REVISION, Checkpoint, RunState, load_checkpoint
from detector.training.device_config import configure_device
from detector.training.group import ProcessGroup
from detector.training.hooks import StopRequested
from detector.training.pseudo_labels import add_pseudo_labels
from detector.training.setup import Model, create_model, load_resumed_model
from detector.training.trainer import Trainer

PHASE_SECONDS = 0.5
OUT_OF_MEMORY_MESSAGE = (
    "The device ran out of memory. Lower batch_size or image_size, set trainable_blocks=0, "
    "or close other programs that use it."
)


class TrainingProcess:
    """One process's part of a run. `start_time` is the time.monotonic() value from which `minutes` counts."""

    def __init__(
        self,
        data_path: Path,
        recipe: Recipe,
        output_directory: Path,
        group: ProcessGroup,
        listener: Listener | None,
        should_stop: Callable[[], bool],
        start_time: float,
    ) -> None:
        self._data_path = data_path
        self._recipe = recipe
        self._output_directory = output_directory
        self._group = group
        self._should_stop = should_stop
        self._start_time = start_time
        self._throttle = Throttle(PHASE_SECONDS)
        self._checkpoint = load_checkpoint(output_directory)
        self._log = None
        if group.is_main_process:
            state = self._checkpoint.state if self._checkpoint else RunState(dataset="")
            self._log = EventLog(output_directory / EVENTS_FILE, state.seq, state.step, listener)

    def run(self) -> None:
        """Train until the run finishes, which writes summary.json, or until it is stopped."""
        try:
            with translate_errors(self._output_directory):
                self._prepare_trainer().train()
        except StopRequested:
            self._emit(StoppedEvent())
        except DetectorError as error:
            with contextlib.suppress(OSError):
                self._emit(ErrorEvent(code=error.code, message=str(error)))
            raise

    def _prepare_trainer(self) -> Trainer:
        recipe = self._recipe
        device_config = configure_device(recipe.device, recipe.precision, recipe.processes, self._group.rank)
        source_dataset = self._load_dataset()
        checkpoint = self._checkpoint or Checkpoint(RunState(dataset=source_dataset.compute_fingerprint()), {})
        progress = self._create_progress_callback(PhaseCode.PSEUDO_LABEL)
        # The teacher runs on this process's own GPU.
        rank_recipe = recipe.model_copy(update={"device": str(device_config.device)})
        dataset = add_pseudo_labels(source_dataset, rank_recipe, self._output_directory, progress)
        self._emit(PhaseEvent(code=PhaseCode.LOAD_BACKBONE, name="loading the backbone"))
        model = self._load_model(dataset, device_config.is_gpu)
        build = functools.partial(
            build_trainer,
            source_dataset=source_dataset,
            output_directory=self._output_directory,
            device_config=device_config,
            group=self._group,
            log=self._log,
            should_stop=self._should_stop,
            start_time=self._start_time,
        )
        while True:
            if self._log and not self._checkpoint:
                write_resolved_recipe(self._output_directory, recipe, model.card)
            try:
                return build(dataset, model, checkpoint)
            except torch.OutOfMemoryError:
                if self._checkpoint or self._group.size > 1 or model.card.recipe.batch_size == 1:
                    raise
            model = self._halve_batch_size(model)

    def _load_dataset(self) -> Dataset:
        dataset = load_dataset(self._data_path, progress=self._create_progress_callback(PhaseCode.LOAD_DATASET))
        if dataset.problems:
            self._emit(ProblemsEvent(count=len(dataset.problems)))
        if self._checkpoint and (state := self._checkpoint.state).dataset != dataset.compute_fingerprint():
            message = f"{self._data_path}: its images or labels differ from those of the run {self._output_directory}"
            if state.revision < TRAINING_REVISION:
                message += f", or immlab 0.{state.revision}, in which it began, read or split them differently"
            raise InputError(f"{message}. To train further, begin a new run with start_from={self._output_directory}")
        if self._recipe.patience and not len(dataset.indices("val")):
            raise InputError(f"{self._data_path}: patience needs validation images, and there are none")
        return dataset

    def _load_model(self, dataset: Dataset, is_gpu: bool) -> Model:
        recipe = self._recipe
        if self._checkpoint:
            if changes := self._checkpoint.state.describe_training_changes():
                self._emit(NoticeEvent(code="earlier_release", message=changes))
            return load_resumed_model(self._output_directory, dataset)
        download_start = time.monotonic()
        names = [] if recipe.start_from else filter(None, (recipe.backbone, recipe.detail_backbone))
        weights = [find_weights(name, self._create_progress_callback(PhaseCode.DOWNLOAD_BACKBONE)) for name in names]
        self._start_time += time.monotonic() - download_start  # a download does not count against `minutes`
        model = create_model(recipe, dataset, is_gpu, weights)
        for notice in model.notices:
            self._emit(notice)
        return model

    def _halve_batch_size(self, model: Model) -> Model:
        recipe = model.card.recipe
        batch_size = recipe.batch_size // 2
        message = f"batch_size={batch_size}: the GPU ran out of memory with {recipe.batch_size}."
        self._emit(NoticeEvent(code="batch_size", message=message))
        recipe = recipe.model_copy(update={"batch_size": batch_size})
        return model._replace(card=model.card.model_copy(update={"recipe": recipe}))

    def _create_progress_callback(self, code: PhaseCode) -> Progress:
        def report_progress(name: str, done: int, total: int | None) -> None:
            # Several processes can only stop together, which they do in the training loop.
            if self._group.size == 1 and self._should_stop():
                raise StopRequested
            if self._throttle.should_report(name):
                self._emit(PhaseEvent(code=code, name=name, done=done, total=total))

        return report_progress

    def _emit(self, event: Event) -> None:
        if self._log:
            self._log.emit(event)


@contextlib.contextmanager
def translate_errors(output_directory: Path) -> Iterator[None]:
    """Raise memory and file system errors as a TrainingError that names the remedy."""
    try:
        yield
    except torch.OutOfMemoryError, MemoryError:
        raise TrainingError(OUT_OF_MEMORY_MESSAGE) from None
    except RuntimeError as error:
        if "can't allocate memory" in str(error) or "out of memory" in str(error):
            raise TrainingError(OUT_OF_MEMORY_MESSAGE) from None
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message = f"{output_directory}: the disk is full. The last checkpoint is kept; free some space and resume."
            raise TrainingError(message) from None
        raise TrainingError(f"{error.filename or output_directory}: {error.strerror or error}") from None
