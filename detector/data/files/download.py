"""Downloads well-known datasets from their publishers. An interrupted download is resumed."""

import hashlib
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import httpx2
from filelock import AcquireReturnProxy, FileLock, Timeout

from detector import paths
from detector.data import limits
from detector.data.dataset import Progress, ignore_progress
from detector.data.files import archives
from detector.errors import InputError

_MAX_ATTEMPTS = 4  # consecutive attempts that receive no new bytes
INITIAL_BACKOFF_SECONDS = 2.0  # seconds, doubled after each such attempt


class Part(NamedTuple):
    url: str
    md5: str = ""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class Publication:
    title: str
    summary: str
    credit: str
    home: str
    parts: tuple[Part, ...]


_VOC = "https://thor.robots.ox.ac.uk/pascal/VOC"
_VOC_CREDIT = "By the PASCAL VOC team. The photos are from Flickr, under its terms."
# images.cocodataset.org is this bucket under a name that its certificate does not cover.
_COCO = "https://s3.amazonaws.com/images.cocodataset.org"
CATALOGUE = {
    "bccd": Publication(
        "BCCD",
        "364 blood smears, 3 classes, under 10 MB",
        "By cosmicad and akshaylamba, published by Shenggan. MIT licence.",
        "https://github.com/Shenggan/BCCD_Dataset",
        (Part("https://github.com/Shenggan/BCCD_Dataset/archive/refs/heads/master.zip"),),
    ),
    "voc2007": Publication(
        "VOC 2007",
        "9,963 images, 20 classes, about 0.9 GB",
        _VOC_CREDIT,
        f"{_VOC}/voc2007/",
        (
            Part(f"{_VOC}/voc2007/VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64"),
            Part(f"{_VOC}/voc2007/VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f"),
        ),
    ),
    "voc2012": Publication(
        "VOC 2012",
        "11,540 images, 20 classes, about 2 GB",
        _VOC_CREDIT,
        f"{_VOC}/voc2012/",
        (Part(f"{_VOC}/voc2012/VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd"),),
    ),
    "coco2017": Publication(
        "COCO 2017",
        "123,287 images, 80 classes, about 20 GB",
        "By the COCO consortium; labels under CC BY 4.0. The photos are from Flickr, under its terms.",
        "https://cocodataset.org",
        (
            Part(f"{_COCO}/annotations/annotations_trainval2017.zip", "f4bbac642086de4f52a3fdda2de5fa2c"),
            Part(f"{_COCO}/zips/val2017.zip", "442b8da7639aecaf257c1dceb8ba8c80"),
            Part(f"{_COCO}/zips/train2017.zip", "cced6f7f71b7629ddf16f17bbcfab6b2"),
        ),
    ),
}


def get_publication(name: str) -> Publication:
    if name not in CATALOGUE:
        raise InputError(f"{name!r} is not a dataset that can be downloaded. Choose from {', '.join(CATALOGUE)}.")
    return CATALOGUE[name]


def download(name: str, target: Path, progress: Progress = ignore_progress) -> Path:
    """Download and unpack into the new directory `target`. The archives stay in the cache until that succeeds."""
    parts = get_publication(name).parts
    if archives.is_unpacked(target):
        return target
    directory = paths.get_cache_directory("downloads") / name
    with _acquire_lock(directory, progress):
        directory.mkdir(exist_ok=True)
        files = [_download_part(part, directory / part.name, progress) for part in parts]
        try:
            archives.unpack_archives(files, target, progress, together=True)
        except archives.DamagedArchive:
            shutil.rmtree(directory)
            raise
        shutil.rmtree(directory)
    return target


def _acquire_lock(directory: Path, progress: Progress) -> AcquireReturnProxy:
    lock = FileLock(directory.with_suffix(".lock"))
    while True:
        try:
            return lock.acquire(timeout=0.5)
        except Timeout:
            progress("Waiting for another download of this dataset", 0, None)


def _download_part(part: Part, file: Path, progress: Progress) -> Path:
    partial_file = file.with_name(file.name + ".part")
    failure_count = 0
    max_received_bytes = 0
    while not file.exists():
        try:
            _resume_download(part, partial_file, progress)
        except httpx2.HTTPError as error:
            received_bytes = partial_file.stat().st_size if partial_file.exists() else 0
            failure_count = 1 if received_bytes > max_received_bytes else failure_count + 1
            max_received_bytes = max(max_received_bytes, received_bytes)
            if failure_count == _MAX_ATTEMPTS:
                cause = str(error).partition("\n")[0] or type(error).__name__
                raise InputError(f"{part.url}: {cause}. Another attempt resumes the download.") from None
            _wait_for_retry(INITIAL_BACKOFF_SECONDS * 2 ** (failure_count - 1), part, progress)
            continue
        _verify_checksum(part, partial_file)
        partial_file.rename(file)
    return file


def _wait_for_retry(seconds: float, part: Part, progress: Progress) -> None:
    for _ in range(round(seconds * 4)):
        progress(f"Waiting to try {part.name} again", 0, None)  # raises if the import was cancelled
        time.sleep(0.25)


def _resume_download(part: Part, partial_file: Path, progress: Progress) -> None:
    # With If-Range, the server sends the remainder only if its file is unchanged.
    version_file = partial_file.with_suffix(".version")
    received_bytes = partial_file.stat().st_size if partial_file.exists() and version_file.exists() else 0
    headers = {"Accept-Encoding": "identity"}
    if received_bytes:
        version = version_file.read_text()
        headers |= {"Range": f"bytes={received_bytes}-"} | ({"If-Range": version} if version else {})
    progress(f"Connecting for {part.name}", 0, None)
    with httpx2.stream("GET", part.url, headers=headers, follow_redirects=True, timeout=20) as response:
        if response.status_code == 416:
            if response.headers.get("Content-Range") == f"bytes */{received_bytes}":
                return
            partial_file.unlink(missing_ok=True)
        response.raise_for_status()
        received_bytes = received_bytes if response.status_code == 206 else 0
        content_length = response.headers.get("Content-Length", "")
        total_bytes = received_bytes + int(content_length) if content_length.isdigit() else None
        if total_bytes and total_bytes - received_bytes > shutil.disk_usage(partial_file.parent).free:
            raise InputError(
                f"{part.name}: its {total_bytes / 2**30:.1f} GB do not fit on the disk at {partial_file.parent}."
            )
        with partial_file.open("ab" if received_bytes else "wb") as output:
            etag = response.headers.get("ETag", "")
            version_file.write_text(etag if etag.startswith('"') else response.headers.get("Last-Modified", ""))
            for chunk in response.iter_raw():
                received_bytes += output.write(chunk)
                if received_bytes > limits.MAX_BYTES:
                    raise InputError(f"{part.url}: larger than the limit of {limits.MAX_BYTES // 2**30} GB.")
                progress(f"Downloading {part.name}", received_bytes, total_bytes)


def _verify_checksum(part: Part, partial_file: Path) -> None:
    if not part.md5:
        return  # a zip holds a checksum for each of its files
    with partial_file.open("rb") as stream:
        digest = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if digest != part.md5:
        partial_file.unlink()
        raise InputError(f"{part.url}: the downloaded file does not have the published checksum. Try again.")
