"""Initializes Django for a command."""

import os

import django


def setup_django() -> None:
    from django.conf import settings

    if not settings.configured:
        # Overwrite the variable, because the shell may name another project's settings.
        os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
    django.setup()
