"""Exports a dataset as a streamed zip, so that a download of any size starts at once and needs no disk space."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from detector.data import dataset as data
from detector.data.convert import generate_export_files
from detector.data.files import changes
from detector.errors import InputError
from webapp.datasets.models import Dataset

# When the client lags, waitress copies up to a socket buffer (megabytes) of its backlog for every chunk that it is
# given. A chunk for each small label file would make the cost grow faster than the size.
MIN_CHUNK_BYTES = 1 << 20


def build_export_response(
    dataset: Dataset, version: int | None, label_format: str, include_images: bool
) -> StreamingHttpResponse:
    """Export a version, or the current labels if `version` is None."""
    content = dataset.load(None if version is None else dataset.get_version(version).number)
    if not content.labelled.any():
        raise InputError(f"{dataset.name} has no labelled image to export.")
    # An error cannot be reported once streaming has begun.
    if include_images and (changed := changes.find_changed_files(content, np.flatnonzero(content.labelled))):
        raise InputError(
            f"{changes.describe_changes(content, changed)} Read the directory again, or export the labels alone."
        )
    name_parts = [slugify(dataset.name, allow_unicode=True), f"v{version}" if version else "", label_format]
    if include_images:
        content = _colocate_related_images(content)
    chunks = _stream_zip(generate_export_files(content, label_format, include_images))
    response = StreamingHttpResponse(chunks, content_type="application/zip")
    response["Content-Disposition"] = str(content_disposition_header(True, f"{'-'.join(filter(None, name_parts))}.zip"))
    return response


def _colocate_related_images(content: data.Dataset) -> data.Dataset:
    """Export related train images into one directory, because an import drops a copy that is in another directory.

    The writers put every image that has an absolute path into the same directory.
    """
    train_images = content.indices("train").tolist()
    directories = defaultdict(set)
    for image in train_images:
        directories[content.group_ids[image]].add(content.files[image].rpartition("/")[0])
    files = list(content.files)
    for image in train_images:
        if len(directories[content.group_ids[image]]) > 1:
            files[image] = str(content.path(image))
    return replace(content, files=files)


class _StreamBuffer(io.RawIOBase):
    """A write-only buffer. It is not seekable, so zipfile never rewrites bytes that have been sent."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def write(self, chunk: bytes) -> int:  # type: ignore[override]
        self.pending += chunk
        return len(chunk)

    def drain(self) -> bytes:
        chunk = bytes(self.pending)
        self.pending.clear()
        return chunk


def _stream_zip(files: Iterable[tuple[str, bytes | Path]]) -> Iterator[bytes]:
    buffer = _StreamBuffer()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for name, content in files:
            if isinstance(content, Path):
                archive.write(content, name)
            else:
                archive.writestr(name, content, zipfile.ZIP_DEFLATED)
            if len(buffer.pending) >= MIN_CHUNK_BYTES:
                yield buffer.drain()
    yield buffer.drain()
