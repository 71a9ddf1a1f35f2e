"""Finding the stored jobs that a change of the rules affects, and diagnosing them again in the background.

The work goes newest first, in short steps through the large queue, so that an upload waits for one step at most.
"""

import logging
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from django.db.models import QuerySet
from more_itertools import chunked, flatten

from attribution.enums import EvidenceSource
from attribution.evidence import RuleMatch
from attribution.ruleset import RuleSet, load_rules
from ingest.diagnoses.inputs import ScanCache
from ingest.diagnoses.stale_jobs import mark_stale
from ingest.imports.node_evidence import jobs_using_log, near_node_logs
from ingest.imports.scans import NODE_KINDS, scan_again
from ingest.models import Attempt, Cluster, Queue, RuleRollout, SiteRules, StoredScan, Stream, Upload
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.readers.results import FileKind, UnreadableError
from ingest.rules import rules_for_tasks, rules_of

logger = logging.getLogger(__name__)

TASK = "ingest.tasks.apply_rule_changes"
SECONDS_PER_STEP = 2
STREAMS_PER_STEP, JOBS_PER_STEP = 200, 500
JOBS_LOOKED_AT_PER_STEP = 5000
# The kinds of file in which a [[rule]] looks for its pattern.
LOG_SOURCES = {FileKind.JOB_OUTPUT.value: EvidenceSource.JOB, FileKind.SYSLOG.value: EvidenceSource.SYSLOG}


class RuleChange:
    """The difference between two rule sets. The rules named in `also` count as changed."""

    def __init__(self, before: RuleSet, after: RuleSet, also: Collection[str] = ()) -> None:
        self.before, self.after = before, after
        symptoms = [
            name for name in before.symptoms | after.symptoms if before.symptoms.get(name) != after.symptoms.get(name)
        ]
        ids = {name for name in before.by_id | after.by_id if before.by_id.get(name) != after.by_id.get(name)}
        ids.update(rule.id for rules in (before, after) for name in symptoms for rule in rules.rules_for(name))
        self._rule_ids = ids.union(also)
        parts = {part for part in ("metrics", "variants", "lexicon") if getattr(before, part) != getattr(after, part)}
        # A general change needs no matching line. Any other affects only the jobs with a line that its rules match.
        self.is_general = (
            not load_rules().origins.keys().isdisjoint([*ids, *symptoms])
            or bool(parts)
            or not all(_finds_symptoms_in_text(rules, ids, symptoms) for rules in (before, after))
        )
        self.affects_node_evidence = bool(symptoms or parts) or FileKind.SYSLOG in self.kinds_read()
        # Only these can be read from a job's record.
        self.findings = [symptom.id for symptom in before.findings.values() if symptom.id in symptoms]

    def kinds_read(self) -> list[str]:
        """The kinds of log in which a changed rule looks."""
        return [kind for kind in LOG_SOURCES if self._reads(self.before, kind) or self._reads(self.after, kind)]

    def matches(self, stream: Stream, rules: RuleSet) -> list[RuleMatch]:
        """What the changed rules find in a log, as they are in `before` or in `after`. It reads the whole log."""
        if self._reads(rules, stream.kind):
            with _unless_unreadable(stream):
                return [match for match in scan_again(stream, rules).matches if match.rule in self._rule_ids]
        return []

    def _reads(self, rules: RuleSet, kind: str) -> bool:
        changed = (rule for rule in rules.rules if rule.id in self._rule_ids)
        return kind in LOG_SOURCES and any(rule.reads(LOG_SOURCES[kind]) for rule in changed)


def jobs_using(stream: Stream, matches: Sequence[RuleMatch]) -> set[int]:
    """The jobs for which these lines of a log may be evidence."""
    if not matches:
        return set()
    if stream.kind == FileKind.JOB_OUTPUT:
        return {stream.job_id} if stream.job_id else set()
    return jobs_using_log(stream, {match.node or stream.host for match in matches})


def start_rollouts(before: SiteRules) -> None:
    """Call it in the transaction that changes the rules."""
    for cluster_id in Cluster.objects.values_list("pk", flat=True):
        rollout = RuleRollout.objects.create(cluster_id=cluster_id, before=before if before.pk else None)
        enqueue(TASK, cluster_id, [rollout.pk], queue=Queue.LARGE)


