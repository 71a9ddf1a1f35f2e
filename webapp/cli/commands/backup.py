"""`firstfault backup`."""

from pathlib import Path

import click


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Write the database and the evidence to FILE. The server may be running."""
    from webapp.cli.database import open_database

    if file.exists():
        raise click.ClickException(f"{file} exists. Give the name of a new file.")
    open_database()
    import sqlite3

    from django.conf import settings

    from ingest.models import DataSource
    from ingest.rules import rules_for_pages
    from reliability.models import AlertTarget
    from webapp.backup import DumpError, back_up

    rules_for_pages()  # loads a rule folder that has changed, so that the backup holds it
    try:
        lost = back_up(file)
    except (OSError, sqlite3.Error, DumpError) as error:
        raise click.ClickException(f"No backup was written: {error}.") from error
    in_bucket = "bucket_name" in settings.STORAGES["default"]["OPTIONS"]
    click.echo(f"Wrote {file}." + (" The evidence is in the bucket: copy that now." if in_bucket else ""))
    if AlertTarget.objects.exists() or DataSource.objects.exclude(secret="").exists():
        click.echo(f"Its credentials are encrypted, and it lacks the key. Keep {settings.ENCRYPTION_KEY_PLACE} too.")
    for name in lost:
        click.echo(f"A waiting upload's file is missing from the store, and so from the backup: {name}", err=True)
