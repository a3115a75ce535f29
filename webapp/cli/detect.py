"""The `immlab detect` command."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from detector.errors import InputError
from webapp.cli.terminal import escape_control_characters, show_progress_bars

if TYPE_CHECKING:
    from detector.inference.file_runner import TrackedVideo
    from detector.inference.result import Result
    from detector.inference.video import FrameResult
    from detector.tracking.lines import Line

app = typer.Typer()


@app.command()
def detect(
    run: Annotated[str, typer.Argument(help="A run directory, a model file, or builtin:voc.")],
    sources: Annotated[list[Path], typer.Argument(help="Images, videos, or directories of them.")],
    min_score: Annotated[float | None, typer.Option(help="From 0 to 1. By default the model's own threshold.")] = None,
    tile: Annotated[
        int | None,
        typer.Option(
            metavar="PIXELS", help="Search in overlapping tiles this long. By default the model's; 0 for none."
        ),
    ] = None,
    multi_label: Annotated[
        bool | None,
        typer.Option(
            "--multi-label/--single-label",
            help="Give an object a box for each likely class, or one box. Default: one, from --min-score 0.01 up.",
        ),
    ] = None,
    track: Annotated[
        bool, typer.Option("--track", help="Give the objects in each video stable ids, and count them.")
    ] = False,
    line_text: Annotated[
        str | None,
        typer.Option(
            "--line", metavar="X1,Y1,X2,Y2", help="With --track, count the crossings of this line, in pixels."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each image or frame.")] = False,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="A directory for annotated copies, each with its JSON.")
    ] = None,
    label_format: Annotated[
        Literal["coco", "yolo", "voc"] | None,
        typer.Option("--labels", help="Make --out a dataset in this format, with the detections as its labels."),
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    bfloat16: Annotated[
        bool | None,
        typer.Option(
            "--bfloat16/--float32", help="By default a CPU runs the model as it was scored, and a GPU in float16."
        ),
    ] = None,
) -> None:
    """Find objects in images and videos. An unreadable file is reported, and the others are still processed."""
    from detector import Detector
    from detector.inference.drawing import build_legend
    from detector.inference.file_runner import FileRunner, TrackedVideo
    from detector.inference.options import resolve_options
    from detector.inference.result import Result
    from detector.inference.sources import find_media

    files = find_media(sources)
    videos = [file.path for file in files if file.is_video]
    _validate_output_options(output_directory, label_format, videos)
    line = _parse_tracking_options(track, line_text, videos)
    detector = Detector.load(
        run, device=device, precision="auto" if bfloat16 is None else "bfloat16" if bfloat16 else "float32"
    )
    options = resolve_options(detector.card, min_score, tile, multi_label)
    annotation_directory = None if label_format else output_directory
    has_errors = False
    dataset_results = []
    detected_classes = set[str]()
    printed_notes = set[str]()
    with show_progress_bars() as progress:
        for outcome in FileRunner(detector, options, annotation_directory, progress, track=track, line=line).run(files):
            if isinstance(outcome, InputError):
                has_errors = True
                _print_to_stderr(f"Error: {outcome}")
                continue
            if isinstance(outcome, TrackedVideo):
                _report_tracks(outcome, line, as_json)
                continue
            result, frame = (outcome, None) if isinstance(outcome, Result) else (outcome.result, outcome)
            print(
                json.dumps(outcome.as_dict()) if as_json else escape_control_characters(_format_summary(result, frame))
            )
            _print_notes(result, frame, printed_notes)
            detected_classes.update(detection.label for detection in result)
            if label_format:
                dataset_results.append(result)
        if output_directory and label_format and dataset_results:
            from detector.data.convert import write_dataset
            from detector.inference.labels import build_dataset

            write_dataset(build_dataset(dataset_results), output_directory, label_format, progress=progress)
    if annotation_directory:
        for number, name in build_legend(detector.classes, detected_classes).items():
            _print_to_stderr(f"Drawn as {number}, since no installed font can write it: {name}")
    if not as_json and (annotation_directory or dataset_results):
        print(
            escape_control_characters(
                f"{'The labelled images' if label_format else 'Annotated copies'} are in {output_directory}"
            )
        )
    raise typer.Exit(int(has_errors))


def _validate_output_options(output_directory: Path | None, label_format: str | None, videos: list[Path]) -> None:
    if output_directory and output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"{output_directory}: --out must be a directory, but this is a file")
    if label_format and not output_directory:
        raise InputError("--labels needs --out, the directory to write the dataset to")
    if label_format and videos:
        raise InputError(f"{videos[0]}: --labels takes images only. The Datasets page can take frames from a video.")


def _parse_tracking_options(track: bool, line_text: str | None, videos: list[Path]) -> Line | None:
    if track and not videos:
        raise InputError("--track needs a video, but every source is an image")
    if line_text is None:
        return None
    if not track:
        raise InputError("--line needs --track, because it counts the tracks that cross it")
    from detector.tracking.lines import Line

    return Line.parse(line_text)


def _report_tracks(video: TrackedVideo, line: Line | None, as_json: bool) -> None:
    """Print the counts, to standard error if `as_json`, and write the CSV file beside the annotated copy."""
    from webapp.core.csv import write_csv

    summaries = {"unique objects": video.tracks.count_objects()}
    if line:
        crossings = video.tracks.count_crossings(line)
        for direction, name in zip(("forward", "backward"), line.get_direction_names(), strict=True):
            summaries[f"crossings {direction} ({name})"] = {label: row[direction] for label, row in crossings.items()}
    for title, counts in summaries.items():
        text = ", ".join(f"{count} {label}" for label, count in counts.items() if count) or "none"
        print(escape_control_characters(f"{video.path} {title}: {text}"), file=sys.stderr if as_json else sys.stdout)
    if video.output_path:
        with video.output_path.with_suffix(".csv").open("w", encoding="utf-8", newline="") as file:
            write_csv(file, *video.tracks.tabulate_tracks(line))


def _format_summary(result: Result, frame: FrameResult | None) -> str:
    class_counts = Counter(detection.label for detection in result)
    counts = ", ".join(f"{count} {label}" for label, count in class_counts.most_common()) or "nothing found"
    return f"{result.image} frame {frame.frame}: {counts}" if frame else f"{result.image}: {counts}"


def _print_notes(result: Result, frame: FrameResult | None, printed_notes: set[str]) -> None:
    """Print each kind of note once, and a note of damage once for each video. This updates `printed_notes`."""
    notes = {}
    if result.limit_reached:
        notes["limit"] = "reached the limit on detections, so those with the lowest scores were dropped."
    if result.suggested_tile:
        notes["tile"] = f"was downscaled heavily. For small objects, try --tile {result.suggested_tile}."
    if frame and frame.damaged:
        notes[f"damage in {result.image}"] = f"is damaged near {frame.time:.1f} s. Frames may be distorted or missing."
    for key, note in notes.items():
        if key not in printed_notes:
            printed_notes.add(key)
            _print_to_stderr(f"Note: {result.image} {note}")


def _print_to_stderr(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr)
