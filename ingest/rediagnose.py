"""Applying other rules to what is stored."""

from collections.abc import Iterator
from typing import NamedTuple

from attribution.ruleset import RuleSet
from ingest.diagnosing.dossiers import diagnose_jobs
from ingest.diagnosing.library import Library
from ingest.filing.scans import NODE_KINDS
from ingest.models import Cluster, Job, Stream
from ingest.outbox.entries import MOST_IDS

# Jobs with output are held in memory with their scans.
STREAMS_AT_ONCE = 50


class Progress(NamedTuple):
    jobs: int
    new_diagnoses: int


def rediagnose(cluster: Cluster, rules: RuleSet) -> Iterator[Progress]:
    """Done in this process, so that the caller knows when it has ended. If it is interrupted, run it again."""
    library = Library(rules)
    for stream in list(cluster.streams.filter(kind__in=NODE_KINDS, pruned_at=None).exclude(scan__ruleset=rules.hash)):
        library.rescan(stream)
    for jobs in job_batches(cluster):
        yield Progress(len(jobs), diagnose_jobs(cluster, jobs, library).new_diagnoses)


def job_batches(cluster: Cluster) -> Iterator[list[Job]]:
    after = 0
    while batch := list(cluster.jobs.filter(pk__gt=after).order_by("pk")[:MOST_IDS]):
        owners = Stream.objects.filter(job__in=batch).order_by("job_id").values_list("job_id", flat=True)
        after = next(iter(owners[STREAMS_AT_ONCE : STREAMS_AT_ONCE + 1]), None) or batch[-1].pk
        yield [job for job in batch if job.pk <= after]
