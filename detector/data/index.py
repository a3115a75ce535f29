"""A validated dataset in one file, so that labels are parsed and images are validated only once."""

import zipfile
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from detector import storage
from detector.data.dataset import BOX_COLUMNS, Dataset, Kind, Problem
from detector.data.related_images import compute_group_ids
from detector.errors import InputError

SUFFIX = ".npz"
# Version 1 lacks `white`, `labelled`, `pictures` and `stamps`, and version 2 lacks `black`, `supercategories` and
# `group_id`. The groups of an older index are computed on loading, and Dataset's defaults apply to the rest.
VERSION = 3
# Each maps a stored key to a field of Dataset.
_ARRAY_FIELDS = {
    **{name: name for name in ("sizes", "splits", "offsets", *BOX_COLUMNS, "labelled", "stamps")},
    "pictures": "image_signatures",
    "group_id": "group_ids",
}
_HEADER_FIELDS = {
    **{name: name for name in ("classes", "format", "image_ids", "class_ids", "supercategories")},
    "black": "black_level",
    "white": "white_level",
}


def save_index(dataset: Dataset, file: Path) -> None:
    # Paths inside the index's directory are stored as relative, so that a home can be restored at another location.
    directory = file.absolute().parent
    root = dataset.root.relative_to(directory) if dataset.root.is_relative_to(directory) else dataset.root
    prefix = f"{directory}/"
    header = {key: getattr(dataset, field) for key, field in _HEADER_FIELDS.items()} | {
        "version": VERSION,
        "root": str(root),
        "files": [name.removeprefix(prefix) for name in dataset.files],
        "beside": [image for image, name in enumerate(dataset.files) if name.startswith(prefix)],
        "problems": [(problem.file, problem.message, problem.kind.name) for problem in dataset.problems],
    }
    arrays = {key: getattr(dataset, field) for key, field in _ARRAY_FIELDS.items()}
    with storage.replace_atomically(file) as temporary_file, temporary_file.open("wb") as stream:
        np.savez(stream, header=np.frombuffer(msgspec.json.encode(header), np.uint8), **arrays)


def load_index(file: Path) -> Dataset:
    """Return the dataset as it was saved. `loading.load_dataset` also verifies that its images are unchanged."""
    directory = file.absolute().parent
    try:
        with np.load(file, allow_pickle=False) as archive:
            header = msgspec.json.decode(archive["header"].tobytes())
            if header["version"] > VERSION:
                raise InputError(f"{file}: written by another version of immlab. Import the dataset again.")
            files = header["files"]
            for image in header.get("beside", ()):
                files[image] = f"{directory}/{files[image]}"
            dataset = Dataset(
                root=directory / header["root"],
                files=files,
                problems=[Problem(name, message, Kind[kind]) for name, message, kind in header["problems"]],
                **{field: header[key] for key, field in _HEADER_FIELDS.items() if key in header},
                **{field: archive[key] for key, field in _ARRAY_FIELDS.items() if key in archive},
            )
            return dataset if "group_id" in archive else replace(dataset, group_ids=compute_group_ids(dataset))
    except FileNotFoundError:
        raise InputError(f"{file}: the dataset is gone. It may have been deleted.") from None
    except OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, msgspec.DecodeError:
        raise InputError(f"{file}: not a dataset index, or a damaged one.") from None
