"""`tile=auto` against `tile=0` on datasets and their montages, with the settings that `minutes` would choose.

Each pair trains on about the same number of input pixels, so the result does not depend on the machine's load.
"""

from pathlib import Path

from benchmarks import common
from benchmarks.montages import write_montages
from detector.data.dataset import Dataset
from detector.data.loading import load_dataset
from detector.plan import build_training_dataset, resolve_recipe
from detector.recipe import ResolvedRecipe, build_recipe

PLANNED_KEYS = {"tile", "image_size", "strides", "width", "batch_size", "trainable_blocks"}


def main(datasets: list[str], minutes: float = 1, megapixels: int = 115) -> None:
    print_row = common.start_table("Data", "`auto`", "Epochs", "AP50", "Epochs with `tile=0`", "AP50")
    for name in datasets:
        with common.create_scratch_directory() as directory:
            source_path = common.get_dataset_path(name)
            montage_path = write_montages(load_dataset(source_path), directory / "montages")
            for label, data_path in ((name, source_path), (f"{name} montages", montage_path)):
                print_row(label, *_compare(data_path, directory, minutes, megapixels * 1e6))


def _compare(data_path: Path, directory: Path, minutes: float, pixel_budget: float) -> tuple[object, ...]:
    dataset = load_dataset(data_path)
    automatic, untiled = (
        resolve_recipe(build_recipe(values={"minutes": minutes, "tile": tile}), dataset, gpu=False)
        for tile in (None, 0)
    )
    if not automatic.tile:
        return 0, "", "", "", ""
    tiled_epochs = max(1, round(pixel_budget / _count_epoch_pixels(dataset, automatic)))
    untiled_epochs = round(
        tiled_epochs * _count_epoch_pixels(dataset, automatic) / _count_epoch_pixels(dataset, untiled)
    )
    cells: list[object] = [automatic.tile]
    for recipe, epochs in ((automatic, tiled_epochs), (untiled, untiled_epochs)):
        values = recipe.model_dump(include=PLANNED_KEYS) | {"strides": ",".join(map(str, recipe.strides))}
        run_directory = directory / f"{data_path.name}-{recipe.tile}"
        cells += [epochs, common.train_model(data_path, run_directory, epochs=epochs, device="cpu", **values)["ap50"]]
    return tuple(cells)


def _count_epoch_pixels(dataset: Dataset, recipe: ResolvedRecipe) -> float:
    training_dataset = build_training_dataset(dataset, recipe.tile, recipe.image_size)
    sizes = training_dataset.sizes[training_dataset.indices("train")]
    return float((sizes.min(1) / sizes.max(1)).sum() * recipe.image_size**2)
