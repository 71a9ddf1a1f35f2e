"""`firstfault prune`: let old evidence go now, or see what would."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click

from webapp.cli.options import one_cluster_option
from webapp.data_folder import data_folder, keep_reserve, release_reserve

if TYPE_CHECKING:
    from ingest.models import Cluster
    from reliability.retention import RetentionPolicy

LONGEST_DAYS = 36_500


@click.command()
@one_cluster_option
@click.option("--days", type=click.IntRange(1, LONGEST_DAYS), metavar="N", help="Keep this many days.")
@click.option("--bytes", "size", type=click.IntRange(1), metavar="N", help="Keep this much of each cluster.")
@click.option("--dry-run", is_flag=True, help="List the files that would go, and change nothing.")
def command(name: str | None, days: int | None, size: int | None, dry_run: bool) -> None:
    """Delete the oldest raw evidence. Verdicts, cited lines, notes and figures stay.

    Without --days or --bytes, the limits are FIRSTFAULT_RETENTION_DAYS and FIRSTFAULT_RETENTION_BYTES.
    """
    from webapp.cli.database import clusters_chosen, open_database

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
    for cluster in clusters_chosen(name):
        _prune(cluster, policy, dry_run, at_once)


def _prune(cluster: "Cluster", policy: "RetentionPolicy", dry_run: bool, at_once: bool) -> None:
    from attribution.masking import sanitize
    from ingest.store.deletion import discard_now
    from reliability.retention import prune, stored_bytes

    # What was pruned earlier goes first, and each file then makes room for the writing that the next one needs.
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
        f"and {len(attempts):,} attempts with them. That leaves {held - size:,} bytes."
    )
    if at_once and not freed:
        click.echo(f"{cluster}: a backup is running, and needs the files. Run this again after it to free the disk.")
    elif files and not (dry_run or at_once):
        click.echo(f"{cluster}: a worker frees the disk in six hours.")
    if policy.size and held - size > policy.size:
        click.echo(f"{cluster}: the rest is of the last day, or bears on jobs that are running or have just ended.")
