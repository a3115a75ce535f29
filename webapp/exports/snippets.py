"""The Use page's programs, which run the downloaded files without edits."""

import shlex

from detector.export.example_program import build_example_program
from detector.export.formats import ExportFormat, list_export_formats
from detector.model_card import ModelCard

PYTHON = """\
from detector import Detector

detector = Detector.load("{stem}.safetensors")
result = detector.detect("photo.jpg")
for detection in result:
    print(detection.label, detection.score, detection.box)
result.draw().save("annotated.jpg")"""

COMMAND = "immlab detect {stem}.safetensors photo.jpg --json"

CURL = """\
curl --fail-with-body {url} \\
  -H "Authorization: Bearer $IMMLAB_TOKEN" \\
  -F image=@photo.jpg"""

INSTALL_COMMANDS = {
    "python": "make install && . .venv/bin/activate",
    ExportFormat.ONNX: "pip install onnxruntime opencv-python-headless",
    ExportFormat.RAW_ONNX: "pip install onnxruntime opencv-python-headless numpy",
    ExportFormat.OPENVINO: "pip install openvino opencv-python-headless",
}


def build_snippets(card: ModelCard, stem: str, detect_url: str) -> dict[str, str]:
    """Return each program by its name or export format. `stem` holds only letters, digits, hyphens and underscores."""
    snippets = {
        "python": PYTHON.format(stem=stem),
        "command": COMMAND.format(stem=stem),
        "curl": CURL.format(url=shlex.quote(detect_url)),
    }
    for export_format in list_export_formats(card):
        file_stem = f"{stem}-raw" if export_format == ExportFormat.RAW_ONNX else stem
        snippets[export_format] = build_example_program(card, file_stem, export_format)
    return snippets
