"""Generates the files of a dataset in COCO, YOLO and Pascal VOC form.

Each writer yields the relative name of a file with its content, or with the path of the image that belongs there.
Unlabelled images go under `unlabelled/`, where no label file or split refers to them, so that no tool takes them for
background.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import yaml
from lxml import etree
from lxml.builder import E
from numpy.typing import NDArray

from detector.data.dataset import SPLITS, Dataset, Flag
from detector.data.files import names
from detector.data.formats import voc
from detector.errors import InputError

type ExportedFile = tuple[str, bytes | Path]

_CONTROL_CHARACTERS = re.compile("[\0-\x1f\ufffe\uffff]")  # XML cannot hold these


def generate_coco(dataset: Dataset, include_images: bool, include_unlabelled: bool) -> Iterator[ExportedFile]:
    """Yield `<split>.json`, and the images under the paths that they have in the dataset."""
    images_by_split = _group_by_split(dataset)
    files = {image: dataset.files[image] for images in images_by_split.values() for image in images}
    if include_images:
        renamed_images = [image for image, file in files.items() if not _is_portable(file)]
        used_stems = {names.compute_stem_key(files[image]) for image in files.keys() - renamed_images}
        new_names = _assign_unique_names(dataset, renamed_images, used_stems)
        files |= {image: f"images/{name}" for image, name in new_names.items()}
        yield from ((file, dataset.path(image)) for image, file in files.items())
        if include_unlabelled:
            yield from _generate_unlabelled(dataset, ~dataset.labelled, used_stems)
    for split, images in images_by_split.items():
        yield f"{split}.json", msgspec.json.encode(_build_coco_document(dataset, images, files))


def generate_yolo(dataset: Dataset, include_images: bool, include_unlabelled: bool) -> Iterator[ExportedFile]:
    """Yield Ultralytics' layout: `data.yaml`, `images/<split>/` and `labels/<split>/`."""
    # YOLO cannot express a crowd, and an empty label file would declare an image with only crowds to be background.
    has_only_crowds = find_crowd_only_images(dataset)
    images_by_split = _group_by_split(replace(dataset, labelled=dataset.labelled & ~has_only_crowds))
    all_stems: set[str] = set()
    for split, images in images_by_split.items():
        used_stems: set[str] = set()
        for image, name in _assign_unique_names(dataset, images, used_stems).items():
            yield f"labels/{split}/{names.strip_suffix(name)}.txt", _format_yolo_rows(dataset, image)
            if include_images:
                yield f"images/{split}/{name}", dataset.path(image)
        all_stems |= used_stems
    if include_images:
        yield from _generate_unlabelled(dataset, has_only_crowds | (~dataset.labelled & include_unlabelled), all_stems)
    directories = {split: f"images/{split}" for split in images_by_split}
    if "train" in directories:
        directories.setdefault("val", directories["train"])  # Ultralytics requires one
    config = directories | {"names": dict(enumerate(dataset.classes))}
    yield "data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False, encoding="utf-8")


def generate_voc(dataset: Dataset, include_images: bool, include_unlabelled: bool) -> Iterator[ExportedFile]:
    """Yield the devkit's layout: `Annotations/`, `JPEGImages/` and `ImageSets/Main/<split>.txt`, and a class list."""
    yield voc.CLASS_LIST_FILE, "".join(f"{_CONTROL_CHARACTERS.sub('', name)}\n" for name in dataset.classes).encode()
    used_stems: set[str] = set()
    for split, images in _group_by_split(dataset).items():
        stems = []
        for image, name in _assign_unique_names(dataset, images, used_stems).items():
            stems.append(names.strip_suffix(name))
            yield f"Annotations/{stems[-1]}.xml", _build_voc_document(dataset, image, name)
            if include_images:
                yield f"JPEGImages/{name}", dataset.path(image)
        yield f"ImageSets/Main/{split}.txt", "".join(f"{stem}\n" for stem in stems).encode()
    if include_images and include_unlabelled:
        yield from _generate_unlabelled(dataset, ~dataset.labelled, used_stems)


def find_crowd_only_images(dataset: Dataset) -> NDArray[np.bool_]:
    """Return the (N,) mask of labelled images whose boxes are all crowds."""
    object_counts = np.bincount(dataset.compute_box_images()[dataset.flags != Flag.CROWD], minlength=len(dataset))
    return np.asarray(dataset.labelled & (np.diff(dataset.offsets) > 0) & (object_counts == 0))


def _generate_unlabelled(dataset: Dataset, mask: NDArray[np.bool_], used_stems: set[str]) -> Iterator[ExportedFile]:
    for image, name in _assign_unique_names(dataset, np.flatnonzero(mask).tolist(), used_stems).items():
        yield f"unlabelled/{SPLITS[dataset.splits[image]]}/{name}", dataset.path(image)


