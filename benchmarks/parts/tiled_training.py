"""Trains on 4 x 4 montages and on their single images for the same time. The target is 90% of the images' AP50."""

from pathlib import Path
from typing import Annotated

from typer import Option

from benchmarks import common
from benchmarks.montages import write_montages
from detector.data.loading import load_dataset


def main(
    datasets: str = "chess bccd",
    minutes: float = 3,
    max_montages: Annotated[int | None, Option(help="The limit for each split, for a quick check.")] = None,
    out: Annotated[Path | None, Option(help="Only write the montages, into this directory.")] = None,
) -> None:
    if out:
        for name in datasets.split():
            print(write_montages(load_dataset(common.get_dataset_path(name)), out / Path(name).name, max_montages))
        return
    print_row = common.start_table("Data", "Minutes", "AP50 on single images", "AP50 on montages", "Ratio")
    for name in datasets.split():
        with common.create_scratch_directory() as directory:
            data_path = common.get_dataset_path(name)
            montages_path = write_montages(load_dataset(data_path), directory / "montages", max_montages)
            load_dataset(montages_path)  # Caches image validation, so that it is in neither run's time budget.
            single_ap50 = common.train_model(data_path, directory / "single", minutes=minutes)["ap50"]
            tiled_ap50 = common.train_model(montages_path, directory / "tiled", minutes=minutes)["ap50"]
        ratio = f"{tiled_ap50 / single_ap50:.0%}" if single_ap50 else ""
        print_row(name, f"{minutes:g}", single_ap50, tiled_ap50, ratio)
