"""`immlab evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from detector.errors import InputError
from webapp.cli.terminal import escape_control_characters, show_progress_bars

app = typer.Typer()

COLUMNS = {
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ap_small": "Small",
    "ap_medium": "Medium",
    "ap_large": "Large",
    "voc_ap": "VOC",
    "voc_ap11": "VOC11",
}


@app.command()
def evaluate(
    data: Annotated[Path, typer.Argument(help="A dataset: directory, archive or annotation file.")],
    model: Annotated[Path | None, typer.Option(help="A run directory, a model file or builtin:voc, to score.")] = None,
    detections: Annotated[
        Path | None, typer.Option(help="Predictions to score: COCO results, or YOLO, KITTI or CSV files with scores.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="train, val, test or all. By default val, or the split that the results are for.")
    ] = None,
    iou: Annotated[float, typer.Option(help="The IoU for VOC AP, F1, errors and the confusion matrix.")] = 0.5,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    keep_learned: Annotated[
        bool, typer.Option("--keep-learned", help="Score val and test images even if the model learned from them.")
    ] = False,
    image_ids: Annotated[
        Literal["id", "name"] | None, typer.Option(help="What the results' image_id is, where it could be either.")
    ] = None,
    save_detections: Annotated[Path | None, typer.Option(help="Write the detections here, as COCO results.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure and curve as JSON.")] = False,
) -> None:
    """Score a model, or a file of detections, against a dataset's labels."""
    from detector.data.loading import load_dataset
    from detector.evaluation.evaluator import evaluate_model, load_dataset_for_model
    from detector.evaluation.export import encode_coco_results
    from detector.evaluation.predictions import read_predictions
    from detector.evaluation.splits import list_scorable_splits, list_split_images

    if not 0 < iou < 1:
        raise InputError(f"--iou must lie between 0 and 1, not {iou}")
    if model and not detections:
        with show_progress_bars() as progress:
            dataset = load_dataset_for_model(data, model, progress)
            split = split or list_scorable_splits(dataset)[0]
            images = list_split_images(dataset, split, str(data))
            evalset, report = evaluate_model(
                model, dataset, images, progress, device=device, iou=iou, keep_learned=keep_learned
            )
    elif detections and not model:
        dataset = load_dataset(data, need_images=False, for_training=False)
        predictions = read_predictions(detections, dataset, split, str(data), image_ids)
        evalset = predictions.evalset
        split = predictions.split
        report = predictions.build_report(iou)
    else:
        raise InputError("give either --model RUN or --detections RESULTS")
    if save_detections:
        save_detections.write_bytes(encode_coco_results(evalset, dataset))
    report |= {"split": split, "dataset_problems": len(dataset.problems)}
    if as_json:
        print(json.dumps(report, allow_nan=False))
    else:
        _print_report(report)


def _print_report(report: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from detector.evaluation.report_warnings import list_warnings

    def format_cells(metrics: dict[str, Any]) -> list[str]:
        return [f"{metrics['objects']:,}", *(_format_fraction(metrics[key]) for key in COLUMNS)]

    number_columns = (Column(title, justify="right", no_wrap=True) for title in ("Objects", *COLUMNS.values()))
    table = Table(Column("Class", overflow="fold"), *number_columns, box=None, pad_edge=False, collapse_padding=True)
    for name, metrics in report["classes"].items():
        if metrics["objects"]:
            table.add_row(escape_control_characters(name), *format_cells(metrics))
    table.add_row("all", *format_cells(report), style="bold")
    console = Console(markup=False, highlight=False, emoji=False)
    best = report["best"]
    console.print(f"Split: {report['split']}, {report['images']:,} images, {report['detections']:,} detections\n")
    console.print(table)
    console.print(f"\nVOC is all-point and VOC11 11-point AP. These and the lines below use IoU {report['iou']}.")
    console.print(
        f"Best F1 {_format_fraction(best['f1'])} at score {best['threshold']:.2f}: "
        f"precision {_format_fraction(best['precision'])}, recall {_format_fraction(best['recall'])}"
    )
    console.print(
        "Errors: " + ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in report["errors"].items())
    )
    for warning in list_warnings(report):
        console.print(escape_control_characters(warning))


def _format_fraction(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"
