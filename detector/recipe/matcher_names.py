"""Lists the matcher names that a recipe may use, without importing any matcher or torch."""

import os
import pkgutil
import re
from pathlib import Path

from detector.errors import InputError

_RULE_MODULES = pkgutil.iter_modules([str(Path(__file__).parents[1] / "matching" / "rules")])
BUILT_IN_MATCHERS = sorted(
    (rule.name.replace("_", "-") for rule in _RULE_MODULES), key=lambda name: (name != "imm", name)
)


def is_custom(name: str) -> bool:
    """Return whether `name` has the form package.module:Name."""
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+", name, re.ASCII))


def list_allowed_matchers() -> list[str]:
    """Return the matchers that a form or a file may name: the built-in ones, and those in IMMLAB_MATCHERS."""
    return [*BUILT_IN_MATCHERS, *filter(is_custom, os.environ.get("IMMLAB_MATCHERS", "").replace(",", " ").split())]


def check_matcher_allowed(name: str, message_prefix: str = "") -> None:
    if name not in list_allowed_matchers():
        raise InputError(
            f"{message_prefix}matcher {name} is code, which only you can ask for: give it with --set, or list it in "
            "IMMLAB_MATCHERS"
        )
