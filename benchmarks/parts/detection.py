"""Times JPEG file to boxes, one image at a time, against YOLO26n's exports or facebook/detr-resnet-50 on PyTorch."""

from typing import Annotated

from typer import Option

from benchmarks import common
from detector import Detector


def main(
    models: list[str],
    peer: Annotated[list[str] | None, Option(help="yolo or detr. Repeat for both.")] = None,
    dataset: str = "voc2007",
    images: int = 40,
    rounds: int = 5,
) -> None:
    files = common.list_val_files(dataset, images)
    detectors = [Detector.load(model, device="cpu") for model in models]
    size = detectors[0].card.image_size
    milliseconds: dict[str, float] = {}
    for name in peer or []:
        with common.create_scratch_directory() as directory:
            milliseconds |= common.run_peer("speed", directory, peer=name, files=files, size=size, rounds=rounds)
    for model, default_detector in zip(models, detectors, strict=True):
        float32_detector = Detector.load(model, device="cpu", precision="float32")
        for detector in {variant.runtime_name: variant for variant in (float32_detector, default_detector)}.values():
            name = f"{model}, {detector.card.image_size} px, {detector.runtime_name}"
            total_ms = common.measure_median_ms(lambda detector=detector: list(map(detector.detect, files)), rounds)
            milliseconds[f"{name} (its default)" if detector is default_detector else name] = total_ms / len(files)
    common.print_speed_table(f"ms per image, peers at {size} px", milliseconds)
