"""A simulated reviewer works through the demo's older incidents, so that its queue and figures look lived in."""

from datetime import datetime, timedelta
from operator import itemgetter

from django.db.models import F
from django.utils import timezone
from more_itertools import map_reduce

from attribution.enums import INFRASTRUCTURE, Outcome, SubDomain
from attribution.evidence import ProgressKind
from attribution.hostlist import expand_hosts
from ingest.demo import plan, simulator
from ingest.demo.history import SECONDS_PER_STEP
from ingest.models import Cluster, Upload
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability.gpus.identity import find_gpu
from reliability.gpus.rma import set_rma
from reliability.models import AlertTarget, EventType, Incident, Outage, RmaUpdate, Tracker, Webhook, WebhookDelivery
from reliability.nodes.gpus import gpus_of
from reliability.outages.review import reclassify
from reliability.owners.advice import advise_owner
from reliability.owners.messages import withhold
from reliability.owners.notices import SETTLE_TIME, recent_faults
from reliability.owners.troubles import assess_all, attempts_of_job, most_telling, whole_job
from reliability.probes.swaps import ReportedSwap, record_swaps
from reliability.review.incident_edits import edit, resolve
from reliability.review.notes import add_note
from reliability.review.overrides import OverrideInput, override, override_incident
from reliability.rules.proposals import MIN_OVERRIDDEN_JOBS
from reliability.tickets.requests import request_ticket
from reliability.webhooks.deliveries import queue_event
from reliability.webhooks.events import IncidentState, describe_attempt, describe_incident

RETRY_DELAY = timedelta(seconds=2)
LEFT_OPEN = timedelta(days=4)  # the newest are for the visitor
MAIL_PERIOD, MAIL_PER_SUB_DOMAIN = timedelta(days=30), 2
SHOWN_EVENTS = 6  # of each type
LONG_JOB = timedelta(hours=3)
Fix = Incident.Fix
FIXES = {
    SubDomain.NETWORK.value: Fix.RESEATED,
    SubDomain.STORAGE.value: Fix.SOFTWARE_CHANGED,
    SubDomain.SYSTEM_SOFTWARE.value: Fix.SOFTWARE_CHANGED,
    SubDomain.APPLICATION.value: Fix.JOB_FIXED,
    SubDomain.UNATTRIBUTED.value: Fix.NO_FAULT_FOUND,
}


class SimulatedReviewer:
    key = "simulated"

    def __str__(self) -> str:
        return "Simulated reviewer"


REVIEWER = SimulatedReviewer()


def simulate_reviews(cluster_id: int) -> None:
    cluster = Cluster.objects.get(pk=cluster_id)
    if cluster.uploads.filter(status__in=[Upload.Status.QUEUED, Upload.Status.RUNNING]).exists():
        enqueue("reliability.tasks.review_demo", cluster_id, not_before=timezone.now() + RETRY_DELAY)
        return
    with atomic():
        if not cluster.audit.filter(actor_key=REVIEWER.key).exists():
            _correct_the_record(cluster)
            _leave_notes(cluster)
            _report_swaps(cluster)
            _return_the_moved_gpu(cluster)
            _write_to_owners(cluster)
            _add_a_tracker(cluster)
            _show_events(cluster)
    settled = cluster.created_at - LEFT_OPEN
    # Whatever a visitor has touched meanwhile is theirs.
    untouched = Incident.objects.live().filter(cluster=cluster, revision=1)
    for pk in untouched.filter(is_failure=True).union(untouched.filter(start__lt=settled)).values_list("pk", flat=True):
        with atomic():
            if incident := untouched.filter(pk=pk).first():
                _review_incident(incident, settled)
    enqueue("reliability.tasks.simulate_collectors", cluster_id)
    enqueue("reliability.tasks.report_on_demo", cluster_id)


def _correct_the_record(cluster: Cluster) -> None:
    if loans := list(
        Outage.objects.filter(cluster=cluster, reason=simulator.BORROWED_FOR).values_list("pk", flat=True)
    ):
        reclassify(REVIEWER, loans, Outage.Kind.NEITHER, "Nothing was wrong with it. It was borrowed for a test.")
    deaths = Incident.objects.live().filter(cluster=cluster, cause="node_failure", attempt_count=1)
    if death := deaths.order_by("start").first():
        answer = OverrideInput(SubDomain.SYSTEM_SOFTWARE, "kernel_crash")
        override_incident(
            REVIEWER, death, answer, "The BMC's console shows a kernel panic that never reached the system log."
        )
    # These lead to a proposed rule, which would correct the newest such job too.
    leases = cluster.attempts.filter(summary__contains="shardcache: lease").order_by("when")
    for attempt in leases[:MIN_OVERRIDDEN_JOBS]:
        answer = OverrideInput(SubDomain.STORAGE, "Data cache revoked a lease")
        override(REVIEWER, attempt, answer, "The cache server restarted. The job did nothing wrong.")


