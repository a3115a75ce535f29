"""Reads CSV with a row for each box: with a header, as most tools write it, or without one, as RetinaNet does."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice

from detector.data.dataset import Flag
from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.formats.parsing import (
    LabelFileError,
    PredictionsError,
    are_prediction_scores,
    decode_text,
    parse_bool,
    parse_number,
)
from detector.data.labels import shapes
from detector.data.labels.raw import Entry, RawLabels, ScoredBox, Status

FORMAT = "CSV"
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_CORNER_AND_SIZE = ("xmin", "ymin", "box_width", "box_height")
_CENTRE_AND_SIZE = ("x_centre", "y_centre", "box_width", "box_height")
_RETINANET_COLUMNS = {key: index for index, key in enumerate(("file", *_CORNERS, "class"))}
# The headers of each column, reduced to letters and digits, in order of precedence. A bare "x" or "y" is absent,
# because tools use it for both the corner and the centre.
_HEADERS = {
    "file": ("filename", "imagename", "imagepath", "filepath", "file", "image", "path", "frame", "imageid"),
    "class": ("class", "classname", "labelname", "label", "category", "categoryname", "name"),
    "name": ("classname", "labelname", "categoryname", "name"),
    "xmin": ("xmin", "x1", "left", "bboxx", "bboxleft", "boxx"),
    "ymin": ("ymin", "y1", "top", "bboxy", "bboxtop", "boxy"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "x_centre": ("xcenter", "xcentre", "centerx", "centrex", "cx"),
    "y_centre": ("ycenter", "ycentre", "centery", "centrey", "cy"),
    "box_width": ("bboxwidth", "bboxw", "boxwidth", "w", "width"),
    "box_height": ("bboxheight", "bboxh", "boxheight", "h", "height"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
    "split": ("split", "subset"),
    "difficult": ("difficult",),
    "crowd": ("iscrowd", "isgroupof", "ignore"),
    "score": ("score", "confidence", "conf", "confidencescore", "probability", "prob"),
}
_MAX_TITLE_LINES = 20
_AMBIGUOUS_NUMBER = re.compile(r"[1-9][.,]\d{3}|[1-9]\d,\d{3}")  # thousands of pixels, or three decimals

type _Columns = dict[str, int]  # maps keys of _HEADERS to column indices
type _Record = tuple[int, dict[str, str]]  # a line number, and the cell for each key


def read_file(data: bytes, source: str, finder: ImageFinder, labels: RawLabels) -> bool:
    """Read a table, or return False if it does not have the columns of labels."""
    if (table := _parse_table(data)) is None:
        return False
    columns, records = table
    if are_prediction_scores(row.get("score", "").removesuffix("%") for _, row in records if row["class"]):
        raise PredictionsError
    _add_records(records, _get_box_keys(columns), source, finder, labels)
    return True


def read_predictions(data: bytes, source: str) -> list[ScoredBox]:
    """Read a table that has a score column. A row that only names an image has no detection."""
    columns, records = _parse_table(data) or ({}, [])
    if "score" not in columns:
        raise LabelFileError(
            "a table of predictions needs a header with an image, a class, a box and a score, "
            "such as image,class,xmin,ymin,xmax,ymax,score"
        )
    box_keys = _get_box_keys(columns)
    separators = _detect_thousands_separators(
        [(line_number, row[key]) for line_number, row in records for key in box_keys]
    )
    # pandas tables of YOLOv5 have the class's number in "class" and its name in "name".
    has_names = "name" in columns and all(row["class"].isdecimal() for _, row in records if row["class"])
    return [
        ScoredBox(
            source,
            line_number,
            row["file"],
            row["name" if has_names else "class"],
            _convert_box([parse_number(row[key].translate(separators)) for key in box_keys], box_keys),
            parse_number(row["score"].removesuffix("%")) / (100 if row["score"].endswith("%") else 1),
        )
        for line_number, row in records
        if row["class"] or row[box_keys[0]].lower() not in ("", "nan")
    ]


def _parse_table(data: bytes) -> tuple[_Columns, list[_Record]] | None:
    """Return the columns and the rows of a table, or None if it does not have the columns of labels."""
    content = decode_text(data)
    try:
        if (layout := _detect_layout(content)) is None:
            return None
        delimiter, columns = layout
        reader = csv.reader(io.StringIO(content, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise LabelFileError(f"not valid CSV ({error})") from None
    header = None
    if columns is not _RETINANET_COLUMNS:
        start = next((index for index, (_, cells) in enumerate(rows) if _match_columns(cells) == columns), 0)
        rows = rows[start:]
        header = rows[0][1]
    records = [
        (line_number, {key: cells[index] if index < len(cells) else "" for key, index in columns.items()})
        for line_number, cells in rows
        if any(cells) and cells != header  # concatenated files repeat their header
    ]
    return columns, records


def _detect_layout(content: str) -> tuple[str, _Columns] | None:
    """Return the delimiter and the columns, from the first line that is a header or a RetinaNet row."""
    has_unknown_header = False  # in which case the columns may mean anything
    for line in islice(io.StringIO(content[:65536], newline=""), _MAX_TITLE_LINES):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if (columns := _match_columns(cells)) and not (has_unknown_header and columns is _RETINANET_COLUMNS):
                return delimiter, columns
            has_unknown_header |= sum(cell[:1].isalpha() for cell in cells) >= len(_CORNERS)
    return None


def _match_columns(cells: list[str]) -> _Columns | None:
    """Return the columns if `cells` is a header or a RetinaNet row."""
    words = [re.sub("[^a-z0-9]", "", cell.lower()) for cell in cells]
    matches = {key: [words.index(name) for name in headers if name in words] for key, headers in _HEADERS.items()}
    columns = {key: indices[0] for key, indices in matches.items() if indices}
    if "file" in columns and "class" in columns and (box_keys := _get_box_keys(columns)):
        # Without xmax and ymax, "width" and "height" may be the box's size, and then are not the image's.
        box_indices = {columns[key] for key in box_keys}
        return {key: index for key, index in columns.items() if key in box_keys or index not in box_indices}
    if len(cells) < len(_RETINANET_COLUMNS) or any(cells[len(_RETINANET_COLUMNS) :]):
        return None
    file, *corners, class_name = (cell.strip() for cell in cells[: len(_RETINANET_COLUMNS)])
    x1, y1, x2, y2 = map(parse_number, corners)
    is_row = (class_name and x1 < x2 and y1 < y2) or not any((*corners, class_name))
    return _RETINANET_COLUMNS if is_row and names.has_image_suffix(file) else None


def _get_box_keys(columns: _Columns) -> tuple[str, ...]:
    """Return the four keys that define a box in this table, or () if it has no complete set."""
    return next((keys for keys in (_CORNERS, _CORNER_AND_SIZE, _CENTRE_AND_SIZE) if columns.keys() >= set(keys)), ())


def _add_records(
    records: list[_Record], box_keys: tuple[str, ...], source: str, finder: ImageFinder, labels: RawLabels
) -> None:
    separators = _detect_thousands_separators(
        [(line_number, row[key]) for line_number, row in records for key in box_keys]
    )
    file_split = names.parse_label_file_split(source)
    entry_indices: dict[tuple[str, str | None], int] = {}
    for line_number, row in records:
        if not (name := row["file"]):
            labels.drop_orphan_box(source, f"line {line_number}", "the row names no image")
            continue
        split = names.parse_split_name(row.get("split", "")) or file_split
        if (name, split) not in entry_indices:
            width, height = (parse_number(row.get(key, "").translate(separators)) for key in ("width", "height"))
            entry = Entry(
                source, name, finder.find_image(name, source, split), width, height, split, status=Status.LISTED
            )
            entry_indices[name, split] = labels.add_entry(entry)
        if row["class"] or any(row[key] and row[key].lower() != "nan" for key in box_keys):
            box = _convert_box([parse_number(row[key].translate(separators)) for key in box_keys], box_keys)
            flag = Flag.DIFFICULT if parse_bool(row.get("difficult")) else Flag.NORMAL
            flag = Flag.CROWD if parse_bool(row.get("crowd")) else flag
            labels.add_named_box(entry_indices[name, split], box, row["class"], line_number, flag)


def _convert_box(values: list[float], box_keys: tuple[str, ...]) -> Sequence[float]:
    if box_keys == _CORNERS:
        return values
    return shapes.convert_xywh(*values) if box_keys == _CORNER_AND_SIZE else shapes.convert_cxcywh(*values)


def _detect_thousands_separators(values: list[tuple[int, str]]) -> dict[int, int | None]:
    """Return a `str.translate` table that deletes spaces and whichever of "." and "," is not the decimal separator."""
    punctuated = [(line_number, value) for line_number, value in values if "." in value or "," in value]
    decimal_separators = {
        max(".,", key=value.rfind) for _, value in punctuated if not _AMBIGUOUS_NUMBER.fullmatch(value)
    }
    if punctuated and not decimal_separators:
        line_number, value = punctuated[0]
        cause = f"{value} may hold thousands or decimals. Save it without a thousands separator"
        raise LabelFileError(f"line {line_number}: {cause}")
    thousands_separators = {".", ","} - decimal_separators if decimal_separators else set()
    return str.maketrans("", "", "".join(thousands_separators) + " \u00a0\u202f'")
