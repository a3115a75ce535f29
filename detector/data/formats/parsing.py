"""Parses bytes as text, numbers, JSON and XML, with errors that name the line."""

import codecs
import math
import re
from collections.abc import Iterable
from typing import Any

import msgspec
from lxml import etree

Element = Any  # lxml has no type information


class LabelFileError(Exception):
    """A label file cannot be parsed. The message omits the file's name."""


class PredictionsError(Exception):
    """A file holds a model's scored detections, which are never read as ground truth."""


def decode_text(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = _get_line_number(data, error.start)
        raise LabelFileError(f"line {line_number}: not UTF-8 text. Save the file as UTF-8") from None


def decode_lines(data: bytes) -> list[str]:
    return decode_text(data).splitlines()


def parse_number(value: Any) -> float:
    """Return `value` as a float, or NaN if it is not a number. A decimal comma is accepted."""
    try:
        return float(value.replace(",", ".") if isinstance(value, str) else value)
    except TypeError, ValueError, OverflowError:
        return math.nan


def parse_bool(value: object) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def are_prediction_scores(values: Iterable[object]) -> bool:
    """Return whether `values`, one for each box of a file, are a model's scores.

    A model scores every box, so a file in which some box has none was edited by a person. Exporters of ground truth
    fill a score field with -1, 0 or 1.
    """
    has_real_score = False
    for score in map(parse_number, values):
        if math.isnan(score):
            return False
        has_real_score |= score not in (-1, 0, 1)
    return has_real_score


def parse_json[T](data: bytes, schema: type[T], line_number: int = 0) -> T:
    """Decode `data` as `schema`. `line_number` is given if `data` is one line of its file."""
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(data, type=schema)
    except msgspec.ValidationError as error:
        raise LabelFileError(f"{f'line {line_number}: ' if line_number else ''}unexpected content ({error})") from None
    except RecursionError:
        raise LabelFileError("not valid JSON (nested too deeply)") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        decode_text(data)  # raises a more specific error if the encoding is the cause
        offset = int(match[1]) if (match := re.search(r"byte (\d+)", str(error))) else len(data)
        column = offset - data.rfind(b"\n", 0, offset)
        location = f"line {line_number or _get_line_number(data, offset)}, column {column}"
        excerpt = data[offset : offset + 20].decode(errors="replace")
        raise LabelFileError(
            f"{location}: not valid JSON at {repr(excerpt) if excerpt else 'the end of the file'}"
        ) from None


def parse_json_lines[T](data: bytes, schema: type[T]) -> list[tuple[int, T]]:
    """Decode each line that is not blank as `schema`, and return it with its line number."""
    lines = enumerate(data.splitlines(), 1)
    return [(line_number, parse_json(line, schema, line_number)) for line_number, line in lines if line.strip()]


def parse_xml(data: bytes) -> Element:
    """Return the root element, without namespaces and with lower-case tags. Entities are rejected, never expanded."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(data.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise LabelFileError(f"line {error.lineno}: not valid XML ({str(error.msg).partition(', line')[0]})") from None
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and any(True for _ in declarations.iterentities()):
        raise LabelFileError("declares XML entities, which are not expanded")
    if root.tag not in ("annotation", "annotations"):
        for element in root.iter(etree.Element):
            element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _get_line_number(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1
