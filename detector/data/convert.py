"""Exports a dataset as COCO, YOLO or Pascal VOC."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from detector.data.dataset import SPLITS, Dataset, Flag, Progress, ignore_progress
from detector.data.files.tree import CONVERSION_MANIFEST
from detector.data.files.upright import encode_upright
from detector.data.formats import writers
from detector.data.formats.writers import ExportedFile
from detector.errors import InputError

TARGETS: dict[str, Callable[[Dataset, bool, bool], Iterator[ExportedFile]]] = {
    "coco": writers.generate_coco,
    "yolo": writers.generate_yolo,
    "voc": writers.generate_voc,
}


def generate_export_files(
    dataset: Dataset, to: str, images: bool = True, *, include_unlabelled: bool = False
) -> Iterator[ExportedFile]:
    """Yield each file's relative name with its content, or with the path of an image to copy unchanged.

    images: whether to yield the images too. One with an EXIF rotation is yielded as the bytes of its upright form.
    include_unlabelled: whether to yield the unlabelled images too, under `unlabelled/`.
    """
    for name, content in TARGETS[to](dataset, images, include_unlabelled):
        yield name, _apply_orientation(content)


def list_conversion_warnings(dataset: Dataset, to: str) -> list[str]:
    """Return a warning for each property of `dataset` that the format `to` cannot express."""
    if to != "yolo":
        return []
    counts = {
        "difficult boxes became ordinary ones": int((dataset.flags == Flag.DIFFICULT).sum()),
        "crowd regions were left out": int((dataset.flags == Flag.CROWD).sum()),
        "images with only crowd regions became unlabelled": int(writers.find_crowd_only_images(dataset).sum()),
    }
    return [f"YOLO cannot mark a box as ignored, so {count:,} {effect}." for effect, count in counts.items() if count]


def write_dataset(
    dataset: Dataset, out: Path, to: str = "coco", *, images: bool = True, progress: Progress = ignore_progress
) -> None:
    """Write `dataset` to the directory `out`. With `images`, all images are copied, the unlabelled ones included."""
    files = dict(TARGETS[to](dataset, images, True))
    try:
        _prepare_output_directory(out, dataset, list(files))
        for written_count, (name, source) in enumerate(files.items(), 1):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content := _apply_orientation(source), Path):
                shutil.copyfile(content, out / name)
            else:
                (out / name).write_bytes(content)
            progress("Writing", written_count, len(files))
    except OSError as error:
        raise InputError(f"{error.filename or out}: {error.strerror}.") from None


def _apply_orientation(content: bytes | Path) -> bytes | Path:
    return (encode_upright(content) or content) if isinstance(content, Path) else content


def _prepare_output_directory(directory: Path, dataset: Dataset, file_names: list[str]) -> None:
    """Delete the files of an earlier conversion, which its manifest lists, and refuse to overwrite any other file."""
    manifest = directory / CONVERSION_MANIFEST
    root = dataset.root.resolve()
    if root == directory.resolve() or (manifest.exists() and root.is_relative_to(directory.resolve())):
        raise InputError(f"{directory}: this is the dataset's own directory, which is never changed. Choose another.")
    if directory.is_file():
        raise InputError(f"{directory}: this is a file. Name a directory to write into.")
    if manifest.exists():
        previous_files = {*manifest.read_text("utf-8").splitlines(), *(f"{split}.json" for split in SPLITS)}
        for file in list(directory.rglob("*")):
            if file.relative_to(directory).as_posix() in previous_files:
                file.unlink()
    elif directory.exists():
        if existing_name := next((name for name in file_names if (directory / name).exists()), None):
            cause = "already exists, and would be overwritten. Choose another directory"
            raise InputError(f"{directory / existing_name}: {cause}.")
        if any(directory.iterdir()):
            return  # a manifest would hide the user's other files here from `scan_directory`
    directory.mkdir(parents=True, exist_ok=True)
    manifest.write_text("\n".join(file_names), "utf-8")
