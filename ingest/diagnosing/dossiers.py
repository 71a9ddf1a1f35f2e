"""Diagnosing dossiers: derive their attempts, ask the engine about each, and keep what is new."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from django.db import transaction

from ingest.bulk import new_ids
from ingest.clusters import ensure_nodes, known_nodes
from ingest.diagnosing.attempts import add_attempts, hosts_of, save_attempts
from ingest.diagnosing.cases import Case, cases_of
from ingest.diagnosing.findings import add_citations, add_diagnoses, listed_columns, save_findings
from ingest.diagnosing.gathering import Finding, Gatherer
from ingest.diagnosing.library import Library
from ingest.filing.years import DATE_LOG
from ingest.models import Attempt, Cluster, Diagnosis, Dossier, Stream
from ingest.revisions import revision_of
from ingest.signals import News, announce
from ingest.sources.inquiries import inquire
from ingest.work.leases import Commit, LeaseLostError
from ingest.work.queueing import enqueue


class Diagnosed(NamedTuple):
    new_diagnoses: int
    overtaken: list[int]  # these dossiers changed meanwhile, and are still stale


def derive_cases(cluster: Cluster, dossiers: Sequence[Dossier], library: Library) -> dict[int, list[Case]]:
    streams = defaultdict(list)
    for stream in Stream.objects.filter(dossier__among=[dossier.pk for dossier in dossiers]):
        streams[stream.dossier_id].append(stream)
    zone = cluster.zone
    return {dossier.pk: cases_of(dossier, streams[dossier.pk], library, zone) for dossier in dossiers}


def diagnose_dossiers(
    cluster: Cluster, dossiers: Sequence[Dossier], library: Library, commit: Commit, *, pruned_too: bool = False
) -> Diagnosed:
    cluster.refresh_from_db(fields=["timezone"])  # a change after this makes the dossiers stale again
    cases = derive_cases(cluster, dossiers, library)
    known = set(Attempt.objects.filter(dossier__among=cases.keys()).values_list("dossier", flat=True))
    fresh = [case for pk in cases if pk not in known for case in cases[pk]]
    entered = fresh if fresh and _enter_diagnosed(cluster, fresh, library, commit) else []
    done = {case.dossier.pk for case in entered}
    rest = [dossier for dossier in dossiers if dossier.pk not in done]
    renewed, overtaken = _renew(cluster, rest, cases, library, commit, pruned_too) if rest else (0, [])
    return Diagnosed(len(entered) + renewed, overtaken)


def _enter_diagnosed(cluster: Cluster, cases: Sequence[Case], library: Library, commit: Commit) -> bool:
    """The quick way for jobs that have no attempts yet: each row is written once. False if it has kept nothing."""
    gatherer = Gatherer(cluster, library, cases)
    try:
        findings = [gatherer.diagnose(case) for case in cases]
    except LeaseLostError:
        raise
    except Exception:
        return False  # the other way saves the attempts before it meets this, so that they can be seen
    hosts = hosts_of(cases)
    if len(nodes := known_nodes(cluster.pk, hosts)) < len(hosts):
        with commit():
            nodes = ensure_nodes(cluster.pk, hosts)
    dossiers = {case.dossier.pk: case.dossier for case in cases}
    # Nobody sees these rows until the end, so workers write them side by side, and take the lock only to check.
    with transaction.atomic():
        diagnosis_ids = new_ids(Diagnosis, len(cases))
        listed = list(map(listed_columns, diagnosis_ids, findings))
        by_attempt = dict(zip(add_attempts(cluster.pk, cases, listed, nodes), findings, strict=True))
        add_diagnoses(diagnosis_ids, by_attempt)
        with commit():
            holds = (
                revision_of(cluster.pk) == gatherer.revision  # or node evidence has come, and missed these attempts
                and _unchanged(dossiers.values()) == dossiers.keys()
                and Attempt.objects.filter(dossier__among=dossiers.keys()).count() == len(cases)
            )
            if holds:
                add_citations(diagnosis_ids, findings)
                _conclude(cluster, set(dossiers), by_attempt, list(by_attempt))
                _review_years(cluster, gatherer)
        transaction.set_rollback(not holds)
    return holds


def _renew(
    cluster: Cluster,
    dossiers: Sequence[Dossier],
    cases: Mapping[int, list[Case]],
    library: Library,
    commit: Commit,
    pruned_too: bool,
) -> Diagnosed:
    # Attempts are saved before node evidence is gathered, so that any that arrives later finds them.
    with commit():
        pairs = save_attempts(cluster.pk, {pk: cases[pk] for pk in sorted(_unchanged(dossiers))})
    pairs = [pair for pair in pairs if pruned_too or not pair.row.pruned_at]
    gatherer = Gatherer(cluster, library, [pair.case for pair in pairs])
    findings = [(row, gatherer.diagnose(case)) for case, row in pairs]
    with commit():
        current = _unchanged(dossiers)
        by_attempt = {row.pk: finding for row, finding in findings if row.dossier_id in current}
        renewed = save_findings(by_attempt)
        _conclude(cluster, current, by_attempt, renewed)
        _review_years(cluster, gatherer)
    return Diagnosed(len(renewed), [dossier.pk for dossier in dossiers if dossier.pk not in current])


def _conclude(cluster: Cluster, dossier_ids: set[int], findings: Mapping[int, Finding], renewed: list[int]) -> None:
    Dossier.objects.filter(pk__among=dossier_ids).update(stale=False)
    inquire(cluster.sources.all(), {pk: finding.answer for pk, finding in findings.items()})
    announce(News(cluster.pk, attempt_ids=renewed))


def _review_years(cluster: Cluster, gatherer: Gatherer) -> None:
    for stream_id in sorted(gatherer.of_other_years):
        enqueue(cluster.pk, DATE_LOG, str(stream_id))


def _unchanged(dossiers: Iterable[Dossier]) -> set[int]:
    versions = {dossier.pk: dossier.version for dossier in dossiers}
    now = Dossier.objects.filter(pk__among=versions.keys()).values_list("pk", "version")
    return {pk for pk, version in now if versions[pk] == version}
