"""Pruning a cluster's raw evidence, oldest first, by age and by size."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from django.conf import settings
from django.db.models import F, Q, QuerySet, Sum
from django.utils import timezone

from ingest.locks import lock_keys, lock_rows
from ingest.models import Cluster, Job, Stream
from ingest.outbox.claims import atomic
from ingest.store.pruning import drop_bytes, lines_to_keep
from reliability.retention.needs import attempts_of, is_needed, jobs_of, lines_spoken_of

# However full the store, late evidence and whoever is on call get this long.
AT_LEAST = timedelta(days=1)
PAGE = 500


class Policy(NamedTuple):
    """Zero is no limit."""

    days: int
    size: int


class Pruned(NamedTuple):
    stream: Stream
    attempt_ids: list[int]  # those that it is the first of their files to go


def policy_in_force() -> Policy:
    return Policy(settings.RETENTION_DAYS, settings.RETENTION_BYTES)


def bytes_held(cluster: Cluster) -> int:
    return cluster.streams.filter(pruned_at=None).aggregate(size=Sum("size"))["size"] or 0


def prune(cluster: Cluster, policy: Policy, *, dry_run: bool = False) -> Iterator[Pruned]:
    """A file at a time, so it can be stopped anywhere. A dry run only tells what would go."""
    now = timezone.now()
    excess = bytes_held(cluster) - policy.size if policy.size else 0
    for stream in _oldest_first(cluster.streams.filter(pruned_at=None, updated_at__lt=now - AT_LEAST)):
        since = now - (AT_LEAST if excess > 0 else timedelta(days=policy.days))
        if (excess <= 0 and not policy.days) or stream.updated_at >= since:
            return
        if pruned := _prune_one(stream, since, dry_run):
            excess -= stream.size
            yield pruned


def _prune_one(stream: Stream, since: datetime, dry_run: bool) -> Pruned | None:
    jobs = jobs_of(stream)
    if is_needed(stream, jobs, since):
        return None
    attempts = attempts_of(stream, jobs).filter(pruned_at=None)
    pruned = Pruned(stream, list(attempts.values_list("pk", flat=True)))
    if dry_run:
        return pruned
    numbers = lines_spoken_of(stream)
    kept, now = lines_to_keep(stream, numbers), timezone.now()
    with atomic():
        lock_keys(stream.cluster_id, "path", [stream.path])
        as_read = lock_rows(Stream.objects.filter(pk=stream.pk, pruned_at=None, digest=stream.digest))
        jobs = Job.objects.filter(pk__among=lock_rows(jobs_of(stream)))
        if not as_read or is_needed(stream, jobs, since) or lines_spoken_of(stream) != numbers:
            return None
        drop_bytes(stream, kept, now)
        attempts_of(stream, jobs).filter(pruned_at=None).update(pruned_at=now)
        jobs.update(version=F("version") + 1)  # so that a `rediagnose` under way keeps nothing of them
    return pruned


def _oldest_first(streams: QuerySet[Stream]) -> Iterator[Stream]:
    after = Q()
    while page := list(streams.filter(after).order_by("updated_at", "pk")[:PAGE]):
        yield from page
        last = page[-1]
        after = Q(updated_at__gt=last.updated_at) | Q(updated_at=last.updated_at, pk__gt=last.pk)
