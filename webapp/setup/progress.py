"""Which of a cluster's evidence has arrived, which links to the site are set up, and what each gap costs."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from django.conf import settings
from django.db.models import Exists, OuterRef, QuerySet
from django.urls import reverse
from django.utils import timezone
from django.utils.text import Truncator

from attribution.hostlist import fold_hosts
from attribution.masking import sanitize
from ingest.clusters import has_history
from ingest.feeds.health import NODE_FEEDS_LAST, FeedHealth, health_of, quiet_or_failing
from ingest.models import AssociationList, Cluster, CoverageGap, GpuLocation, MetricSeries, NodeLogCoverage
from reliability.models import AlertTarget, CheckResult, ProbedJob, Tracker, Webhook
from webapp.setup.commands import HOME

MAX_FEEDS, MAX_HOST_LIST_LENGTH = 5, 200
SCHEDULER_KINDS = ("slurm", "kubernetes")
State = Literal["arrived", "partial", "missing"]


class Evidence(NamedTuple):
    name: str
    title: str
    needed: bool  # the cluster is live once all that is needed has arrived
    state: State
    cost: str  # of doing without it
    remedy: str


class Integration(NamedTuple):
    name: str
    title: str
    on: bool
    cost: str
    page: str


class Progress(NamedTuple):
    live: bool
    evidence: list[Evidence]
    troubled_feeds: list[FeedHealth]
    integrations: list[Integration]


def progress_of(cluster: Cluster) -> Progress:
    evidence = [*_needed_evidence(cluster), *_further_evidence(cluster)]
    troubled = cluster.feeds.filter(quiet_or_failing()).select_related("cluster").order_by(NODE_FEEDS_LAST, "name")
    feeds = health_of(list(troubled[:MAX_FEEDS]))
    # Files that were imported once make no live cluster, and nor does a collector that has stopped.
    is_fed = cluster.feeds.filter(kind__in=SCHEDULER_KINDS).exclude(quiet_at__lt=timezone.now()).exists()
    live = is_fed and all(one.state != "missing" for one in evidence if one.needed)
    return Progress(live, evidence, feeds, _integrations(cluster))


def needs_setup(shown: Cluster, clusters: Sequence[Cluster]) -> bool:
    """There is only the demo, or the cluster that is shown has nothing yet."""
    return all(cluster.simulated for cluster in clusters) if shown.simulated else not has_history(shown)


def _state(has_arrived: bool) -> State:
    return "arrived" if has_arrived else "missing"


def _needed_evidence(cluster: Cluster) -> list[Evidence]:
    in_contact = cluster.feeds.filter(kind__in=SCHEDULER_KINDS).exists()
    start = "Start the collector on a login node."
    return [
        Evidence(
            "nodes",
            "Nodes and their states",
            True,
            _state(cluster.nodes.filter(listed=True).exists()),
            "There are no outages, so MTBF, MTTR and availability are unknown.",
            "The collector has made contact, and has sent no node yet." if in_contact else start,
        ),
        Evidence(
            "jobs",
            "Job records",
            True,
            _state(cluster.attempts.filter(provisional=False).exists()),
            "A failure has no owner, nodes or cost.",
            "The collector has made contact, and has sent no job yet. Submit one." if in_contact else start,
        ),
        Evidence(
            "output",
            "Job output",
            True,
            _state(cluster.streams.filter(job__isnull=False).exists()),
            "Most failures stay unattributed, and goodput is unknown.",
            _output_remedy(cluster) if in_contact else start,
        ),
        _node_logs(cluster),
    ]


def _output_remedy(cluster: Cluster) -> str:
    if gap := CoverageGap.objects.filter(job__cluster=cluster, source="job").order_by("pk").last():
        return sanitize(f"The collector could not read {gap}")
    return "Submit a job that prints something. The collector must run as root, and see the job's files."


def _node_logs(cluster: Cluster) -> Evidence:
    has_log = Exists(NodeLogCoverage.objects.filter(node=OuterRef("pk")))
    # A well node may log nothing for days.
    watched = cluster.feeds.filter(kind="node", failing=False).values("name")
    state: State = _state(cluster.nodes.filter(has_log).exists() or watched.exists())
    remedy = "Start the collector on each GPU node, or send their logs by OpenTelemetry or from Loki."
    # Loki is asked only about the nodes of failed jobs.
    if state == "arrived" and not cluster.sources.filter(kind="loki").exists():
        unseen = cluster.nodes.filter(~has_log, listed=True, retired_at=None).exclude(gpus=0).exclude(name__in=watched)
        if names := list(unseen.values_list("name", flat=True)):
            state = "partial"
            remedy = f"Start the collector on {Truncator(fold_hosts(names)).chars(MAX_HOST_LIST_LENGTH)} too."
    cost = "Most GPU, memory and link faults show only there, so the faulty node goes unnamed and stays in service."
    return Evidence("node_logs", "Nodes' kernel logs", True, state, cost, remedy)


def _further_evidence(cluster: Cluster) -> list[Evidence]:
    kinds: list[tuple[str, str, QuerySet[Any], str, str]] = [
        (
            "gpus",
            "GPU serial numbers",
            GpuLocation.objects.filter(node__cluster=cluster),
            "A GPU's history does not follow it to another node.",
            "The collector on a GPU node sends them if it can run nvidia-smi.",
        ),
        (
            "metrics",
            "GPU metrics",
            MetricSeries.objects.filter(node__cluster=cluster),
            "Heat, throttling and ECC counts are left out of diagnoses.",
            "Add Prometheus under Data sources, or send them by OpenTelemetry.",
        ),
        (
            "topology",
            "Topology",
            cluster.components.all(),
            "A failed switch or NVLink block looks like faults of several nodes.",
            "The Slurm collector sends it if Slurm has one. Otherwise, import a topology file.",
        ),
        (
            "associations",
            "Slurm's associations",
            AssociationList.objects.filter(cluster=cluster),
            "People who come by single sign-on see only their own jobs, unless you map their groups.",
            "The Slurm collector sends them if it can run sacctmgr.",
        ),
        (
            "checks",
            "Speed checks of nodes",
            CheckResult.objects.filter(cluster=cluster),
            "A slow node is found only after it has slowed a job.",
            f"Make {HOME}/share/firstfault/slurm/check-prolog.sh Slurm's Prolog.",
        ),
        (
            "probe",
            "The probe's heartbeats",
            ProbedJob.objects.filter(cluster=cluster),
            "A hang is noticed later, and silent corruption is missed.",
            "Add the probe to a job's training loop.",
        ),
    ]
    return [Evidence(name, title, False, _state(rows.exists()), cost, how) for name, title, rows, cost, how in kinds]


def _integrations(cluster: Cluster) -> list[Integration]:
    targets = AlertTarget.objects.for_cluster(cluster)
    return [
        Integration(
            "alerts",
            "Alerts",
            targets.exclude(events=[]).exists(),
            "Nobody hears of a faulty node or a quiet collector until they look here.",
            reverse("settings-alerts"),
        ),
        Integration(
            "owners",
            "Mail to job owners",
            targets.filter(mails_owners=True).exists(),
            "Owners are not told why their job failed, or whether to resubmit it.",
            reverse("settings-owners"),
        ),
        Integration(
            "sign_on",
            "Single sign-on",
            bool(settings.OIDC_ISSUER or settings.SSO_HEADER),
            "You add each person by hand, and say whose jobs they see.",
            reverse("settings-sign-on"),
        ),
        Integration(
            "tickets",
            "Tickets",
            Tracker.objects.for_cluster(cluster).exists(),
            "Reviewers paste each incident into Jira, GitHub or GitLab by hand.",
            reverse("settings-tickets"),
        ),
        Integration(
            "webhooks",
            "Webhooks",
            Webhook.objects.for_cluster(cluster).exists(),
            "Your programs have to poll for verdicts.",
            reverse("settings-webhooks"),
        ),
    ]
