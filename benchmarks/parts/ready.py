"""Rebuilds `builtin:voc`: trains the accurate recipe on VOC2007's train split, and packs it without its backbones."""

from pathlib import Path
from typing import Annotated

import msgspec
import torch
from typer import Option

import detector
from benchmarks import common
from detector.data.image_signatures import strip_thumbnails
from detector.model.store import read_tensors, write_tensors
from detector.model_card import TRAIN_SIGNATURES_KEY, read_card
from detector.run_directory import SUMMARY_FILE, find_model_file

MODEL_PATH = Path(detector.__file__).with_name("ready") / "voc.safetensors"
ABOUT = (
    "Trained on the train split of Pascal VOC2007, whose labels are by the PASCAL VOC team and whose photos are from "
    "Flickr, under its terms. AP {ap:.3f} and AP50 {ap50:.3f} on {validation_images:,} of its val images."
)


def main(
    minutes: float = 10, run: Annotated[Path | None, Option(help="Pack this run, and train none.")] = None
) -> None:
    data = common.get_dataset_path("voc2007")
    with common.create_scratch_directory() as directory:
        if not run:
            run = directory / "run"
            common.train_model(data, run, "accurate", minutes=minutes, trainable_blocks=0)
        scores = msgspec.json.decode((run / SUMMARY_FILE).read_bytes())
        head_tensors = {
            name: tensor
            for name, tensor in read_tensors(find_model_file(run))[0].items()
            if not name.startswith("backbone.")
        }
        head_tensors[TRAIN_SIGNATURES_KEY] = torch.from_numpy(
            strip_thumbnails(head_tensors[TRAIN_SIGNATURES_KEY].numpy())
        )
        card = read_card(run).model_copy(update={"includes_backbone": False, "about": ABOUT.format(**scores)})
    MODEL_PATH.parent.mkdir(exist_ok=True)
    write_tensors(MODEL_PATH, head_tensors, card.model_dump_json())
    common.start_table("Model", "MB", "AP", "AP50")(
        "builtin:voc", MODEL_PATH.stat().st_size / 1e6, scores["ap"], scores["ap50"]
    )
