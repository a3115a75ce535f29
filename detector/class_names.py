"""The rule for deciding whether two class names denote the same class. This module does not import torch."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

_UNSTORABLE_CHARACTERS = re.compile("[\0\ud800-\udfff]")  # JSON can encode these, but a database cannot store them
_INNER_SEPARATORS = re.compile(r"(?<=[^ _-])[ _-]+(?=[^ _-])")
_SEPARATORS_BETWEEN_DIGITS = re.compile(r"(?<=\d)[ _-]+(?=\d)")


def normalize_class_name(name: str) -> str:
    """Return the form in which a class name is stored: NFC, with each run of whitespace replaced by one space."""
    return " ".join(unicodedata.normalize("NFC", _UNSTORABLE_CHARACTERS.sub("", name)).split())


def compute_class_key(name: str) -> str:
    """Return a key that is equal for names that differ only in case or in the separators between words.

    "Traffic light", "traffic_light" and "TrafficLight" have one key. "A-" and "A" do not, nor do "1-2" and "12".
    """
    key = _SEPARATORS_BETWEEN_DIGITS.sub("\0", normalize_class_name(name).casefold())
    return _INNER_SEPARATORS.sub("", key)


def match_class_names(source_names: Sequence[str], target_names: Sequence[str]) -> list[int]:
    """Return, for each source name, the index of the target name that denotes the same class, or -1.

    Equal names match first. The remaining names match by `compute_class_key`, if the key is unique among the remaining
    names of both lists. So two classes never map to one.
    """
    target_indices = {normalize_class_name(name): index for index, name in enumerate(target_names)}
    matches = [target_indices.get(normalize_class_name(name), -1) for name in source_names]
    unmatched_sources = _group_by_key(source_names, (index for index, match in enumerate(matches) if match < 0))
    unmatched_targets = _group_by_key(target_names, set(target_indices.values()).difference(matches))
    for key, sources in unmatched_sources.items():
        targets = unmatched_targets.get(key, [])
        if len(sources) == len(targets) == 1:
            matches[sources[0]] = targets[0]
    return matches


def _group_by_key(names: Sequence[str], indices: Iterable[int]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for index in indices:
        groups[compute_class_key(names[index])].append(index)
    return groups
