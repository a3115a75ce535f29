"""`immlab review`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from webapp.cli.terminal import escape_control_characters, show_progress_bars

app = typer.Typer()


@app.command("review")
def review_labels(
    data: Annotated[Path, typer.Argument(help="A dataset: directory, archive or annotation file.")],
    model: Annotated[Path, typer.Option(help="A run directory or model file. It may have trained on these images.")],
    split: Annotated[str, typer.Option(help="train, val, test or all.")] = "all",
    top: Annotated[int, typer.Option(min=1, help="How many label issues the table shows. JSON holds all.")] = 20,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print the label issues as JSON.")] = False,
) -> None:
    """List the likeliest errors in a dataset's labels: wrong class, missing box, loose box, box on nothing."""
    from detector.data.loading import load_dataset
    from detector.evaluation.evaluator import run_model
    from detector.evaluation.label_errors import find_label_issues
    from detector.evaluation.splits import list_split_images
    from detector.model_card import read_card

    read_card(model)  # reports an invalid model before the images are checked
    with show_progress_bars() as progress:
        dataset = load_dataset(data, for_training=False, progress=progress)
        evalset = run_model(model, dataset, list_split_images(dataset, split, str(data)), progress, device)
    issues = [issue._asdict() | {"image": dataset.files[issue.image]} for issue in find_label_issues(dataset, evalset)]
    if as_json:
        print(json.dumps({"suspects": issues}))
    else:
        _print_table(issues, top, len(evalset.images))


def _print_table(issues: list[dict[str, Any]], row_count: int, image_count: int) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    titles = ("Score", "Error", "Label", "Suggested", "Box", "Image")
    table = Table(*(Column(title, overflow="fold") for title in titles), box=None, pad_edge=False)
    for issue in issues[:row_count]:
        names = (escape_control_characters(issue[key] or "") for key in ("label", "suggested"))
        box = " ".join(f"{coordinate:.0f}" for coordinate in issue["box"])
        table.add_row(
            f"{issue['score']:.2f}",
            issue["kind"].replace("_", " "),
            *names,
            box,
            escape_control_characters(issue["image"]),
        )
    console = Console(markup=False, highlight=False, emoji=False)
    summary = f"Suspects in {image_count:,} images: {len(issues):,}"
    console.print(f"{summary}, of which the first {row_count}:" if len(issues) > row_count else summary)
    if issues:
        console.print(table)
