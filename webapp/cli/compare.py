"""`immlab compare`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from webapp.cli.terminal import escape_control_characters, show_progress_bars

app = typer.Typer()

SIDE_HELP = "A run directory, a model file or builtin:voc; or COCO results, or YOLO, KITTI or CSV files with scores."


@app.command("compare")
def compare_models(
    data: Annotated[Path, typer.Argument(help="A dataset: directory, archive or annotation file.")],
    first: Annotated[Path, typer.Argument(metavar="A", help=SIDE_HELP)],
    second: Annotated[Path, typer.Argument(metavar="B", help="The same. Differences are B minus A.")],
    split: Annotated[
        str | None, typer.Option(help="train, val, test or all. By default val, or the split that the results are for.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    keep_learned: Annotated[
        bool, typer.Option("--keep-learned", help="Score val and test images even if a model was trained on them.")
    ] = False,
    image_ids: Annotated[
        Literal["id", "name"] | None, typer.Option(help="What the results' image_id is, where it could be either.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the comparison as JSON.")] = False,
) -> None:
    """Say which of two models has the higher AP, by how much, with a 95% interval, and where."""
    from detector.evaluation.comparison_files import compare_files
    from detector.evaluation.comparison_text import describe_verdict

    with show_progress_bars() as progress:
        comparison = compare_files(
            data, (first, second), split, progress, device=device, keep_learned=keep_learned, id_kind=image_ids
        )
    comparison["sentence"] = describe_verdict(comparison, "A", "B")
    if as_json:
        print(json.dumps(comparison, allow_nan=False))
    else:
        _print_comparison(comparison, first, second)


def _print_comparison(comparison: dict[str, Any], first: Path, second: Path) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from detector.evaluation.comparison_text import describe_basis

    titles = ("Objects", "AP of A", "AP of B", "B - A", "95% interval", "Gained", "Lost")
    number_columns = (Column(title, justify="right", no_wrap=True) for title in titles)
    table = Table(Column("", overflow="fold"), *number_columns, box=None, pad_edge=False, collapse_padding=True)
    rows = [
        *comparison["classes"].items(),
        *((f"{size} objects", row) for size, row in comparison["sizes"].items()),
        ("all", comparison | {"difference": comparison["ap_difference"]}),
    ]
    for name, row in rows:
        if row["objects"]:
            table.add_row(
                escape_control_characters(name),
                f"{row['objects']:,}",
                *(f"{ap:.3f}" for ap in row["ap"]),
                f"{row['difference']:+.3f}",
                "{:+.3f} to {:+.3f}".format(*row["interval"]),
                f"{row['gained']:,}",
                f"{row['lost']:,}",
                style="bold" if row["leader"] else None,
            )
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(escape_control_characters(comparison["sentence"]), style="bold", soft_wrap=True)
    console.print(escape_control_characters(f"\nA: {first}\nB: {second}\nSplit: {comparison['split']}\n"))
    console.print(table)
    console.print(
        "\nGained objects are detected by B alone and lost ones by A alone, at IoU 0.5 and each side's confidence with "
        "the best F1 ({:.2f} and {:.2f}).".format(*comparison["thresholds"])
    )
    for line in (describe_basis(comparison), *comparison["warnings"]):
        console.print(escape_control_characters(line))
