"""Importing straight into the database. It needs no server and no worker."""

import logging
from collections.abc import Iterable, Iterator

import click
import msgspec
from django.core.exceptions import ValidationError
from django.db.models import Q

from ingest.outbox.inline import load_tasks, run_until
from ingest.uploads import IncomingFile, accept_upload
from webapp.api.uploads import UploadWithFilesSerializer
from webapp.cli.importing.receipt import Receipt
from webapp.cli.importing.sources import Source
from webapp.cli.updating import update_figures
from webapp.cluster_changes import cluster_for_import
from webapp.processes.limits import reduce_garbage_collection


def import_here(sources: Iterable[Source], cluster_name: str, timezone: str | None) -> Receipt:
    try:
        cluster = cluster_for_import(None, cluster_name, timezone)
    except ValidationError as error:
        raise click.ClickException(" ".join(error.messages)) from error
    if timezone and cluster.outbox.filter(task="ingest.tasks.reread_history").exists():
        click.echo(f"The zone of {cluster} is now {timezone}, and its history is being worked out again.", err=True)
        update_figures(cluster)
    upload = accept_upload(cluster, _opened(sources), sender="firstfault import")
    if not logging.getLogger().isEnabledFor(logging.INFO):
        for name in ("ingest", "celery"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # the receipt names each failure
    # Not its status: an upload that has failed may have other files whose jobs are still to be diagnosed.
    awaited = upload.outbox.exclude(due_at=None)
    load_tasks()
    reduce_garbage_collection()
    run_until(lambda: not awaited.exists(), Q(uploads=upload))
    upload.refresh_from_db()
    return msgspec.convert(UploadWithFilesSerializer(upload).data, Receipt)


def _opened(sources: Iterable[Source]) -> Iterator[IncomingFile]:
    for name, path in sources:
        with path.open("rb") as file:
            yield IncomingFile(name, file)
