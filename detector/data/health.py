"""The findings that depend on the whole dataset, and the report of all findings."""

from detector.class_names import compute_class_key
from detector.data.dataset import SPLITS, Dataset, Kind, Problem
from detector.data.statistics import count_boxes_by_split_and_class

RARE_BOX_COUNT = 10
DARK_FRACTION = 1 / 32


def list_dark_image_problems(peaks: dict[str, float], white_level: float, black_level: float = 0.0) -> list[Problem]:
    """Report images of more than 8 bits whose highest value, in `peaks`, is nearly black at the dataset's levels."""
    threshold = black_level + (white_level - black_level) * DARK_FRACTION
    message = "Nearly black: its values end near {:g}, and white is {:g} in this dataset."
    return [
        Problem(file, message.format(peak, white_level), Kind.DARK) for file, peak in peaks.items() if peak < threshold
    ]


def list_class_problems(dataset: Dataset) -> list[Problem]:
    """Report classes that are rare, missing from train or val, or spelled like another."""
    box_counts = count_boxes_by_split_and_class(dataset)
    train_counts = box_counts[SPLITS.index("train")]
    val_counts = box_counts[SPLITS.index("val")]
    has_val = "val" in dataset.count_images_per_split()
    names_by_key: dict[str, str] = {}
    messages = []
    for label, (name, count) in enumerate(dataset.count_boxes_per_class().items()):
        is_unscored = has_val and count > 0 and not val_counts[label]
        if count < RARE_BOX_COUNT:
            message = f'The class "{name}" is rare: it has {count or "no"} box{"" if count == 1 else "es"}.'
            messages.append(f"{message} None is in val, so no val score covers it." if is_unscored else message)
        elif train_counts.any() and not train_counts[label]:
            messages.append(f'The class "{name}" has no boxes in train, so it cannot be learned.')
        elif is_unscored:
            messages.append(f'The class "{name}" has no boxes in val, so no val score covers it.')
        first_name = names_by_key.setdefault(compute_class_key(name), name)
        if first_name != name:
            messages.append(f'The classes "{first_name}" and "{name}" may be one, spelled in two ways. Both were kept.')
    return [Problem(dataset.root.name, message, Kind.CLASS) for message in messages]


def group_by_kind(problems: list[Problem]) -> dict[Kind, list[Problem]]:
    """Return the report's non-empty sections, the most serious first."""
    sections: dict[Kind, list[Problem]] = {kind: [] for kind in Kind}
    for problem in problems:
        sections[problem.kind].append(problem)
    return {kind: section for kind, section in sections.items() if section}


def sort_problems(problems: list[Problem]) -> list[Problem]:
    """Return the distinct problems sorted by kind, as the health page requires."""
    return [problem for section in group_by_kind(list(dict.fromkeys(problems))).values() for problem in section]


def summarize_dataset(dataset: Dataset) -> dict[str, object]:
    """Return the object that `immlab check --json` prints."""
    return {
        "format": dataset.format,
        "images": len(dataset),
        "unlabelled": int((~dataset.labelled).sum()),
        "boxes": len(dataset.boxes),
        "classes": dataset.count_boxes_per_class(),
        "splits": dataset.count_images_per_split(),
        "problems": [
            {"file": problem.file, "message": problem.message, "kind": problem.kind.name.lower()}
            for problem in dataset.problems
        ],
    }