def _report_swaps(cluster: Cluster) -> None:
    """The newest long job that completed had two spare nodes, and needed both."""
    trained = cluster.attempts.filter(outcome=Outcome.COMPLETED, node_count__gte=8, outputs__isnull=False)
    attempt = (
        trained.filter(verdict__slowdown_json__isnull=True, end__gt=F("start") + LONG_JOB).order_by("-end").first()
    )
    if not (attempt and attempt.start and attempt.diagnosis):
        return
    nodes = expand_hosts(attempt.node_list)
    steps = [one.step or 0 for one in attempt.diagnosis.answer.milestones if one.kind == ProgressKind.STEP]
    for place, before_end in enumerate((2 * LONG_JOB / 3, LONG_JOB / 3), 1):
        swap = ReportedSwap(
            rank=place * plan.GPUS_PER_NODE,
            node=nodes[place],
            spare=nodes[-place],
            cause="died" if place == 1 else "corrupted",
            step=max(1, max(steps, default=0) - before_end.seconds // SECONDS_PER_STEP),
            resumed_at=(attempt.when - before_end).timestamp(),
            swap_seconds=SECONDS_PER_STEP + 1.6,
            lost_seconds=SECONDS_PER_STEP + 1.6,
        )
        record_swaps(cluster.pk, attempt.job, [swap])


def _leave_notes(cluster: Cluster) -> None:
    notes = {
        plan.REPEAT_OFFENDER: "A reset clears it each time, and it comes back. **Ask the vendor for a new tray.**",
        plan.GIVEN_A_NEW_GPU: "The GPU that fell off the bus was replaced, and the node passed its checks.",
        plan.RELAPSING: "Reseating the tray did not hold. The second repair changed the cable cartridge.",
    }
    for node in cluster.nodes.filter(name__in=notes):
        add_note(REVIEWER, node, notes[node.name])


def _return_the_moved_gpu(cluster: Cluster) -> None:
    for node in cluster.nodes.filter(name=plan.GIVEN_THE_OLD_GPU):
        for gpu in filter(None, (find_gpu(placement.gpu) for placement in gpus_of(node) if placement.elsewhere)):
            note = "It passed a bench test after the first fault, and then fell off the bus in a second node."
            set_rma(REVIEWER, gpu, RmaUpdate.Status.REQUESTED, "RMA-20417", note)


def _write_to_owners(cluster: Cluster) -> None:
    """The mail that the newest job with each kind of fault would have caused. None of it is sent."""
    target = AlertTarget.objects.create(
        name=f"Simulated mail server {cluster.pk}",
        cluster=cluster,
        service="Simulated",
        on=False,
        mails_owners=True,
        address_pattern="{user}@example.org",
    )
    faults = recent_faults(cluster, cluster.created_at - MAIL_PERIOD, timezone.now()).order_by("-when")
    jobs = faults.values_list("sub_domain", "attempt__job", "user", "when")
    newest = [one for same in map_reduce(jobs, itemgetter(0)).values() for one in same[:MAIL_PER_SUB_DOMAIN]]
    for (job, user), when in {(whole_job(job), user): when for _, job, user, when in newest}.items():
        assessed = assess_all(attempts_of_job(cluster.attempts.all(), job, user, when))
        attempt = most_telling(assessed)
        notice = cluster.owner_notices.create(job=job, user=user)
        notice.attempts.create(attempt=attempt, version=attempt.verdict.version, seen={}, watch_until=when)
        message = withhold(notice, target, advise_owner(attempt, assessed), "The simulated cluster sends no mail.")
        notice.messages.filter(pk=message.pk).update(created_at=attempt.when + SETTLE_TIME)


def _add_a_tracker(cluster: Cluster) -> None:
    name, kind = f"Simulated tracker {cluster.pk}", Tracker.Kind.SIMULATED
    Tracker.objects.create(name=name, kind=kind, cluster=cluster, url="https://tickets.example", project="GPU")


def _show_events(cluster: Cluster) -> None:
    """The events that the newest failures would have made. A visitor who gives the webhook an address can send them."""
    name = f"Simulated restart service {cluster.pk}"
    webhook = Webhook.objects.create(name=name, cluster=cluster, events=EventType.values, on=False)
    faults = recent_faults(cluster, cluster.created_at - MAIL_PERIOD, timezone.now())
    for attempt in (verdict.attempt for verdict in faults.order_by("-when")[:SHOWN_EVENTS]):
        queue_event([webhook], cluster.pk, EventType.ATTEMPT_FAILED, describe_attempt(attempt), 1, attempt.when)
    for incident in Incident.objects.failures().filter(cluster=cluster).order_by("-start")[:SHOWN_EVENTS]:
        data = describe_incident(incident, IncidentState.OPEN)
        queue_event([webhook], cluster.pk, EventType.INCIDENT_OPENED, data, 1, incident.start)
    why = "The simulated webhook has no address."
    webhook.deliveries.update(status=WebhookDelivery.Status.WITHHELD, next_try_at=None, error=why)


def _review_incident(incident: Incident, settled: datetime) -> None:
    """Old failures have a link to a ticket, recent ones a ticket that is followed, and the newest none yet."""
    tracker = Tracker.objects.for_cluster(incident.cluster).filter(kind=Tracker.Kind.SIMULATED).first()
    if incident.is_failure and tracker and settled <= incident.start < settled + LEFT_OPEN / 2:
        request_ticket(REVIEWER, incident, tracker)
    elif incident.is_failure and incident.start < settled:
        incident = edit(REVIEWER, incident, {"ticket": f"https://tickets.example/browse/OPS-{1000 + incident.pk}"})
    if incident.start >= settled or incident.end is None:
        if incident.start < settled + LEFT_OPEN / 2:
            edit(REVIEWER, incident, {"status": Incident.Status.ACKNOWLEDGED})
        return
    if (
        incident.sub_domain in INFRASTRUCTURE
        and incident.attempt_count
        and not incident.verdicts.exclude(override=None)
    ):
        override_incident(REVIEWER, incident, None, "")
    long_repair = incident.end - incident.start > timedelta(days=1)
    fix = FIXES.get(incident.sub_domain) or (Fix.PART_REPLACED if long_repair or incident.component else Fix.RESET)
    follow_up = "Find out why no alert fired before the jobs failed." if incident.component else None
    resolve(REVIEWER, incident, fix, follow_up)
