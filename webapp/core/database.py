"""Checks the database's schema version, and applies migrations."""

from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from detector.errors import InputError
from webapp.core.errors import Unavailable


def describe_database() -> str:
    database = connection.settings_dict
    host_suffix = f" on {database['HOST'] or 'this machine'}" if connection.vendor == "postgresql" else ""
    return f"{connection.display_name} database {database['NAME']}{host_suffix}"


def is_current() -> bool:
    """Return whether all migrations are applied. Raise if the database is unreachable or from a newer release."""
    try:
        executor = MigrationExecutor(connection)
    except DatabaseError as error:
        connection.close()
        raise Unavailable(f"Cannot use the {describe_database()}: {' '.join(str(error).split())}") from None
    loader = executor.loader
    if loader.applied_migrations.keys() - loader.graph.nodes.keys():
        raise InputError(f"The {describe_database()} comes from a newer immlab; upgrade to open it")
    return not executor.migration_plan(loader.graph.leaf_nodes())


def migrate() -> None:
    with FileLock(settings.HOME / "tmp" / "migrate.lock"):
        if not is_current():
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
