from django.urls import register_converter
from django.urls.converters import StringConverter


class ModelConverter(StringConverter):
    """Matches a run's id or the name of a built-in model."""

    regex = "[0-9]+|builtin:[a-z]+"


register_converter(ModelConverter, "model")