def _group_by_split(dataset: Dataset) -> dict[str, list[int]]:
    return {split: images for split in SPLITS if (images := dataset.indices(split).tolist())}


def _is_portable(file: str) -> bool:
    """Return whether a path is inside the dataset and means the same on every system.

    Uploaded and embedded images lie outside the dataset's directory, and Windows reads a backslash as a separator.
    """
    return not file.startswith("/") and ".." not in file.split("/") and "\\" not in file


def _assign_unique_names(dataset: Dataset, images: list[int], used_stems: set[str]) -> dict[int, str]:
    """Return a file name for each image whose stem is not in `used_stems`, and add that stem to it.

    The stem must be unique because it alone pairs an image with its label file.
    """
    file_names = {}
    for image in images:
        name = _CONTROL_CHARACTERS.sub("", names.get_file_name(dataset.files[image].replace("\\", "/")))
        stem = names.get_image_stem(name)
        suffix = name.removeprefix(stem) or ".jpg"
        stem = stem.strip('#". ') or "image"  # a split list would parse these as a comment or as quotes
        while names.compute_stem_key(stem + suffix) in used_stems or names.has_image_suffix(stem):
            stem = f"{stem}-{image + 1}"
        used_stems.add(names.compute_stem_key(stem + suffix))
        file_names[image] = stem + suffix
    return file_names


def _build_coco_document(dataset: Dataset, images: list[int], files: dict[int, str]) -> dict[str, object]:
    image_indices = dataset.compute_box_images()
    rows = np.flatnonzero(np.isin(image_indices, images))
    corners = dataset.boxes[rows].astype(np.float64)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(3)
    columns = (image_indices[rows], dataset.labels[rows], boxes, dataset.areas[rows], dataset.flags[rows])
    records = zip(*(column.tolist() for column in columns), strict=True)
    annotations = [
        {
            "id": annotation_id,  # from 1, because pycocotools scores a match to annotation 0 as a miss
            "image_id": dataset.image_ids[image],
            "category_id": dataset.class_ids[label],
            "bbox": box,
            "area": area,
            "iscrowd": int(flag != Flag.NORMAL),  # the only way to make COCO's tools ignore a difficult box
            **({"difficult": 1} if flag == Flag.DIFFICULT else {}),
        }
        for annotation_id, (image, label, box, area, flag) in enumerate(records, 1)
    ]
    sizes = dataset.sizes.tolist()
    box_counts = np.diff(dataset.offsets).tolist()
    return {
        "info": {"description": "Written by immlab"},
        "licenses": [],
        "images": [
            {
                "id": dataset.image_ids[image],
                "file_name": files[image],
                "width": sizes[image][0],
                "height": sizes[image][1],
                **({} if box_counts[image] else {"background": True}),
            }
            for image in images
        ],
        "annotations": annotations,
        "categories": [
            {"id": class_id, "name": name, "supercategory": dataset.supercategories.get(name, name)}
            for class_id, name in zip(dataset.class_ids, dataset.classes, strict=True)
        ],
    }


def _format_yolo_rows(dataset: Dataset, image: int) -> bytes:
    boxes, labels, flags = dataset.truth(image)
    if len(boxes) and not dataset.sizes[image].all():
        raise InputError(f"{dataset.files[image]}: its size is not known, and YOLO's boxes are fractions of it.")
    corners = boxes[flags != Flag.CROWD] / np.tile(dataset.sizes[image], 2)
    centres_and_sizes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    rows = zip(labels[flags != Flag.CROWD].tolist(), centres_and_sizes.tolist(), strict=True)
    return "".join(f"{label} {' '.join(f'{value:.8f}' for value in box)}\n" for label, box in rows).encode()


def _build_voc_document(dataset: Dataset, image: int, name: str) -> bytes:
    width, height = map(str, dataset.sizes[image])
    root = E.annotation(
        E.filename(name),
        E.source(E.annotation("PASCAL VOC")),  # tells readers that pixels count from 1
        E.size(E.width(width), E.height(height), E.depth("3")),
    )
    for (x1, y1, x2, y2), label, flag in zip(*(column.tolist() for column in dataset.truth(image)), strict=True):
        corners = {"xmin": x1 + 1, "ymin": y1 + 1, "xmax": x2, "ymax": y2}
        element = E.object(
            E.name(_CONTROL_CHARACTERS.sub("", dataset.classes[label])),
            E.pose("Unspecified"),
            E.truncated("0"),
            E.difficult(str(int(flag != Flag.NORMAL))),
            *([E.iscrowd("1")] if flag == Flag.CROWD else []),
            E.bndbox(*(E(tag, f"{round(value, 3):.10g}") for tag, value in corners.items())),
        )
        root.append(element)
    return bytes(etree.tostring(root, encoding="utf-8", pretty_print=True))
