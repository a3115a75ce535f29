"""The training loader alone, with decoded images in memory: augmented images per second, in all and for each core."""

import contextlib
import itertools
import time

from benchmarks import common
from detector.data.loading import load_dataset
from detector.model.pretrained import find_weights
from detector.recipe import build_recipe
from detector.specs import build_training_specs
from detector.training.device_config import configure_device
from detector.training.loaders import TrainLoader, UnaugmentedLoader
from detector.training.setup import create_model

TIMED_BATCH_COUNT = 200


def main(datasets: list[str], image_size: int = 640, batch_size: int = 16, device: str = "auto") -> None:
    device_config = configure_device(device, "auto")
    recipe = build_recipe(values={"image_size": image_size, "batch_size": batch_size, "tile": 0})
    print_row = common.start_table("Data", "Threads", "Images/s", "Images per CPU second")
    for name in datasets:
        dataset = load_dataset(common.get_dataset_path(name))
        card = create_model(recipe, dataset, device_config.is_gpu, [find_weights(recipe.backbone)]).card
        unaugmented_loader = UnaugmentedLoader(dataset, card.network, device_config, None, None)
        loader = TrainLoader(unaugmented_loader, build_training_specs(card.recipe).data, rank=0)
        with contextlib.closing(loader.iter_batches(0, lambda step: 0.5)) as batches:
            first_epoch_steps = -(-len(dataset.indices("train")) // batch_size)
            for _ in itertools.islice(batches, first_epoch_steps):
                pass
            start_time = time.perf_counter()
            start_cpu_time = time.process_time()
            image_count = sum(len(batch.images) for batch in itertools.islice(batches, TIMED_BATCH_COUNT))
            rate = image_count / (time.perf_counter() - start_time)
            rate_per_core = image_count / (time.process_time() - start_cpu_time)
        print_row(name, device_config.loader_thread_count, round(rate), round(rate_per_core))
