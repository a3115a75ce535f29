"""Converts an exported ONNX file to OpenVINO's own format, which is an .xml graph beside a .bin file of weights."""

import io
import tempfile
import zipfile
from pathlib import Path

import onnx

from detector.inference.openvino_graph import import_openvino
from detector.storage import write_atomically

METADATA_SECTION = "immlab"


def write_openvino(onnx_content: bytes, xml_path: Path) -> list[Path]:
    """Write `xml_path` and its .bin file, and return both paths. The ONNX metadata goes into the runtime info."""
    files = _convert_to_openvino(onnx_content)
    for suffix, content in files.items():
        write_atomically(xml_path.with_suffix(suffix), content)
    return [xml_path.with_suffix(suffix) for suffix in files]


def build_openvino_archive(onnx_content: bytes, stem: str) -> bytes:
    """Return a ZIP archive of `stem`.xml and `stem`.bin."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for suffix, content in _convert_to_openvino(onnx_content).items():
            archive.writestr(stem + suffix, content)
    return buffer.getvalue()


def _convert_to_openvino(onnx_content: bytes) -> dict[str, bytes]:
    """Return the content of each file by its suffix."""
    openvino = import_openvino()
    model = openvino.Core().read_model(onnx_content)
    for entry in onnx.load_from_string(onnx_content).metadata_props:
        model.set_rt_info(entry.value, [METADATA_SECTION, entry.key])
    with tempfile.TemporaryDirectory() as directory:
        xml_path = Path(directory, "model.xml")
        # Compression would also round the thresholds and the cell coordinates.
        openvino.save_model(model, xml_path, compress_to_fp16=False)
        return {suffix: xml_path.with_suffix(suffix).read_bytes() for suffix in (".bin", ".xml")}
