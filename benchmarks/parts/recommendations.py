"""Checks each "What next" rule: trains runs with a known defect, and then follows their first recommendation.

A case passes if the first recommendation names the defect, and following it raises AP by MIN_AP_GAIN.
A rule needs 4 cases of 5.
Runs are small and have a fixed number of epochs, so the figures do not depend on the machine's load.
"""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from typer import Option

from benchmarks import common
from detector.data.dataset import Dataset
from detector.data.index import save_index
from detector.data.loading import load_dataset
from detector.evaluation.recommendations import Recommendation, TrainingHistory, recommend_next_steps
from detector.events import StepEvent, ValidationEvent, decode_event
from detector.model_card import read_card
from detector.recipe import build_recipe
from detector.run_directory import EVENTS_FILE, SUMMARY_FILE
from detector.training.run import train

TRAIN_IMAGE_COUNT = 48
VAL_IMAGE_COUNT = 40
EPOCHS = 12
MIN_AP_GAIN = 0.01
SHARED_VALUES = {
    "backbone": "mobilenetv4_conv_small.e2400_r224_in1k",
    "trainable_blocks": 0,
    "width": 48,
    "batch_size": 4,
    "tile": 0,
    "horizontal_flip": True,
    "device": "cpu",
    "precision": "float32",
}


class Source(NamedTuple):
    directory_name: str
    image_size: int  # of the baseline run
    classes: tuple[str, ...] = ()  # if given, only images that have no other class are used


SOURCES = {
    "bccd": Source("bccd", 192),
    "chess": Source("chess", 320),
    "shelves": Source("shelves", 256),
    "VOC animals": Source("voc2007", 160, ("bird", "cat", "dog")),
    "VOC vehicles": Source("voc2007", 160, ("aeroplane", "car", "train")),
}


@dataclass(frozen=True)
class Experiment:
    dataset: Dataset
    values: dict[str, Any]


class Case(NamedTuple):
    defect: str
    expected_code: str
    source_name: str
    defective: Experiment


def main(
    seed: int = 0,
    keep: Annotated[Path | None, Option(help="A directory for the runs. Finished runs in it are reused.")] = None,
) -> None:
    baselines = {name: _build_baseline(source, seed) for name, source in SOURCES.items()}
    with common.create_scratch_directory() as scratch_directory:
        directory = keep or scratch_directory
        print_row = common.start_table("Defect", "Data", "First card", "AP", "AP after following it", "Passes")
        for case in _list_cases(baselines):
            ap, recommendations = _run_experiment(case.defective, directory)
            if not recommendations:
                print_row(case.defect, case.source_name, "none", ap, "", "no")
                continue
            first = recommendations[0]
            followed_ap, _ = _run_experiment(_override(case.defective, **first.values), directory)
            has_passed = first.code == case.expected_code and followed_ap >= ap + MIN_AP_GAIN
            print_row(case.defect, case.source_name, first.code, ap, followed_ap, "yes" if has_passed else "no")


def _build_baseline(source: Source, seed: int) -> Experiment:
    dataset = load_dataset(common.get_dataset_path(source.directory_name))
    is_eligible = np.ones(len(dataset), bool)
    if source.classes:
        other_labels = [label for label, name in enumerate(dataset.classes) if name not in source.classes]
        is_eligible[dataset.compute_box_images()[np.isin(dataset.labels, other_labels)]] = False
    rng = np.random.default_rng(seed)
    samples = []
    for split, count in (("train", TRAIN_IMAGE_COUNT), ("val", VAL_IMAGE_COUNT)):
        indices = dataset.indices(split)
        samples.append(rng.permutation(indices[is_eligible[indices]])[:count])
    values = SHARED_VALUES | {"epochs": EPOCHS, "image_size": source.image_size, "seed": seed}
    return Experiment(dataset.subset(np.concatenate(samples)), values)


def _list_cases(baselines: dict[str, Experiment]) -> list[Case]:
    return [
        Case("A quarter of the epochs", "undertrained", name, _override(baseline, epochs=EPOCHS // 4))
        for name, baseline in baselines.items()
    ]


def _override(experiment: Experiment, **values: Any) -> Experiment:
    return replace(experiment, values=experiment.values | values)


def _run_experiment(experiment: Experiment, directory: Path) -> tuple[float, list[Recommendation]]:
    """Return the run's AP and recommendations. It is trained unless `directory` already holds an identical run."""
    recipe = build_recipe(values=experiment.values)
    key = experiment.dataset.compute_fingerprint() + recipe.model_dump_json()
    run_directory = directory / hashlib.sha256(key.encode()).hexdigest()[:16]
    if not (run_directory / SUMMARY_FILE).exists():
        directory.mkdir(parents=True, exist_ok=True)
        index_path = run_directory.with_suffix(".npz")
        save_index(experiment.dataset, index_path)
        train(index_path, recipe, run_directory, resume=True)
    events = [decode_event(line) for line in (run_directory / EVENTS_FILE).read_bytes().splitlines()]
    history = TrainingHistory(
        validations=[event for event in events if isinstance(event, ValidationEvent)],
        last_steps=[event for event in events if isinstance(event, StepEvent)][-TrainingHistory.LAST_STEP_COUNT :],
    )
    recommendations = recommend_next_steps(read_card(run_directory).recipe, experiment.dataset, history)
    return history.validations[-1].ap or 0.0, recommendations
