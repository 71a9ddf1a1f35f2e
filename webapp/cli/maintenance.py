"""`firstfault backup`, `restore`, `prune` and `rebuild`: the commands that look after the stored data."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from webapp.cli.database import open_database, rules_for_history, selected_clusters, update_figures
from webapp.cli.options import one_cluster_option
from webapp.data_folder import STORE, data_folder, file_lock, keep_reserve, release_reserve

if TYPE_CHECKING:
    from ingest.models import Cluster
    from reliability.retention import RetentionPolicy

MAX_DAYS = 36_500


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup_command(file: Path) -> None:
    """Write the database and the evidence to a new tar FILE.

    The server may be running. The backup holds every table as of one instant, and every accepted upload. It does not
    hold the encryption key, so keep a copy of that apart from the backups.

    With PostgreSQL, it runs pg_dump, which must be as new as the server. With the evidence in a bucket, it holds only
    the uploads that were waiting: copy the bucket within six hours afterwards.
    """
    if file.exists():
        raise click.ClickException(f"{file} exists. Give the name of a new file.")
    open_database()
    import sqlite3

    from django.conf import settings

    from ingest.models import DataSource
    from ingest.rules import rules_for_pages
    from reliability.models import AlertTarget
    from webapp.backup import BackupError, back_up

    rules_for_pages()  # loads a rule folder that has changed, so that the backup holds it
    try:
        lost = back_up(file)
    except (OSError, sqlite3.Error, BackupError) as error:
        raise click.ClickException(f"No backup was written: {error}.") from error
    in_bucket = "bucket_name" in settings.STORAGES["default"]["OPTIONS"]
    click.echo(f"Wrote {file}." + (" The evidence is in the bucket: copy that now." if in_bucket else ""))
    if AlertTarget.objects.exists() or DataSource.objects.exclude(secret="").exists():
        click.echo(f"The backup does not hold the encryption key. Keep {settings.ENCRYPTION_KEY_PLACE} too.")
    for name in lost:
        click.echo(f"A waiting upload's file is missing from the store, and so from the backup: {name}", err=True)


@click.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore_command(file: Path) -> None:
    """Restore a backup into a new data folder or empty database.

    Set FIRSTFAULT_DATA_DIR to a new folder. For a backup of PostgreSQL, also set FIRSTFAULT_DATABASE_URL to an empty
    database, into which pg_restore loads it. Stored credentials need the old encryption key, and the command names each
    one that it cannot decrypt.
    """
    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.db import Error as DatabaseError

    from attribution.masking import printable
    from webapp.backup import BackupError, restore, restore_to_postgresql

    url = os.environ.get("FIRSTFAULT_DATABASE_URL", "")
    if url and not url.startswith("postgres"):
        raise click.ClickException("FIRSTFAULT_DATABASE_URL does not name a PostgreSQL database. Unset it.")
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "webapp.settings")
    try:
        folder = data_folder()
        if url:  # without a URL, the settings would create an SQLite file where the backup's must go
            django.setup()
        with file_lock(folder, "migrate"):
            (restore_to_postgresql if url else restore)(file, folder)
    except (BackupError, OSError, DatabaseError, ImproperlyConfigured) as error:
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


@click.command("rebuild")
@one_cluster_option
def rebuild_command(name: str | None) -> None:
    """Recompute a cluster's history from the stored files.

    It reads the stored job records and sinfo lists again, and recomputes the attempts, diagnoses, outages, runs and
    rollups. Ids, notes and overrides stay. Until it ends, the figures say that they are updating.
    """
    open_database()
    from ingest.outbox.entries import enqueue
    from reliability.runs.updates import rebuild_runs

    rules_for_history()
    for cluster in selected_clusters(name):
        enqueue("ingest.tasks.reread_history", cluster.pk, ["rebuild"])
        rebuild_runs(cluster.pk)
        update_figures(cluster)
        click.echo(f"{cluster}: rebuilt from {cluster.attempts.count():,} attempts; {cluster.runs.count():,} runs.")


@click.command("prune")
@one_cluster_option
@click.option(
    "--days",
    type=click.IntRange(1, MAX_DAYS),
    metavar="N",
    help="Prune a file once it, and every attempt that uses it, is more than this many days old.",
)
@click.option(
    "--bytes",
    "size",
    type=click.IntRange(1),
    metavar="N",
    help="Prune each cluster's oldest files until it holds at most this many bytes, counted uncompressed.",
)
@click.option("--dry-run", is_flag=True, help="List the files that would be pruned, and change nothing.")
def prune_command(name: str | None, days: int | None, size: int | None, dry_run: bool) -> None:
    """Delete the oldest raw evidence.

    Verdicts, cited lines, notes and figures stay. So does any file of the last day, or of a job that is running or
    ended within it. The command also works on a full disk.

    --days and --bytes replace both FIRSTFAULT_RETENTION_DAYS and FIRSTFAULT_RETENTION_BYTES for this run. Without
    either option, those settings are the limits.
    """
    with suppress(OSError):  # opening the database names what is wrong with the folder
        release_reserve(folder := data_folder())
        click.get_current_context().call_on_close(partial(keep_reserve, folder, from_a_full_disk=True))
    open_database()
    from ingest.store.free_space import store_is_short_of_room
    from reliability.retention import RetentionPolicy, configured_policy

    policy = RetentionPolicy(days or 0, size or 0) if days or size else configured_policy()
    if not any(policy):
        raise click.UsageError("No limit is set. Give --days or --bytes, or set FIRSTFAULT_RETENTION_DAYS.")
    at_once = not dry_run and store_is_short_of_room()
    for cluster in selected_clusters(name):
        _prune(cluster, policy, dry_run, at_once)


def _prune(cluster: "Cluster", policy: "RetentionPolicy", dry_run: bool, at_once: bool) -> None:
    from attribution.masking import sanitize
    from ingest.store.deletion import discard_now
    from reliability.retention import prune, stored_bytes

    # Files that were pruned earlier are deleted first. Each deletion then makes room for the writes of the next.
    freed = at_once and discard_now(cluster.pk)
    held, files, size, attempts = stored_bytes(cluster), 0, 0, set()
    for stream, attempt_ids in prune(cluster, policy, dry_run=dry_run):
        freed = freed and discard_now(cluster.pk)
        files, size = files + 1, size + stream.size
        attempts.update(attempt_ids)
        if dry_run:
            click.echo(f"{stream.updated_at:%Y-%m-%d} {stream.size:>15,}  {sanitize(stream.path)}")
    click.echo(
        f"{cluster}: {'would prune' if dry_run else 'pruned'} {files:,} files of {size:,} bytes, "
        f"used by {len(attempts):,} attempts. That leaves {held - size:,} bytes."
    )
    if at_once and not freed:
        click.echo(f"{cluster}: a backup is running, and needs the files. Run this again after it to free the disk.")
    elif files and not (dry_run or at_once):
        click.echo(f"{cluster}: a worker will free the disk space in six hours.")
    if policy.size and held - size > policy.size:
        click.echo(f"{cluster}: the remaining files are less than a day old, or belong to running or recent jobs.")
