"""The warnings that qualify a report's metrics. The command and the page show the same ones."""

from typing import Any

MAX_LISTED_NAMES = 20


def list_warnings(report: dict[str, Any]) -> list[str]:
    warnings = []
    image_count = report.get("images", 0)
    learned = report.get("learned", {})
    if count := learned.get("left_out"):
        warnings.append(f"Left out, as the model learned from them: {count:,} of {count + image_count:,} images.")
    if count := report.get("uncovered_images"):
        warnings.append(f"Left out, as they joined this split after the predictions were added: {count:,} images.")
    if count := learned.get("scored"):
        warnings.append(f"The model learned from {count:,} of these {image_count:,} images. New ones will score lower.")
    if count := report.get("related_images"):
        warnings.append(
            f"{count:,} of these {image_count:,} images show the same source image or scene as a training image. "
            "New scenes may score lower."
        )
    if names := report.get("only_in_dataset"):
        warnings.append(
            f"The model does not know these classes, so any objects of theirs count as missed: {_join_names(names)}."
        )
    if names := report.get("only_in_model"):
        warnings.append(f"The dataset lacks these classes, so their detections are left out: {_join_names(names)}.")
    if report.get("max_detections", 0) is None:
        warnings.append(
            "An image has over 100 objects of one class, so AP counts every detection, where COCO's stops at 100."
        )
    if count := report.get("images_at_limit"):
        warnings.append(f"Images in which the limit on detections cut off confident ones: {count:,}.")
    if count := report.get("dataset_problems"):
        warnings.append(f"The dataset has {count:,} problems; immlab check lists them.")
    return warnings


def _join_names(names: list[str]) -> str:
    text = ", ".join(names[:MAX_LISTED_NAMES])
    return f"{text} and {len(names) - MAX_LISTED_NAMES:,} more" if len(names) > MAX_LISTED_NAMES else text
