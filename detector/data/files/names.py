"""Interprets the names of files and directories. Paths are strings with forward slashes, as `Path` is too slow here."""

import re
import unicodedata
from functools import lru_cache

from detector.data.images import IMAGE_SUFFIXES

# "trainval" means train unless a more specific split is given, so it stays distinct until splits are assigned.
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "minival", "eval", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    **dict.fromkeys(("trainval", "trainvalid"), "trainval"),
}
_SPLIT_NAME = re.compile(r"(?:autosplit_|\d{4}_)?([a-z]+?)(?:[_ -]?(?:\d{4}|list|set|files|images))?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
IMAGE_DIRECTORIES = frozenset(
    {"images", "image", "img", "imgs", "jpegimages", "pngimages", "photos", "pictures", "frames", "image_2"}
)
LABEL_DIRECTORIES = frozenset(
    {"labels", "label", "annotations", "annotation", "annots", "anns", "ann", "xml", "xmls", "label_2"}
)
# Words that accompany a split's name without describing the images, as in "instances_val" or "test set".
_STOP_WORDS = (
    IMAGE_DIRECTORIES
    | LABEL_DIRECTORIES
    | set(_SPLIT_WORDS)
    | {"set", "data", "dataset", "split", "instances", "obj", "coco", "voc", "yolo", "det", "files", "list"}
    | {"new", "final", "full", "mini", "small", "part", "v"}
)
_GENERIC_PARTS = IMAGE_DIRECTORIES | LABEL_DIRECTORIES | {"", ".", ".."}


def fold_case(text: str) -> str:
    """Return one spelling for names that macOS or Windows treats as the same file."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text).casefold()


def get_directory(path: str) -> str:
    return path.rpartition("/")[0]


def get_file_name(path: str) -> str:
    return path.rpartition("/")[2]


def get_suffix(path: str) -> str:
    """Return the extension in lower case with its dot, or "" if there is none."""
    _, dot, suffix = get_file_name(path).rpartition(".")
    return dot + suffix.lower() if dot else ""


def strip_suffix(path: str) -> str:
    return path[: len(path) - len(get_suffix(path))]


def get_stem(path: str) -> str:
    return strip_suffix(get_file_name(path))


def has_image_suffix(path: str) -> bool:
    return get_suffix(path) in IMAGE_SUFFIXES


def get_image_stem(path: str) -> str:
    """Return the file name without an image extension. "scan.v2" is unchanged, as labels often omit the extension."""
    name = get_file_name(path)
    return strip_suffix(name) if has_image_suffix(name) else name


def compute_stem_key(path: str) -> str:
    """Return the key by which an image is paired with its labels."""
    return fold_case(get_image_stem(path))


def list_ancestors(directory: str) -> list[str]:
    """Return `directory` and each directory above it. The last is the root, ""."""
    parts = directory.split("/") if directory else []
    return ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]


def list_words(name: str) -> list[str]:
    """Split a name into lower-case words at separators, digits and camel-case boundaries."""
    return [word.lower() for word in _WORD.findall(name)]


def parse_split_name(name: str) -> str | None:
    """Return the split for a name that has no other content: "valid" or "train2017", but not "bus_train"."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    return _SPLIT_WORDS.get(match[1]) if match else None


@lru_cache(maxsize=65536)
def parse_split_and_subject(name: str) -> tuple[str, tuple[str, ...]] | None:
    """Return the split that a name mentions and its other words: "test tubes" gives ("test", ("tubes",))."""
    words = list_words(name)
    splits = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    if splits == {"train", "val"}:
        splits = {"trainval"}
    elif splits == {"test", "val"} and "dev" in words:
        splits = {"test"}
    return (splits.pop(), tuple(word for word in words if word not in _STOP_WORDS)) if len(splits) == 1 else None


@lru_cache(maxsize=65536)
def find_split_in_path(path: str, strict: bool = False) -> str | None:
    """Return the innermost split that `path` mentions. If `strict`, skip the parts that also have a subject."""
    mentions = filter(None, map(parse_split_and_subject, reversed(path.split("/"))))
    return next((split for split, subject in mentions if not (strict and subject)), None)


def parse_label_file_split(file: str) -> str | None:
    """Return the split in a label file's name: "instances_val2017.json" or "pets-val.csv", not "test tubes.csv"."""
    stem = get_stem(file)
    return find_split_in_path(stem, strict=True) or parse_split_name(re.split("[_.-]", stem)[-1])


def get_directory_key(path: str) -> tuple[str, ...]:
    """Return the parts of a file's directory that pair labels with images: equal for "a/labels/x" and "a/images/x"."""
    return _strip_generic_parts(get_directory(path))


@lru_cache(maxsize=65536)
def _strip_generic_parts(directory: str) -> tuple[str, ...]:
    return tuple(part for part in fold_case(directory).split("/") if part not in _GENERIC_PARTS)
