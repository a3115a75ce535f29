from django.urls import register_converter
from django.urls.converters import StringConverter

NAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9._-]{0,63}"


class NameConverter(StringConverter):
    """Matches the name of a registered model, a version number or an alias."""

    regex = NAME_PATTERN


register_converter(NameConverter, "name")
