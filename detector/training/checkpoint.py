"""The resume state. With the model file, which holds the frozen weights, it is all that a run needs to continue."""

import os
from pathlib import Path
from typing import NamedTuple

import msgspec
from pydantic import BaseModel, ValidationError
from torch import Tensor

from detector.errors import InputError
from detector.model.store import read_tensors, write_tensors
from detector.model_card import METADATA_KEY
from detector.run_directory import EVENTS_FILE, RECIPE_FILE, STATE_FILE

STATE_VERSION = 3
# The number of the last release that changed what a resumed run computes. Each new value needs an entry below.
TRAINING_REVISION = 4
# What differs in training from each revision on, for a run that began before it. The changelog has the details.
TRAINING_CHANGES = {
    3: "images of more than 8 bits share one intensity scale, and the reach loss of later runs is left out",
    4: "thin boxes are trained on, and val images that the model has trained on are not scored",
}
REACH_LOSS_REVISION = 3


class RunState(BaseModel):
    """The position of a run. The data order and all random streams follow from `step`."""

    version: int = STATE_VERSION
    revision: int = TRAINING_REVISION  # when the run began
    dataset: str  # its fingerprint
    step: int = 0
    seq: int = 0  # of the last event that this state covers
    progress: float = 0
    seconds: float = 0
    validated_step: int = 0
    validated_progress: float = 0
    validation_seconds_per_image: float = 0
    first_validation_seconds_per_image: float = 0  # of images whose features were not cached yet
    best_loss: float | None = None
    best_step: int = 0
    recent_tally: list[list[float]] = []  # the moving sum of the predictor metrics' table
    loss_scaler: dict[str, int | float] = {}
    initial_loss: float | None = None
    initial_max_iou: float = 0
    diverged_step_count: int = 0

    def describe_training_changes(self) -> str:
        """Return what has changed in training since this run began, or "" if nothing has."""
        changes = [change for revision, change in TRAINING_CHANGES.items() if revision > self.revision]
        if not changes:
            return ""
        return (
            f"This run began in immlab 0.{self.revision}, and keeps its settings. From here on, {'; '.join(changes)}."
        )


class Checkpoint(NamedTuple):
    state: RunState
    tensors: dict[str, Tensor]  # from `Optimizer.get_state` and `ImageLossTable.get_state`


def save_state(run_directory: Path, state: RunState, tensors: dict[str, Tensor]) -> None:
    # A power cut must not leave a checkpoint that is ahead of the event log.
    with (run_directory / EVENTS_FILE).open("ab") as events:
        os.fsync(events.fileno())
    write_tensors(run_directory / STATE_FILE, tensors, state.model_dump_json())


def load_checkpoint(run_directory: Path) -> Checkpoint | None:
    path = run_directory / STATE_FILE
    if not path.exists():
        return None
    tensors, metadata = read_tensors(path)
    try:
        state = RunState.model_validate_json(metadata.get(METADATA_KEY, ""))
    except ValidationError:
        raise InputError(f"{path}: not a resume state that this immlab can read") from None
    if state.version > STATE_VERSION:
        raise InputError(f"{path}: this run comes from a newer immlab; upgrade to resume it")
    if state.version == 1:
        # Its table has fewer columns, and the next steps replace it anyway.
        state.recent_tally = []
    if state.version < 3:
        # Release 0.N wrote recipe version N, and a resume never rewrites that file.
        state.revision = msgspec.json.decode((run_directory / RECIPE_FILE).read_bytes())["version"]
    state.version = STATE_VERSION
    return Checkpoint(state, tensors)
