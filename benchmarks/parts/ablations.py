"""Compares the accuracy, specialisation and speed of recipes that differ in a few values.

Variants are interleaved by seed, so that drift in the machine's speed affects all of them equally.
They share a cache, so a variant that is given twice shows the time that cached features save.
"""

from itertools import product
from pathlib import Path
from statistics import mean, median
from typing import Annotated, Any

from typer import Argument, Option

from benchmarks import common
from detector.model_card import read_card
from detector.recipe import parse_assignments
from detector.specialization_metrics import compute_max_spread

MEAN_COLUMN_FORMATS = {
    "Scale spread": "{:.1f}x",
    "Aspect spread": "{:.2f}x",
    "Min match ratio": "{:.1%}",
    "Max IoU": "{:.3f}",
    "Loc loss": "{:.3f}",
    "Images/s": "{:.1f}",
    "Steps": "{:.0f}",
    "s": "{:.0f}",
}


def main(
    dataset: str,
    variants: Annotated[list[str], Argument(help='Each "KEY=VALUE ...", where the key `recipe` names a recipe.')],
    shared: Annotated[list[str] | None, Option("--set", help="KEY=VALUE for all variants.")] = None,
    seeds: int = 1,
) -> None:
    runs: list[list[list[float]]] = [[] for _ in variants]
    with common.create_scratch_directory() as directory:
        for seed, (index, variant) in product(range(seeds), enumerate(variants)):
            values = parse_assignments((shared or []) + variant.split()) | {"seed": seed}
            runs[index].append(
                _measure_variant(common.get_dataset_path(dataset), directory / f"{index}-{seed}", values)
            )
    print_row = common.start_table("Variant", "AP", "AP50", *MEAN_COLUMN_FORMATS)
    for variant, rows in zip(variants, runs, strict=True):
        columns = list(zip(*rows, strict=True))
        per_seed_scores = (", ".join(f"{value:.3f}" for value in column) for column in columns[:2])
        print_row(
            f"`{variant}`",
            *per_seed_scores,
            *map(str.format, MEAN_COLUMN_FORMATS.values(), map(mean, columns[2:]), strict=True),
        )


def _measure_variant(data_path: Path, run_directory: Path, values: dict[str, Any]) -> list[float]:
    """Train one variant, and return AP, AP50 and a value for each of MEAN_COLUMN_FORMATS."""
    summary = common.train_model(data_path, run_directory, **values)
    predictors = summary["predictors"]
    predictors_per_level = read_card(run_directory).recipe.predictors
    return [
        summary["ap"],
        summary["ap50"],
        compute_max_spread([predictor["scale"] for predictor in predictors], predictors_per_level),
        compute_max_spread([predictor["aspect_ratio"] for predictor in predictors], predictors_per_level),
        min(predictor["match_ratio"] for predictor in predictors),
        summary["max_iou"],
        summary["loc_loss"],
        median(step["images_per_second"] for step in common.read_step_events(run_directory)),
        summary["steps"],
        summary["seconds"],
    ]
