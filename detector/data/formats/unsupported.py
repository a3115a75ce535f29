"""Identifies formats that are not read, so that an error or the health report can name them."""

from detector.data.files import names

_REQUIRED_COLUMNS = "the columns filename, class, xmin, ymin, and either xmax and ymax or width and height"
_BY_SUFFIX = {
    ".csv": f"a CSV table without {_REQUIRED_COLUMNS}",
    ".tsv": f"a table without {_REQUIRED_COLUMNS}",
    ".parquet": "a Parquet table, which is not read. Export the images with a metadata.jsonl",
    ".arrow": "an Arrow table, which is not read. Export the images with a metadata.jsonl",
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet, which is not read. Save it as CSV"),
    **dict.fromkeys((".tfrecord", ".tfrecords", ".record"), "a TFRecord file, which is not read"),
    ".pbtxt": "the class list of TFRecord files, which are not read",
    ".mat": "a MATLAB file, which is not read",
    **dict.fromkeys((".h5", ".hdf5"), "an HDF5 file, which is not read"),
    **dict.fromkeys((".geojson", ".shp"), "labels in map coordinates, which are not read"),
    ".manifest": "a SageMaker Ground Truth manifest, which is not read",
    **dict.fromkeys((".rar", ".7z"), "an archive of a kind that is not read. Unpack it"),
}
_BY_JSON_KEY = {
    b'"classTitle"': "Supervisely labels",
    b'"box2d"': "BDD100K labels",
    b'"data_row"': "Labelbox labels",
    b'"dm_format_version"': "Datumaro's own JSON",
    b'"vid_list"': "a project of VIA 3",
    b'"boundingBox"': "labels of VoTT or a cloud service",
    b'"score"': "a model's detections",
    **dict.fromkeys((b'"bbox', b'"box', b'"gtboxes"', b'"xmin"', b'"annotation'), "labels in an unknown format"),
}


def describe_by_suffix(file: str) -> str | None:
    description = _BY_SUFFIX.get(names.get_suffix(file))
    return description and f"This is {description}."


def describe_by_content(data: bytes) -> str | None:
    description = next((description for key, description in _BY_JSON_KEY.items() if key in data), None)
    return description and f"This holds {description}, which immlab does not read."
