"""Finds the image that a label names, among the images of the dataset only."""

import re
from collections import defaultdict
from functools import cached_property
from urllib.parse import unquote

from detector.data.files import names

_MAX_UNINDEXED_CANDIDATES = 8
_CVAT_FRAME = re.compile(r"frame_(\d{6})")
_NUMBERED_FRAME = re.compile(r"(?:frame[_-]?)?(\d{1,9})")
# Label Studio prefixes an uploaded file's name with "HASH-", and that of a file from storage with "HASH__".
_HASH_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)")
_YEAR = r"(?:19|20)\d\d"
_DAY_OR_MONTH = r"(?:0[1-9]|[12]\d|3[01])"
_DATE_PREFIX = re.compile(f"{_YEAR}{_DAY_OR_MONTH}{{2}}|{_DAY_OR_MONTH}{{2}}{_YEAR}")


class ImageFinder:
    """Matches images by file name, because the directories in label files are often those of another machine."""

    def __init__(self, images: list[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_stem_and_part: dict[str, dict[str, list[str]]] = {}
        self._directory_keys = set(map(names.get_directory_key, images))
        for image in images:
            self._by_stem[names.compute_stem_key(image)].append(image)

    def has_name(self, name: str) -> bool:
        """Return whether any image has the stem of `name`."""
        return bool(self._list_by_stem(name))

    def is_sidecar(self, file: str) -> bool:
        """Return whether `file` is named after an image, as "a.xml" is after "a.jpg"."""
        return self.has_name(names.strip_suffix(file))

    def find_image(self, name: str, source: str, split: str | None = None) -> str | None:
        """Return the image that the label file `source` calls `name`, or None if there is none or it is ambiguous."""
        matches = self.list_best_matches(name, source, split)
        return matches[0] if len(matches) == 1 or len(set(map(names.get_directory, matches))) == 1 else None

    def list_best_matches(self, name: str, source: str, split: str | None = None) -> list[str]:
        """Return the images that tie for the highest `compute_match_score`."""
        if not self._by_stem:
            return []
        name = self._normalize_name(name)
        directory_key = names.get_directory_key(source) + names.get_directory_key(name)
        candidates = self._list_candidates(name, directory_key)
        candidates = [image for image in candidates if not _is_in_other_split(image, name, source)]
        if directory_key and directory_key in self._directory_keys:
            # The named directory exists, so an image from another directory must not replace a missing one.
            depth = len(directory_key)
            candidates = [image for image in candidates if names.get_directory_key(image)[:depth] == directory_key]
        if len(candidates) < 2:
            return candidates
        scores = [compute_match_score(image, name, source, split) for image in candidates]
        best_score = max(scores)
        return [image for image, score in zip(candidates, scores, strict=True) if score == best_score]

    def _normalize_name(self, name: str) -> str:
        """Convert a Windows path or a URL to a path with forward slashes, unless an image has that literal name."""
        if "?d=" not in name and "://" not in name:
            if names.compute_stem_key(name) in self._by_stem and "\\" not in names.get_directory(name):
                return name
            if self.has_name(path := name.strip().replace("\\", "/")):
                return path
        # Label Studio and web exports give ".../?d=photos%2Fa%20b.jpg" or "https://.../a.jpg?token=1".
        path = name.strip().rpartition("?d=")[2].replace("\\", "/")
        decoded_path = unquote(path.partition("?")[0]).replace("\\", "/")
        if "/" in decoded_path:
            decoded_path = _strip_hash_prefix(decoded_path)
        return decoded_path if self.has_name(decoded_path) else path

    def _list_by_stem(self, name: str) -> list[str]:
        stem = names.compute_stem_key(name)
        if stem in self._by_stem:
            return self._by_stem[stem]
        if match := _CVAT_FRAME.fullmatch(stem):
            return self._by_frame_number.get(int(match[1]), [])
        return self._by_stem.get(_HASH_PREFIX.sub("", stem) if "/upload/" in name else _strip_hash_prefix(stem), [])

    @cached_property
    def _by_frame_number(self) -> dict[int, list[str]]:
        """Map frame numbers to extracted video frames. CVAT counts from 0, so directories that do not are skipped."""
        frames: dict[int, list[str]] = defaultdict(list)
        if not any(map(_CVAT_FRAME.fullmatch, self._by_stem)):
            for match in filter(None, map(_NUMBERED_FRAME.fullmatch, self._by_stem)):
                frames[int(match[1])] += self._by_stem[match[0]]
        zero_based_directories = set(map(names.get_directory, frames[0]))
        return {
            number: [image for image in images if names.get_directory(image) in zero_based_directories]
            for number, images in frames.items()
        }

    def _list_candidates(self, name: str, directory_key: tuple[str, ...]) -> list[str]:
        images = self._list_by_stem(name)
        if len(images) <= _MAX_UNINDEXED_CANDIDATES:
            return images
        # Video datasets have a "000001" in each of 1,000 directories. Scoring them all per lookup would be quadratic.
        stem = names.compute_stem_key(name)
        if stem not in self._by_stem_and_part:
            self._by_stem_and_part[stem] = defaultdict(list)
            for image in images:
                for part in set(names.get_directory_key(image)):
                    self._by_stem_and_part[stem][part].append(image)
        return min(filter(None, map(self._by_stem_and_part[stem].get, directory_key)), key=len, default=images)


def compute_match_score(image: str, name: str, source: str, split: str | None = None) -> tuple[int, ...]:
    """Score how well `image` matches the `name` that the label file `source` gives. Higher is better."""
    name = name.replace("\\", "/")
    image_directory = names.get_directory(image)
    image_parts = set(names.get_directory_key(image))
    source_parts = set(names.get_directory_key(source))
    image_split = names.find_split_in_path(image_directory)
    return (
        _count_common_prefix(names.get_directory_key(image)[::-1], names.get_directory_key(name)[::-1]),
        0 if None in (split, image_split) else 1 if split == image_split else -1,
        len(image_parts & source_parts),
        names.get_file_name(image) == names.get_file_name(name),
        names.get_image_stem(image) == names.get_image_stem(name),
        -len(image_parts ^ source_parts),
        f"/{image}".endswith(f"/{name.lstrip('./')}") and "/" in name,
        _count_common_prefix(tuple(image_directory.split("/")), tuple(names.get_directory(source).split("/"))),
        names.get_file_name(image_directory).lower() in names.IMAGE_DIRECTORIES,
    )


def _strip_hash_prefix(name: str) -> str:
    """Remove Label Studio's prefix. Eight digits that form a date are part of the name."""
    return name if _DATE_PREFIX.match(name) else _HASH_PREFIX.sub("", name)


def _is_in_other_split(image: str, name: str, source: str) -> bool:
    """Return whether `image` is in another split than its labels, as "val/1.jpg" is for a missing "train/1.jpg"."""
    image_split = names.find_split_in_path(names.get_directory(image), strict=True)
    source_split = names.find_split_in_path(names.get_directory(source), strict=True)
    if None in (image_split, source_split) or image_split == source_split or "trainval" in (image_split, source_split):
        return False
    return image_split != names.find_split_in_path(names.get_directory(name), strict=True)


def _count_common_prefix(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    mismatches = (index for index, (left, right) in enumerate(zip(first, second, strict=False)) if left != right)
    return next(mismatches, min(len(first), len(second)))
