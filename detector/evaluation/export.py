"""An evaluation as the two files from which COCO's own tools compute the same AP."""

from collections.abc import Sequence
from typing import Any

import msgspec

from detector.data.dataset import CocoId, Dataset, Flag
from detector.evaluation.coco import to_coco_truth
from detector.evaluation.evalset import Boxes, EvalSet, to_records


def encode_coco_results(evalset: EvalSet, dataset: Dataset) -> bytes:
    """Encode every detection, unrounded, with the dataset's own ids."""
    detections = evalset.detections
    files = [dataset.files[image] for image in evalset.images[detections.images].tolist()]
    records = _build_records(detections, evalset, dataset, score=detections.scores.tolist(), file_name=files)
    return msgspec.json.encode(records)


def encode_coco_labels(evalset: EvalSet, dataset: Dataset) -> bytes:
    """Encode an annotation file of only the images that were scored."""
    truth = to_coco_truth(evalset)
    sizes = dataset.sizes.tolist()
    images = [
        {"id": image_id, "file_name": dataset.files[image], "width": sizes[image][0], "height": sizes[image][1]}
        for image_id, image in zip(_list_image_ids(evalset, dataset), evalset.images.tolist(), strict=True)
    ]
    categories = [{"id": id_, "name": name} for id_, name in zip(dataset.class_ids, dataset.classes, strict=True)]
    annotations = _build_records(
        truth,
        evalset,
        dataset,
        id=range(1, len(truth) + 1),
        area=truth.areas.tolist(),
        iscrowd=(truth.flags == Flag.CROWD).astype(int).tolist(),
    )
    return msgspec.json.encode({"info": {}, "images": images, "categories": categories, "annotations": annotations})


def _list_image_ids(evalset: EvalSet, dataset: Dataset) -> Sequence[CocoId]:
    """Splits may use the same ids. If such splits are scored together, their images are numbered from 1."""
    ids = [dataset.image_ids[image] for image in evalset.images.tolist()]
    return ids if len(set(ids)) == len(ids) else range(1, len(ids) + 1)


def _build_records(
    table: Boxes, evalset: EvalSet, dataset: Dataset, **extra_columns: Sequence[Any]
) -> list[dict[str, Any]]:
    image_ids = _list_image_ids(evalset, dataset)
    columns = {
        "image_id": [image_ids[image] for image in table.images.tolist()],
        "category_id": [dataset.class_ids[label] for label in table.labels.tolist()],
        "bbox": table.to_xywh().tolist(),
    }
    return to_records(columns | extra_columns)
