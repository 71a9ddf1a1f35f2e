"""Saving, testing and removing a data source's settings."""

from collections.abc import Collection
from contextlib import closing
from datetime import timedelta
from itertools import islice
from typing import NamedTuple

import httpx
from django.core.exceptions import ValidationError
from django.utils import timezone
from more_itertools import chunked
from msgspec import Struct

from attribution.enums import Outcome
from attribution.hostlist import fold_hosts
from attribution.masking import sanitize
from ingest.diagnoses.stale_jobs import mark_stale, request_diagnoses
from ingest.locks import lock_rows
from ingest.models import Attempt, CoverageGap, DataSource, Feed, Job
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.sources.backfills import request_backfills, schedule_query
from ingest.sources.client import RangeQuery, SourceClient, SourceError, label_names
from ingest.sources.queries import SOURCE_TYPES

SETTINGS = (
    *("url", "username", "secret", "tenant", "ca_certificate", "query", "host_labels"),
    *("window_minutes", "timeout_seconds", "requests_per_minute"),
)
LOOK_BACK = timedelta(days=30)
NODES_TRIED, MINUTES_TRIED = 20, 15
BATCH_SIZE = 500


class ConnectionTest(NamedTuple):
    ok: bool
    message: str


class _LabelValues(Struct):
    data: list[str] | None = None


def is_same_server(url: str, other: str) -> bool:
    old, new = httpx.URL(url), httpx.URL(other)
    return (old.scheme, old.netloc) == (new.scheme, new.netloc)


def stored_secret_for(source: DataSource, url: str) -> str:
    """A secret is never sent to another server than the one it was given for. Raises ValidationError."""
    if source.secret and not is_same_server(source.url, url):
        raise ValidationError({"secret": "The address names another server. Give the secret again, or remove it."})
    return source.secret


def save_source(source: DataSource) -> None:
    """Whatever could not be fetched with the old settings is requested again at once."""
    with atomic():
        now = timezone.now()
        source.revision, source.failures, source.resting_until = source.revision + 1, 0, now
        source.save()
        enqueue("ingest.tasks.apply_source_settings", source.cluster_id, [source.kind])


def remove_source(source: DataSource) -> None:
    """The evidence that came from the source is kept."""
    with atomic():
        source.delete()
        Feed.objects.filter(cluster_id=source.cluster_id, name=source.kind, kind=source.kind).delete()
        enqueue("ingest.tasks.apply_source_settings", source.cluster_id, [source.kind])


def apply_settings(cluster_id: int, kind: str) -> None:
    """After the source of this kind has been saved or removed."""
    sources, now = DataSource.objects.filter(cluster_id=cluster_id, kind=kind), timezone.now()
    gaps = CoverageGap.objects.filter(
        job__cluster=cluster_id, source=SOURCE_TYPES[kind].gives, subject=DataSource.Kind(kind).label
    )
    affected = set(gaps.values_list("job_id", flat=True))
    with atomic():
        if source := sources.first():
            lacking = source.backfill_requests.filter(attempt__parent_job__in=gaps.values("job"))
            lacking.update(due_at=now, empty_answers=0, failures=0)
            schedule_query(source, now)
        else:
            mark_stale(affected)
            gaps.delete()
        request_diagnoses(cluster_id, affected)
    recent = Attempt.objects.filter(cluster_id=cluster_id, when__gte=now - LOOK_BACK)
    for batch in chunked(
        recent.exclude(outcome=Outcome.COMPLETED).values_list("pk", flat=True) if source else (), BATCH_SIZE
    ):
        with atomic():
            lock_rows(Job.objects.filter(pk__in=Attempt.objects.filter(pk__in=batch).values("parent_job")))
            attempts = Attempt.objects.filter(pk__in=batch).select_related("diagnosis")
            request_backfills(sources.all(), {one.pk: one.diagnosis.answer for one in attempts if one.diagnosis})


def try_source(source: DataSource) -> ConnectionTest:
    """Query the last minutes of the nodes that ran jobs last. The source need not be saved, and nothing is stored."""
    latest = source.cluster.attempts.filter(node_count__gt=0).order_by("-when").values_list("pk", flat=True)
    nodes = source.cluster.nodes.filter(attempts__in=list(latest[:NODES_TRIED])).distinct()
    hosts = list((nodes if nodes.exists() else source.cluster.nodes).values_list("name", flat=True)[:NODES_TRIED])
    end = int(timezone.now().timestamp())
    with closing(SourceClient(source)) as client:
        try:
            result = SOURCE_TYPES[source.kind].ask(client, RangeQuery(hosts or ["none"], end - MINUTES_TRIED * 60, end))
        except SourceError as error:
            return ConnectionTest(False, f"{source}: {error}")
        warnings = "".join(f" {sanitize(warning)}" for warning in dict.fromkeys(result.warnings))
        if not hosts:
            untried = f"{source} takes the query. The cluster has no nodes yet to try it on."
            return ConnectionTest(True, untried + _examples(client))
        if not result.heard:
            advice = f"Check the host labels.{warnings}{_examples(client)}"
            return ConnectionTest(False, f"{source} takes the query.{_nothing_from(hosts)} {advice}")
    rest = _nothing_from(set(hosts).difference(result.heard)) + warnings
    return ConnectionTest(True, f"{source} answers for {len(result.heard)} of the {len(hosts)} nodes tried.{rest}")


def _nothing_from(hosts: Collection[str]) -> str:
    return f" It has nothing from {fold_hosts(hosts)} in the last {MINUTES_TRIED} minutes." if hosts else ""


def _examples(client: SourceClient) -> str:
    """How the source spells its hosts."""
    kind, found = SOURCE_TYPES[client.source.kind], []
    for label in label_names(client.source.host_labels or kind.host_labels):
        try:
            values = client.get(kind.label_values.format(label), {}, _LabelValues).data or []
        except SourceError:
            return ""
        found += [f'{label}="{sanitize(value[:80])}"' for value in islice(values, 2)]
    return f" It knows hosts such as {', '.join(found)}." if found else " Nothing in it has any of the host labels."
