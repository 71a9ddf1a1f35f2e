"""`firstfault restore`."""

import os
from pathlib import Path

import click

from webapp.cli.database import open_database
from webapp.data_folder import STORE, data_folder, file_lock


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Fill a new data folder, or an empty PostgreSQL database, from a backup."""
    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.db import Error as DatabaseError

    from attribution.masking import printable
    from webapp.backup import BackupError, DumpError, restore, restore_to_postgresql

    url = os.environ.get("FIRSTFAULT_DATABASE_URL", "")
    if url and not url.startswith("postgres"):
        raise click.ClickException("FIRSTFAULT_DATABASE_URL does not name a PostgreSQL database. Unset it.")
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "webapp.settings")
    try:
        folder = data_folder()
        if url:  # without one, the settings would make an embedded database where the backup's is to go
            django.setup()
        with file_lock(folder, "migrate"):
            (restore_to_postgresql if url else restore)(file, folder)
    except (BackupError, DumpError, OSError, DatabaseError, ImproperlyConfigured) as error:
        raise click.ClickException(f"Nothing was restored: {error}") from error
    open_database()
    from reliability.credentials import credential_warnings

    click.echo(f"Restored to {'PostgreSQL and the evidence store' if url else folder}.")
    if not url and os.environ.get("FIRSTFAULT_STORAGE_URL") and any((folder / STORE).iterdir()):
        click.echo(
            f"The evidence is in {folder / STORE}. Move it to where FIRSTFAULT_STORAGE_URL points, or unset that."
        )
    for warning in credential_warnings():
        click.echo(printable(warning), err=True)
