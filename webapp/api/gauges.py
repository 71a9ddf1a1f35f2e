"""The gauges that Prometheus scrapes. No label takes more values than a fixed limit, however large a cluster is."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from django.db.models import Case, Count, Value, When
from django.utils import timezone
from prometheus_client import CollectorRegistry, Gauge

from attribution.masking import sanitize
from ingest.feeds.advice import KINDS
from ingest.models import Cluster
from ingest.outbox.entries import backlog
from ingest.store.free_space import takes_uploads
from reliability.drains.exclusions import excluded_nodes
from reliability.figures.node_advice import nodes_needing_action
from reliability.figures.query import FiguresQuery
from reliability.figures.scope import NO_NAME, FiguresScope, last_days
from reliability.figures.types import Headlines
from reliability.figures.usage import UsageTotals
from reliability.metrics.intervals import HOUR
from reliability.metrics.ledger import Measure
from webapp.accounts.models import Principal
from webapp.figures.parameters import owners_for

WINDOW_DAYS = (28, 7)  # the widest first, since the others reuse what it reads
MAX_TEAMS, MAX_NODES, MAX_LABEL_LENGTH = 50, 100, 100
OTHER = "(other)"
FEED_STATES = ("ok", "quiet", "failing")

_WINDOW, _TEAM = "cluster window", "cluster window account"
# Each gauge's name, with its help text and its labels.
GAUGES = {
    "failures": ("Incidents that are infrastructure or hold a fault outage.", _WINDOW),
    "unexplained_incidents": ("Other incidents, ambiguous or unattributed.", _WINDOW),
    "availability_ratio": ("Time up, of time up and fault downtime.", _WINDOW),
    "mtbf_gpu_seconds": ("GPU time between failures, and the bounds of its 95% interval.", f"{_WINDOW} estimate"),
    "mtbf_cluster_seconds": ("Time between failures anywhere in the cluster.", _WINDOW),
    "mttr_seconds": ("The length of finished fault outages.", f"{_WINDOW} statistic"),
    "open_repairs": ("Fault outages that have not ended.", _WINDOW),
    "time_to_resume_seconds": ("From a run's last progress to its next.", f"{_WINDOW} statistic"),
    "goodput_ratio": ("Productive GPU time, of that and checkpoints, lost work and recovery.", _WINDOW),
    "goodput_measured_ratio": ("The share of allocated GPU time that goodput was measured on.", _WINDOW),
    "job_gpu_seconds": ("Where jobs' GPU time went.", f"{_WINDOW} bucket"),
    "job_loss_gpu_seconds": ("Lost work and recovery, measured and estimated.", f"{_WINDOW} sub_domain"),
    "capacity_loss_gpu_seconds": ("Fault downtime.", _WINDOW),
    "coverage_ratio": ("The share of the window that a source has covered.", f"{_WINDOW} source"),
    "team_allocated_gpu_seconds": ("The GPU time of an account's jobs.", _TEAM),
    "team_goodput_ratio": ("The goodput of an account's jobs.", _TEAM),
    "team_goodput_measured_ratio": ("The share of an account's GPU time that goodput was measured on.", _TEAM),
    "team_loss_gpu_seconds": ("An account's lost work and recovery, measured and estimated.", f"{_TEAM} sub_domain"),
    "team_interruptions": ("An account's attempts that a fault stopped.", f"{_TEAM} kind"),
    "nodes_needing_action": ("Nodes that are at fault in an unresolved incident.", "cluster"),
    "node_needs_action": (f"1 for each of up to {MAX_NODES} such nodes, in service first.", "cluster node cause state"),
    "excluded_nodes": ("Nodes that new jobs should keep off.", "cluster"),
    "feeds": ("Collectors, log shippers and sources.", "cluster kind state"),
    "work_items": ("Items of work.", "state"),
    "work_oldest_seconds": ("How long the first item in line has waited.", ""),
    "takes_uploads": ("1 while this server's disks have room for new evidence.", ""),
}


class Sample(NamedTuple):
    name: str
    labels: tuple[str, ...]
    value: float | None  # a figure that cannot be computed is left out


def gauges_for(principal: Principal) -> CollectorRegistry:
    registry = CollectorRegistry()
    gauges = {
        name: Gauge(f"firstfault_{name}", text, labels.split(), registry=registry)
        for name, (text, labels) in GAUGES.items()
    }
    for name, labels, value in _samples(principal):
        if value is not None:
            (gauges[name].labels(*labels) if labels else gauges[name]).set(value)
    return registry


def _samples(principal: Principal) -> Iterator[Sample]:
    for cluster in Cluster.objects.all():
        yield from _figures(cluster, FiguresScope(owners=owners_for(principal)))
        if principal.can_read_fleet:
            yield from _nodes(cluster)
            yield from _feeds(cluster)
    # The health checks give these to anyone.
    work = backlog()
    yield from (Sample("work_items", (state,), getattr(work, state)) for state in ("waiting", "running", "failed"))
    yield Sample("work_oldest_seconds", (), work.oldest_seconds)
    yield Sample("takes_uploads", (), takes_uploads())


def _figures(cluster: Cluster, scope: FiguresScope) -> Iterator[Sample]:
    widest = FiguresQuery(cluster, last_days(WINDOW_DAYS[0], cluster.zone), scope)
    names = _team_names(widest)
    for days in WINDOW_DAYS:
        query = widest if days == WINDOW_DAYS[0] else widest.during(last_days(days, cluster.zone))
        teams: dict[str, UsageTotals] = defaultdict(UsageTotals)
        for (account,), totals in query.usage_by("account").items():
            teams[names.get(account, OTHER)].include(totals)
        by_team = (sample for team, totals in teams.items() for sample in _team_figures(team, totals))
        for name, labels, value in (*_headlines(query.headlines()), *by_team):
            in_base_unit = value and value * HOUR if name.endswith("_seconds") else value
            yield Sample(name, (cluster.name, f"{days}d", *labels), in_base_unit)


def _team_names(query: FiguresQuery) -> dict[str, str]:
    """The label of each of the accounts that used the most GPU time."""
    ranked = sorted(query.usage_by("account").items(), key=lambda pair: (-pair[1].hours(Measure.ALLOCATED), pair[0]))
    return {account: _label(account) or NO_NAME for (account,), _ in ranked[:MAX_TEAMS]}


def _headlines(figures: Headlines) -> Iterator[Sample]:
    """Times are in hours."""
    yield Sample("failures", (), figures.failures)
    yield Sample("unexplained_incidents", (), figures.unexplained)
    yield Sample("availability_ratio", (), figures.availability)
    lower, upper = figures.mtbf.gpu_hours_interval or (None, None)
    for estimate, value in (("point", figures.mtbf.gpu_hours), ("lower", lower), ("upper", upper)):
        yield Sample("mtbf_gpu_seconds", (estimate,), value)
    yield Sample("mtbf_cluster_seconds", (), figures.mtbf.cluster_hours)
    for statistic in ("mean", "median", "p90"):
        yield Sample("mttr_seconds", (statistic,), getattr(figures.mttr, f"{statistic}_hours"))
        yield Sample("time_to_resume_seconds", (statistic,), getattr(figures.time_to_resume, f"{statistic}_hours"))
    yield Sample("open_repairs", (), figures.mttr.open)
    yield Sample("goodput_ratio", (), figures.goodput.ratio)
    yield Sample("goodput_measured_ratio", (), figures.goodput.measured_share)
    for bucket, hours in figures.goodput.gpu_hours.items():
        yield Sample("job_gpu_seconds", (bucket,), hours)
    for sub_domain, hours in figures.gpu_hours_lost.jobs_by_sub_domain.items():
        yield Sample("job_loss_gpu_seconds", (sub_domain,), hours)
    yield Sample("capacity_loss_gpu_seconds", (), figures.gpu_hours_lost.capacity)
    yield Sample("coverage_ratio", ("jobs",), figures.coverage.jobs)
    yield Sample("coverage_ratio", ("nodes",), figures.coverage.nodes)


def _team_figures(team: str, totals: UsageTotals) -> Iterator[Sample]:
    """Times are in hours."""
    goodput, interruptions = totals.goodput, totals.interruptions
    yield Sample("team_allocated_gpu_seconds", (team,), goodput.allocated_gpu_hours)
    yield Sample("team_goodput_ratio", (team,), goodput.ratio)
    yield Sample("team_goodput_measured_ratio", (team,), goodput.measured_share)
    for sub_domain, hours in totals.lost_hours.items():
        yield Sample("team_loss_gpu_seconds", (team, sub_domain), hours)
    yield Sample("team_interruptions", (team, "infrastructure"), interruptions.infrastructure)
    yield Sample("team_interruptions", (team, "unexplained"), interruptions.unexplained)


def _nodes(cluster: Cluster) -> Iterator[Sample]:
    faulty = nodes_needing_action(cluster, MAX_NODES)
    yield Sample("nodes_needing_action", (cluster.name,), faulty.total)
    for fault, down, repaired in faulty.nodes:
        state = "out_of_service" if down else "repaired" if repaired else "in_service"
        yield Sample("node_needs_action", (cluster.name, _label(fault.node_name), _label(fault.cause), state), 1)
    yield Sample("excluded_nodes", (cluster.name,), len(excluded_nodes(cluster)))


def _feeds(cluster: Cluster) -> Iterator[Sample]:
    state = Case(
        When(quiet_at__lt=timezone.now(), then=Value("quiet")),
        When(failing=True, then=Value("failing")),
        default=Value("ok"),
    )
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for kind, found, count in cluster.feeds.values_list("kind", state).annotate(Count("pk")):
        counts[kind if kind in KINDS else OTHER][found] += count  # a sender chooses its own kind
    for kind, by_state in counts.items():
        yield from (Sample("feeds", (cluster.name, kind, one), by_state[one]) for one in FEED_STATES)


def _label(text: str) -> str:
    return sanitize(text)[:MAX_LABEL_LENGTH]
