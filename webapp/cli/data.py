"""The commands `immlab check`, `convert` and `download`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from webapp.cli.terminal import escape_control_characters, show_progress_bars

if TYPE_CHECKING:
    from detector.data.dataset import Dataset

MAX_PROBLEMS_PER_KIND = 20

app = typer.Typer()

Data = Annotated[Path, typer.Argument(help="A dataset: a directory, an archive or an annotation file.")]
LabelsOnly = Annotated[
    bool, typer.Option("--labels-only", help="Take an annotation file as it is written, without its images.")
]


class Target(StrEnum):
    COCO = "coco"
    YOLO = "yolo"
    VOC = "voc"


@app.command()
def check(
    data: Data,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts and every problem as JSON.")] = False,
    show_all: Annotated[bool, typer.Option("--all", help="List every problem, not the first of each kind.")] = False,
    labels_only: LabelsOnly = False,
) -> None:
    """Read a dataset as training would, and report what is in it and what is wrong with it."""
    from detector.data import health

    dataset = _load_dataset(data, labels_only)
    if as_json:
        print(msgspec.json.encode(health.summarize_dataset(dataset)).decode())
        return
    print(_format_summary(dataset), end="\n\n")
    for name, count in dataset.count_boxes_per_class().items():
        print(f"{count:>9,}  {escape_control_characters(name)}")
    for kind, problems in health.group_by_kind(dataset.problems).items():
        listed_problems = problems if show_all else problems[:MAX_PROBLEMS_PER_KIND]
        print(f"\n{kind} ({len(problems):,})")
        for problem in listed_problems:
            print(escape_control_characters(f"  {problem.file}: {problem.message}"))
        if len(listed_problems) < len(problems):
            print(f"  and {len(problems) - len(listed_problems):,} more, which --all lists")
    if not dataset.problems:
        print("\nNo problems found.")


@app.command()
def convert(
    data: Data,
    out: Annotated[Path, typer.Option(help="The directory to write into.")],
    to: Annotated[Target, typer.Option(case_sensitive=False, help="The format to write.")] = Target.COCO,
    images: Annotated[bool, typer.Option(help="Copy the images too, so that the output is self-contained.")] = True,
    labels_only: LabelsOnly = False,
) -> None:
    """Write a checked dataset as COCO, YOLO or Pascal VOC."""
    from detector.data.convert import list_conversion_warnings, write_dataset

    dataset = _load_dataset(data, labels_only)
    with show_progress_bars() as progress:
        write_dataset(dataset, out, to, images=images and not labels_only, progress=progress)
    print(_format_summary(dataset))
    print(
        escape_control_characters(f"Wrote {to.name} labels to {out}"), *list_conversion_warnings(dataset, to), sep="\n"
    )
    if dataset.problems:
        print(f"Problems found while reading: {len(dataset.problems):,}. immlab check lists them.")


@app.command()
def download(
    name: Annotated[str, typer.Argument(help="bccd, voc2007, voc2012 or coco2017.")],
    out: Annotated[Path | None, typer.Option(help="A new directory for it. By default, its name.")] = None,
) -> None:
    """Download a public dataset from its publisher. Run it again to resume after an interruption."""
    from detector.data.files.download import download as download_dataset
    from detector.data.files.download import get_publication

    entry = get_publication(name)
    print(f"{entry.title}: {entry.summary}\n{entry.credit}\n{entry.home}", flush=True)
    with show_progress_bars() as progress:
        directory = download_dataset(name, (out or Path(name)).absolute(), progress)
    print(escape_control_characters(f"Saved in {directory}"))


def _load_dataset(data: Path, labels_only: bool) -> Dataset:
    from detector.data.loading import load_dataset

    with show_progress_bars() as progress:
        return load_dataset(data, need_images=not labels_only, for_training=False, progress=progress)


def _format_summary(dataset: Dataset) -> str:
    counts = dataset.count_images_per_split() | {"unlabelled": int((~dataset.labelled).sum())}
    splits = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    boxes = f"{len(dataset.boxes):,} boxes, {len(dataset.classes):,} classes"
    return f"{dataset.format}: {len(dataset):,} images ({splits}), {boxes}"
