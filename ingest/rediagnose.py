"""Applying other rules to what is stored."""

from collections.abc import Iterator
from typing import NamedTuple

from attribution.ruleset import RuleSet
from ingest.diagnosing.dossiers import diagnose_dossiers
from ingest.diagnosing.library import Library
from ingest.filing.scans import NODE_KINDS
from ingest.models import Cluster, Dossier, Stream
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
    for dossiers in dossier_batches(cluster):
        yield Progress(len(dossiers), diagnose_dossiers(cluster, dossiers, library).new_diagnoses)


def dossier_batches(cluster: Cluster) -> Iterator[list[Dossier]]:
    after = 0
    while batch := list(cluster.dossiers.filter(pk__gt=after).order_by("pk")[:MOST_IDS]):
        owners = Stream.objects.filter(dossier__in=batch).order_by("dossier_id").values_list("dossier_id", flat=True)
        after = next(iter(owners[STREAMS_AT_ONCE : STREAMS_AT_ONCE + 1]), None) or batch[-1].pk
        yield [dossier for dossier in batch if dossier.pk <= after]
