"""The `immlab export` command."""

from pathlib import Path
from typing import Annotated

import typer

from detector.errors import InputError

app = typer.Typer()


@app.command()
def export(
    run: Annotated[str, typer.Argument(help="A run directory, a model file, or builtin:voc.")],
    output_path: Annotated[Path, typer.Option("--out", help="An .onnx file, or OpenVINO's .xml with its .bin.")],
    raw: Annotated[
        bool, typer.Option("--raw", help="The network alone: a fixed shape, float input, no resizing and no NMS.")
    ] = False,
    min_score: Annotated[
        float | None, typer.Option(help="One score threshold for all classes. By default the model's own.")
    ] = None,
) -> None:
    """Write a model that takes an image and gives boxes. It needs neither immlab nor PyTorch."""
    from detector.export.onnx_model import describe_input, export_onnx
    from detector.export.openvino_model import write_openvino
    from detector.export.raw_model import describe_raw_interface, export_raw_onnx
    from detector.model_card import read_card
    from detector.storage import write_atomically

    # This also prevents a typo from overwriting the model file.
    if (output_path.suffix.lower() != ".onnx" and output_path.suffix != ".xml") or output_path.is_dir():
        raise InputError(f"{output_path}: --out must be a file path that ends in .onnx or .xml")
    content = (export_raw_onnx if raw else export_onnx)(run, min_score)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    if output_path.suffix == ".xml":
        paths = write_openvino(content, output_path)
    else:
        write_atomically(output_path, content)
        paths = [output_path]
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    description = (describe_raw_interface if raw else describe_input)(read_card(run))
    print(f"Wrote {' and '.join(map(str, paths))} ({megabytes:.1f} MB). {description}")
