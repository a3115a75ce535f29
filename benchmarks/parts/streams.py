"""Times a directory of JPEG files and a 720p H.264 video, with decoding, against Ultralytics' YOLO26n."""

import shutil
from pathlib import Path

from benchmarks import common
from benchmarks.clips import write_panning_clip
from detector import Detector
from detector.inference.video import detect_video


def main(model: str, dataset: str = "voc2007", images: int = 100, rounds: int = 3, peer: bool = True) -> None:
    detector = Detector.load(model, device="cpu")
    files = common.list_val_files(dataset, images)
    with common.create_scratch_directory() as directory:
        image_directory = directory / "images"
        image_directory.mkdir()
        files = [Path(shutil.copy(file, image_directory)) for file in files]
        clip = write_panning_clip(files, directory / "clip.mp4")
        cases = {
            "ms per image of a directory": (
                image_directory,
                lambda: list(detector.detect_many(sorted(image_directory.iterdir()))),
            ),
            "ms per frame of 720p video": (clip, lambda: list(detect_video(detector, clip))),
        }
        for heading, (source, detect) in cases.items():
            job = {"peer": "predict", "files": [source], "size": detector.card.image_size, "rounds": rounds}
            milliseconds = common.run_peer("speed", directory, **job) if peer else {}
            milliseconds[f"{model}, {detector.runtime_name}"] = common.measure_median_ms(detect, rounds)
            common.print_speed_table(heading, {name: total / len(files) for name, total in milliseconds.items()})
