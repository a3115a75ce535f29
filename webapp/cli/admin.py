"""Commands for the administrator of a server."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from detector.errors import InputError

app = typer.Typer()


@app.command("account")
def save_account(
    name: Annotated[str, typer.Argument(help="The name to sign in with.")],
    admin: Annotated[
        bool | None, typer.Option("--admin/--member", help="An admin can change anybody's runs and use any path.")
    ] = None,
) -> None:
    """Add an account, or give one a new password. Asks for the password."""
    from django.core.exceptions import ValidationError

    from webapp.core.bootstrap import setup_django

    setup_django()
    from django.contrib.auth.models import User
    from django.contrib.auth.password_validation import validate_password

    from webapp.accounts.owner import ensure_owner
    from webapp.core import database

    database.migrate()
    ensure_owner()
    user = User.objects.filter(username=name).first() or User(username=name)
    user.is_superuser = user.is_superuser if admin is None else admin
    password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    try:
        validate_password(password, user)
        user.set_password(password)
        user.full_clean()
    except ValidationError as error:
        raise InputError(f"{name}: {' '.join(error.messages)}") from None
    user.save()
    print(f"{name} can now sign in.")


@app.command()
def backup(out: Annotated[Path, typer.Option(help="The archive to write, such as immlab.tar.gz.")]) -> None:
    """Save the database and all runs and datasets to one file. The server may be running."""
    from webapp.server.backup import create_backup

    _exit_on_sigterm()
    file_count = create_backup(out)
    megabytes = out.stat().st_size / 1e6
    print(f"Saved {file_count:,} files to {out} ({megabytes:,.1f} MB). It holds secrets: keep it private.")


@app.command()
def restore(file: Annotated[Path, typer.Argument(help="An archive from immlab backup.")]) -> None:
    """Restore a backup into an empty IMMLAB_HOME and database."""
    from webapp.server.backup import restore_backup

    _exit_on_sigterm()
    restore_backup(file)
    print("Restored. Start it with immlab serve; runs that were training resume from their last checkpoint.")


def _exit_on_sigterm() -> None:
    """Raise SystemExit on SIGTERM, so that staging files are removed."""
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
