"""The verdicts that a Slurm collector puts in jobs' comments."""

from collections.abc import Sequence
from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, F, OuterRef
from django.utils import timezone

from attribution.hostlist import fold_hosts
from attribution.masking import sanitize
from ingest.collectors.messages import CommentOrder, CommentResult, as_comment
from ingest.models import Attempt, Cluster
from reliability import audit
from reliability.alerts.triggers import WATCH_PERIOD
from reliability.audit import Actor
from reliability.causes import verdict_title
from reliability.models import JobComment
from reliability.owners.advice import whose_problem
from reliability.owners.notices import MAX_AGE, recent_faults
from reliability.owners.troubles import assess
from reliability.verdicts import nodes_at_fault

MAX_ORDERS = 50  # each costs slurmdbd one update
SETTLE_TIME = timedelta(seconds=15)  # by then, the collector has sent the end of the job's output


def exchange_comments(cluster: Cluster, results: Sequence[CommentResult], actor: Actor) -> list[CommentOrder]:
    """Record what the collector has done, and return what is left to do, the newest first."""
    attempts = cluster.attempts.in_bulk([result.order.attempt for result in results])
    for result in results:
        if attempt := attempts.get(result.order.attempt):
            _record(attempt, result, actor)
    return _orders(cluster)


def comment_on(attempt: Attempt) -> str:
    """Every user of the cluster may read a comment, so it quotes nothing from a log."""
    found = assess(attempt)
    if not (found.trouble and attempt.diagnosis):
        return as_comment("firstfault: no fault was found")
    whose = whose_problem(found, is_unsure=attempt.confidence != "high" and not found.overridden)
    nodes = nodes_at_fault(attempt.verdict, attempt.diagnosis.body)
    place = f" on {fold_hosts(nodes)}" if nodes else ""
    return as_comment(sanitize(f"firstfault: {whose} ({verdict_title(found.sub_domain, found.cause)}{place})"))


@transaction.atomic
def _record(attempt: Attempt, result: CommentResult, actor: Actor) -> None:
    order = result.order
    text = as_comment(order.text)
    is_repeat = JobComment.objects.filter(attempt=attempt, text=text).exists()
    JobComment.objects.update_or_create(
        attempt=attempt, defaults={"version": order.version, "text": text, "updated_at": timezone.now()}
    )
    if result.field and not is_repeat:
        audit.record(actor, "owners.commented", f"Wrote “{text}” in Slurm's {result.field}.", attempt=attempt)


def _orders(cluster: Cluster) -> list[CommentOrder]:
    now = timezone.now()
    new = recent_faults(cluster, now - MAX_AGE, now).filter(
        ~Exists(JobComment.objects.filter(pk=OuterRef("pk"))),
        # sacctmgr changes only the last attempt of a job.
        ~Exists(Attempt.objects.filter(parent_job=OuterRef("attempt__parent_job"), when__gt=OuterRef("when"))),
        when__lte=now - SETTLE_TIME,
        attempt__start__isnull=False,
    )
    watched = JobComment.objects.filter(updated_at__gt=now - WATCH_PERIOD, attempt__cluster=cluster)
    changed = watched.exclude(version=F("attempt__verdict__version"))
    previous = dict(changed.values_list("pk", "text")[:MAX_ORDERS])
    ids = [*previous, *new.order_by("-when").values_list("pk", flat=True)[: MAX_ORDERS - len(previous)]]
    orders = []
    for attempt in Attempt.objects.filter(pk__in=ids).select_related("verdict", "diagnosis").order_by("-when"):
        text, version, before = comment_on(attempt), attempt.verdict.version, previous.get(attempt.pk, "")
        if attempt.start and text != before and (before or assess(attempt).trouble):
            orders.append(CommentOrder(attempt.pk, version, attempt.job, attempt.start, text, before))
        else:
            JobComment.objects.update_or_create(attempt=attempt, defaults={"version": version, "text": before})
    return orders
