"""The jobs, nodes, GPUs and incidents that a text names, for the search box that is on every page."""

from typing import NamedTuple

from django.db.models import QuerySet

from ingest.models import Attempt, Cluster, Node
from reliability.gpus.listing import GpuSummary, gpu_summaries
from reliability.models import Incident
from reliability.search.names import gpus_named, nodes_named, nodes_with_gpu, of_job
from reliability.search.terms import read_terms

MAX_RECORDS = 12  # of each kind


class NamedRecords(NamedTuple):
    attempts: list[Attempt]
    nodes: list[Node]
    gpus: list[GpuSummary]
    gpu_nodes: list[Node]  # these have held a GPU of that serial number or UUID
    incidents: list[Incident]


def records_named(
    text: str, cluster: Cluster, attempts: QuerySet[Attempt], incidents: QuerySet[Incident], *, limited: bool
) -> NamedRecords | None:
    """Give it only what the reader may see. A text of several terms is a part of a line, whose numbers are no ids."""
    if len(terms := read_terms(text)) != 1:
        return None
    term = terms[0]
    nodes = (cluster.nodes.none() if limited else cluster.nodes.all()).order_by("name")
    jobs = attempts.filter(of_job(term), cluster=cluster).select_related("verdict")
    found = NamedRecords(
        sorted(jobs[:MAX_RECORDS], key=lambda attempt: attempt.when, reverse=True),
        list(nodes.filter(pk__among=nodes_named(term))[:MAX_RECORDS]),
        [] if limited else gpu_summaries(list(gpus_named(term)[:MAX_RECORDS])),
        list(nodes.filter(pk__among=nodes_with_gpu(term))[:MAX_RECORDS]),
        list(incidents.filter(cluster=cluster, pk__in=term.incidents)[:MAX_RECORDS]),
    )
    return found if any(found) else None
