"""Times tiled detection in 4 x 4 montages of val images, against the single images and SAHI with YOLO26n.

The model must be trained on the single images. The tile size is the median image size, for SAHI too.
"""

from functools import partial

import numpy as np

from benchmarks import common
from benchmarks.montages import IMAGES_PER_MONTAGE, build_montage
from detector import Detector
from detector.data.images import encode_jpeg
from detector.data.loading import load_dataset
from detector.tiling.windows import OVERLAP


def main(model: str, dataset: str, montages: int = 3, rounds: int = 3, peer: bool = True) -> None:
    detector = Detector.load(model, device="cpu")
    data = load_dataset(common.get_dataset_path(dataset))
    image_indices = data.indices("val")[: montages * IMAGES_PER_MONTAGE]
    tile = int(np.median(data.sizes[image_indices].max(1)))
    with common.create_scratch_directory() as directory:
        files = []
        for start in range(0, len(image_indices), IMAGES_PER_MONTAGE):
            files.append(directory / f"{start}.jpg")
            files[-1].write_bytes(
                encode_jpeg(build_montage(data, image_indices[start : start + IMAGES_PER_MONTAGE])[0], quality=92)
            )

        def count_detections(sources: list[object], tile: int) -> int:
            return sum(len(detector.detect(source, tile=tile)) for source in sources)

        actions = {
            "Single images": partial(count_detections, list(map(data.path, image_indices)), 0),
            f"Their montages, in tiles of {tile} px": partial(count_detections, files, tile),
        }
        print_row = common.start_table("Input", "Detections", "Against single images", "ms", "Against single images")
        counts = [action() for action in actions.values()]
        milliseconds = [common.measure_median_ms(action, rounds) for action in actions.values()]
        for name, count, ms in zip(actions, counts, milliseconds, strict=True):
            print_row(
                name,
                count,
                f"{(count - counts[0]) / max(1, counts[0]):+.1%}",
                round(ms),
                f"{ms / milliseconds[0]:.2f}x",
            )
        if peer:
            job = {"files": files, "size": detector.card.image_size, "tile": tile, "overlap": OVERLAP, "rounds": rounds}
            peer_ms = common.run_peer("speed", directory, peer="sahi", **job)
            common.print_speed_table(
                "ms per montage", peer_ms | {f"{model}, {detector.runtime_name}": milliseconds[1] / len(files)}
            )
