"""Times two concurrent runs against two sequential ones. The target is at most 1.2 times the total time."""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from typer import Option

from benchmarks import common
from detector.recipe import parse_assignments


def main(
    dataset: str = "bccd",
    values: Annotated[str, Option(help='"KEY=VALUE ...", with a fixed amount of work.')] = "epochs=4",
) -> None:
    def measure_total_seconds(worker_count: int) -> float:
        data = common.get_dataset_path(dataset)
        overrides = parse_assignments(values.split())
        with common.create_scratch_directory() as directory, ThreadPoolExecutor(worker_count) as pool:
            runs = (
                pool.submit(common.train_model, data, directory / str(seed), seed=seed, **overrides)
                for seed in range(2)
            )
            return common.measure_seconds(lambda: [run.result() for run in list(runs)])

    sequential_seconds = measure_total_seconds(1)
    concurrent_seconds = measure_total_seconds(2)
    print_row = common.start_table("Data", "Sequential, s", "Concurrent, s", "Ratio")
    print_row(
        dataset,
        f"{sequential_seconds:.1f}",
        f"{concurrent_seconds:.1f}",
        f"{concurrent_seconds / sequential_seconds:.2f}x",
    )
