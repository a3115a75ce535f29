"""Imports a matcher class by its name in a recipe."""

import pkgutil

from detector.errors import InputError
from detector.matching.matcher import Matcher
from detector.recipe.matcher_names import is_custom


def import_matcher_class(name: str) -> type[Matcher]:
    path = name if is_custom(name) else f"detector.matching.rules.{name.replace('-', '_')}:MATCHER"
    try:
        imported = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"matcher {name}: {error}. Its module must be installed, or on PYTHONPATH") from None
    if not (isinstance(imported, type) and issubclass(imported, Matcher)):
        raise InputError(f"matcher {name}: is not a subclass of detector.matching.matcher.Matcher")
    return imported
