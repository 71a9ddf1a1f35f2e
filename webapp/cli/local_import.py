"""`firstfault import` without `--server`. It is apart from the command because firstfault-agent leaves it out."""

import logging
from collections.abc import Iterable, Iterator

import click
import msgspec

from webapp.cli.database import open_database, update_figures
from webapp.cli.imports import FileToImport, ImportOutcome
from webapp.processes.limits import reduce_garbage_collection


def import_locally(sources: Iterable[FileToImport], cluster_name: str, timezone: str | None) -> ImportOutcome:
    """Import straight into the database, which needs no server and no worker."""
    open_database()
    from django.core.exceptions import ValidationError
    from django.db.models import Q

    from ingest.outbox.inline import load_tasks, run_until
    from ingest.uploads import IncomingFile, accept_upload
    from reliability.incidents.grouping import resolve_history
    from webapp.api.uploads import UploadWithFilesSerializer
    from webapp.cluster_changes import cluster_for_import

    try:
        cluster = cluster_for_import(None, cluster_name, timezone)
    except ValidationError as error:
        raise click.ClickException(" ".join(error.messages)) from error
    if timezone and cluster.outbox.filter(task="ingest.tasks.reread_history").exists():
        click.echo(f"The time zone of {cluster} is now {timezone}, and its history is being recomputed.", err=True)
        update_figures(cluster)

    def opened() -> Iterator[IncomingFile]:
        for name, path in sources:
            with path.open("rb") as file:
                yield IncomingFile(name, file)

    upload = accept_upload(cluster, opened(), sender="firstfault import")
    if not logging.getLogger().isEnabledFor(logging.INFO):
        for name in ("ingest", "celery"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # the outcome names each failure
    # Wait for the tasks, not for the upload's status: a failed upload may have other files that still need a diagnosis.
    awaited = upload.outbox.exclude(due_at=None)
    load_tasks()
    reduce_garbage_collection()
    run_until(lambda: not awaited.exists(), Q(uploads=upload))
    resolve_history(cluster.pk)
    upload.refresh_from_db()
    return msgspec.convert(UploadWithFilesSerializer(upload).data, ImportOutcome)