def continue_rollout(rollout_id: int) -> None:
    """One step. It works towards the current rules, even if they have changed again, since that has its own rollout."""
    if not (rollout := RuleRollout.objects.select_related("cluster", "before").filter(pk=rollout_id).first()):
        return
    change = RuleChange(rules_of(rollout.before or SiteRules()), rules_for_tasks())
    if streams := list(_streams_left(rollout, change)[:STREAMS_PER_STEP]):
        jobs, deadline = set(), time.monotonic() + SECONDS_PER_STEP
        for stream in streams:
            jobs |= _update_scan(stream, change)
            rollout.last_stream = stream.pk
            if time.monotonic() > deadline:
                break
    elif change.is_general and (ids := _next_job_ids(rollout)):
        jobs = _affected_jobs(rollout.cluster, ids, change)
        rollout.last_job = min(jobs) if len(jobs) == JOBS_PER_STEP else ids[0]
    else:
        with atomic():
            rollout.delete()
        return
    for batch in chunked(sorted(jobs, reverse=True), JOBS_PER_STEP):
        with atomic():
            mark_stale(batch)
            enqueue("ingest.tasks.diagnose_jobs", rollout.cluster_id, batch, queue=Queue.LARGE)
    with atomic():
        rollout.save(update_fields=["last_stream", "last_job"])
        enqueue(TASK, rollout.cluster_id, [rollout.pk], queue=Queue.LARGE)


def _finds_symptoms_in_text(rules: RuleSet, rule_ids: Iterable[str], symptom_ids: Collection[str]) -> bool:
    """False if one of these emits a fact such as a step, or is also found by a metric, a reader or the lexicon."""
    changed = [rules.by_id.get(name) for name in rule_ids if name in rules.origins]
    return (
        all(rule and rule.emits.replace("{code}", "other") in rules.symptoms for rule in changed)
        and not any(component.emits in symptom_ids for component in rules.lexicon.components)
        and not any(symptom.id in symptom_ids for symptom in rules.findings.values())
    )


def _streams_left(rollout: RuleRollout, change: RuleChange) -> QuerySet[Stream]:
    kinds = [*NODE_KINDS, *([] if change.is_general else change.kinds_read())]
    return rollout.cluster.streams.filter(pk__lt=rollout.last_stream, kind__in=kinds, pruned_at=None).order_by("-pk")


def _next_job_ids(rollout: RuleRollout) -> tuple[int, int] | None:
    """The lowest and the highest id of the jobs that this step looks at."""
    left = rollout.cluster.jobs.filter(pk__lt=rollout.last_job).order_by("-pk")
    ids = list(left.values_list("pk", flat=True)[:JOBS_LOOKED_AT_PER_STEP])
    return (ids[-1], ids[0]) if ids else None


def _affected_jobs(cluster: Cluster, ids: tuple[int, int], change: RuleChange) -> set[int]:
    """The newest with evidence that a general change can affect. Most jobs are a record alone, which few rules read."""
    attempts = Attempt.objects.filter(parent_job__pk__range=ids)
    found: list[Iterable[int]] = [Stream.objects.filter(job__pk__range=ids).values_list("job", flat=True)]
    if change.affects_node_evidence:
        found.append(Upload.jobs.through.objects.filter(job__pk__range=ids).values_list("job", flat=True))
        found.append(attempts.filter(near_node_logs(cluster.pk)).values_list("parent_job", flat=True))
    for name in change.findings:
        found.append(attempts.filter(diagnosis__body__evidence__icontains=name).values_list("parent_job", flat=True))
    affected = cluster.jobs.filter(pk__among=set(flatten(found))).order_by("-pk")
    return set(affected.values_list("pk", flat=True)[:JOBS_PER_STEP])


def _update_scan(stream: Stream, change: RuleChange) -> set[int]:
    """Returns the jobs to diagnose again. A node's log is scanned here, so that no new job has to wait for that."""
    matches = (
        [] if change.is_general else [*change.matches(stream, change.after), *change.matches(stream, change.before)]
    )
    scan = StoredScan.objects.filter(stream=stream, stream__digest=stream.digest)
    if not (matches or change.is_general):
        with atomic():
            scan.filter(ruleset=change.before.hash).update(ruleset=change.after.hash)  # a new scan would be the same
    elif stream.kind in NODE_KINDS and scan.exclude(ruleset=change.after.hash).exists():
        with _unless_unreadable(stream):
            ScanCache(change.after).rescan(stream)
    return jobs_using(stream, matches)


@contextmanager
def _unless_unreadable(stream: Stream) -> Iterator[None]:
    """One lost file must not keep a rule from all the older jobs."""
    try:
        yield
    except (FileNotFoundError, UnreadableError) as error:
        logger.warning("The changed rules were not tried on log %s, which cannot be read: %s", stream.pk, error)
