"""Diagnosing dossiers: derive their attempts, ask the engine about each, and keep what is new."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ingest.bulk import new_ids
from ingest.diagnosing.attempts import add_attempts, save_attempts
from ingest.diagnosing.cases import Case, cases_of
from ingest.diagnosing.findings import add_diagnoses, listed_columns, save_findings
from ingest.diagnosing.gathering import Finding, Gatherer
from ingest.diagnosing.library import Library
from ingest.models import Attempt, Cluster, Diagnosis, Dossier, Stream
from ingest.revisions import revision_of
from ingest.signals import News, announce
from ingest.sources.inquiries import inquire
from ingest.work.leases import Commit, LeaseLostError


class Diagnosed(NamedTuple):
    new_diagnoses: int
    overtaken: list[int]  # these dossiers changed meanwhile, and are still stale


def derive_cases(cluster: Cluster, dossiers: Sequence[Dossier], library: Library) -> dict[int, list[Case]]:
    streams = defaultdict(list)
    for stream in Stream.objects.filter(dossier__among=[dossier.pk for dossier in dossiers]):
        streams[stream.dossier_id].append(stream)
    zone = cluster.zone
    return {dossier.pk: cases_of(dossier, streams[dossier.pk], library, zone) for dossier in dossiers}


def diagnose_dossiers(cluster: Cluster, dossiers: Sequence[Dossier], library: Library, commit: Commit) -> Diagnosed:
    cases = derive_cases(cluster, dossiers, library)
    known = _with_attempts(cases.keys())
    fresh = [case for pk in cases if pk not in known for case in cases[pk]]
    entered = _enter_diagnosed(cluster, fresh, library, commit)
    done = {case.dossier.pk for case in entered}
    rest = [dossier for dossier in dossiers if dossier.pk not in done]
    renewed, overtaken = _renew(cluster, rest, cases, library, commit) if rest else (0, [])
    return Diagnosed(len(entered) + renewed, overtaken)


def _enter_diagnosed(cluster: Cluster, cases: Sequence[Case], library: Library, commit: Commit) -> list[Case]:
    """The quick way for jobs that have no attempts yet: each row is written once. Returns the cases that it took."""
    if not cases:
        return []
    gatherer = Gatherer(cluster, library, cases)
    try:
        findings = [gatherer.diagnose(case) for case in cases]
    except LeaseLostError:
        raise
    except Exception:
        return []  # the other way saves the attempts before it meets this, so that they can be seen
    with commit():
        if revision_of(cluster.pk) != gatherer.revision:
            return []  # node evidence has arrived, and could not find these attempts
        current = _unchanged(case.dossier for case in cases)
        current -= _with_attempts(current)
        found = [(case, finding) for case, finding in zip(cases, findings, strict=True) if case.dossier.pk in current]
        diagnosis_ids = new_ids(Diagnosis, len(found))
        listed = [listed_columns(pk, finding) for pk, (_, finding) in zip(diagnosis_ids, found, strict=True)]
        attempt_ids = add_attempts(cluster.pk, [case for case, _ in found], listed)
        by_attempt = {pk: finding for pk, (_, finding) in zip(attempt_ids, found, strict=True)}
        add_diagnoses(diagnosis_ids, by_attempt)
        _conclude(cluster, current, by_attempt, attempt_ids)
    return [case for case, _ in found]


def _renew(
    cluster: Cluster, dossiers: Sequence[Dossier], cases: Mapping[int, list[Case]], library: Library, commit: Commit
) -> Diagnosed:
    # Attempts are saved before node evidence is gathered, so that any that arrives later finds them.
    with commit():
        pairs = save_attempts(cluster.pk, {pk: cases[pk] for pk in sorted(_unchanged(dossiers))})
    pairs = [pair for pair in pairs if not pair.row.pruned_at]
    gatherer = Gatherer(cluster, library, [pair.case for pair in pairs])
    findings = [(row, gatherer.diagnose(case)) for case, row in pairs]
    with commit():
        current = _unchanged(dossiers)
        by_attempt = {row.pk: finding for row, finding in findings if row.dossier_id in current}
        renewed = save_findings(by_attempt)
        _conclude(cluster, current, by_attempt, renewed)
    return Diagnosed(len(renewed), [dossier.pk for dossier in dossiers if dossier.pk not in current])


def _conclude(cluster: Cluster, dossier_ids: set[int], findings: Mapping[int, Finding], renewed: list[int]) -> None:
    Dossier.objects.filter(pk__among=dossier_ids).update(stale=False)
    inquire(cluster.sources.all(), {pk: finding.answer for pk, finding in findings.items()})
    announce(News(cluster.pk, attempt_ids=renewed))


def _with_attempts(dossier_ids: Collection[int]) -> set[int]:
    return set(Attempt.objects.filter(dossier__among=dossier_ids).values_list("dossier", flat=True))


def _unchanged(dossiers: Iterable[Dossier]) -> set[int]:
    versions = {dossier.pk: dossier.version for dossier in dossiers}
    now = Dossier.objects.filter(pk__among=versions.keys()).values_list("pk", "version")
    return {pk for pk, version in now if versions[pk] == version}
