"""Chains attempts into runs, and works out each run's timeline, row and ledger entries."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from math import inf
from operator import attrgetter
from typing import NamedTuple

import msgspec
from more_itertools import flatten, map_reduce
from msgspec import structs

from ingest.bulk import insert_rows
from ingest.locks import lock_keys
from reliability.metrics.intervals import HOUR, Interval
from reliability.metrics.ledger import AttemptUsage
from reliability.metrics.run_links import MAX_PAUSE, RunCandidate, RunEnd, RunLink, link_attempts
from reliability.metrics.slowdowns import hours_moved, slowdown_entries
from reliability.metrics.timeline import (
    MAX_ESTIMATED_SECONDS,
    Bucket,
    BucketSpan,
    RunTimeline,
    TimelineAttempt,
    goodput,
    timeline_of,
)
from reliability.models import Run, TrainingAttempt
from reliability.runs.attempts import RUN_ID_PREFIX, AttemptBatch, AttemptProgress, RunMember

MAX_CLEANUP_SECONDS = 15 * 60

_TRAINING_COLUMNS = (
    *("attempt_id", "cluster", "family", "start", "end", "run_id"),
    *("packed_attempt", "packed_link", "packed_progress"),
)
_RUN_COLUMNS = [field.attname for field in Run._meta.concrete_fields]
_encode = msgspec.msgpack.Encoder().encode
_decode_link = msgspec.msgpack.Decoder(RunLink).decode
_decode_candidate = msgspec.msgpack.Decoder(RunCandidate).decode
_decode_progress = msgspec.msgpack.Decoder(AttemptProgress).decode


class LinkedMember(NamedTuple):
    member: RunMember
    link: RunLink


class RunChanges(NamedTuple):
    runs: dict[int, list[LinkedMember]]  # all members of each run that may have changed; none if it is gone
    changed: set[int]  # the attempts whose TrainingAttempt rows are to be written
    outdated: set[int]  # the attempts whose rows are to be deleted first
    known_runs: set[int]  # the `runs` that had attempts before


def relink(cluster_id: int, batch: AttemptBatch) -> RunChanges:
    """Work out which runs the batch changes. Each family is linked again only from its earliest change onwards."""
    known = TrainingAttempt.objects.filter(pk__among=batch.ids)
    families = {*known.values_list("family", flat=True), *(member.family for member in batch.members.values())}
    lock_keys(cluster_id, "run family", families)
    since: dict[str, float] = defaultdict(lambda: inf)
    arrivals: dict[str, list[RunCandidate]] = defaultdict(list)
    stored = known.values_list("pk", "family", "start", "run_id")
    outdated, known_runs = set(), set()
    for pk, family, start, run in stored:
        since[family] = min(since[family], start)
        outdated.add(pk)
        known_runs.add(run)
    for family, candidate, _ in batch.members.values():
        since[family] = min(since[family], candidate.start)
        arrivals[family].append(candidate)
    links: dict[int, RunLink] = {}
    runs = set(known_runs)
    for family, stored_ends in _stored_families(since, batch.ids).items():
        earlier = [last for last in stored_ends if last.attempt.start < since[family]]
        later = {last.attempt.attempt: last for last in stored_ends if last.attempt.start >= since[family]}
        continued = {last.link.previous for last in earlier}
        run_ends = [last for last in earlier if last.attempt.attempt not in continued]
        candidates = [*arrivals[family], *(last.attempt for last in later.values())]
        known_runs.update(last.link.run for last in stored_ends)
        for attempt, link in link_attempts(candidates, run_ends, named=family.startswith(RUN_ID_PREFIX)).items():
            if attempt not in later or later[attempt].link != link:
                links[attempt] = link
                runs |= {link.run, later[attempt].link.run if attempt in later else link.run}
        outdated.update(attempt for attempt in later if attempt in links)
    known_runs &= runs
    return RunChanges(_whole_runs(runs, known_runs, links, batch), set(links), outdated, known_runs)


def save_runs(cluster_id: int, changes: RunChanges, runs: Iterable[Run]) -> None:
    """Call it in a transaction."""
    if changes.outdated:
        TrainingAttempt.objects.filter(pk__among=changes.outdated).delete()
    if changes.known_runs:
        Run.objects.filter(pk__among=changes.known_runs).delete()
    trainings = (
        (one.attempt, cluster_id, family, one.start, one.end, link.run, _encode(one), _encode(link), _encode(progress))
        for (family, one, progress), link in flatten(changes.runs.values())
        if one.attempt in changes.changed
    )
    insert_rows(TrainingAttempt, _TRAINING_COLUMNS, trainings)
    insert_rows(Run, _RUN_COLUMNS, map(attrgetter(*_RUN_COLUMNS), runs))


def decode_member(row: TrainingAttempt) -> LinkedMember:
    return LinkedMember(
        RunMember(row.family, _decode_candidate(row.packed_attempt), _decode_progress(row.packed_progress)),
        _decode_link(row.packed_link),
    )


def timeline_for(members: Sequence[RunMember]) -> RunTimeline:
    # Slurm resets a requeued job's submit time once it has cleaned up. That is no wait for the owner.
    requeued = {
        later.attempt
        for (_, earlier, _), (_, later, _) in pairwise(members)
        if later.job == earlier.job and (later.submit or 0) - earlier.end <= MAX_CLEANUP_SECONDS
    }
    attempts = [
        TimelineAttempt(
            id=candidate.attempt,
            submit=None if candidate.attempt in requeued else candidate.submit,
            start=candidate.start,
            end=candidate.end,
            gpus=candidate.gpus,
            interrupted=candidate.interrupted,
            has_output=progress.has_output,
            segments=progress.segments,
        )
        for _, candidate, progress in members
    ]
    return timeline_of(attempts)


def entries_of(members: Sequence[RunMember], timeline: RunTimeline) -> dict[int, AttemptUsage]:
    spans, resumptions = defaultdict(list), defaultdict(list)
    for span in timeline.spans:
        spans[span.attempt].append(span)
    for attempt, (start, end) in timeline.resumptions:
        resumptions[attempt].append((start, end))
    entries = {}
    for _, candidate, progress in members:
        attempt, entry = candidate.attempt, progress.entry
        ran = Interval(entry.start, entry.end)
        # A run's first start-up is no loss, so an attempt that failed in it has only the estimate to show.
        charged = any(s.bucket is Bucket.RECOVERY and ran.holds(s.start) for s in spans[attempt])
        since = None
        if progress.segments and not (charged := attempt in timeline.measured):
            since = max(progress.segments[-1].begin, min(progress.segments[-1].end, entry.end) - MAX_ESTIMATED_SECONDS)
        entries[attempt] = structs.replace(
            entry,
            estimated=entry.estimated and not charged,
            estimated_since=since,
            measured=attempt in timeline.measured,
            spans=tuple(spans[attempt]),
            resumptions=tuple(resumptions[attempt]),
        )
    return entries


def hours_by_bucket(
    spans: Sequence[BucketSpan], slowdowns: Collection[AttemptUsage] = (), *, times_gpus: bool
) -> dict[Bucket, float]:
    hours = dict.fromkeys(Bucket, 0.0)
    for span in spans:
        hours[span.bucket] += (span.end - span.start) * (span.gpus if times_gpus else 1) / HOUR
    for bucket, moved in hours_moved(slowdowns, times_gpus=times_gpus):
        hours[bucket] += moved
    return hours


def goodput_of(spans: Sequence[BucketSpan], slowdowns: Collection[AttemptUsage] = ()) -> float | None:
    """Weighted by GPUs, or by wall time alone where the record gives no GPUs."""
    return goodput(hours_by_bucket(spans, slowdowns, times_gpus=any(span.gpus for span in spans)))


def run_row(
    cluster_id: int, members: Sequence[RunMember], timeline: RunTimeline, entries: dict[int, AttemptUsage]
) -> Run | None:
    if len(members) == 1 and not timeline.measured:
        return None
    last, slowdowns = members[-1].progress.entry, slowdown_entries(entries).values()
    return Run(
        id=members[0].candidate.attempt,
        cluster_id=cluster_id,
        name=members[-1].progress.name,
        user=last.user,
        account=last.account,
        partition=last.partition,
        size=last.size,
        shared=len({(entry.user, entry.account) for entry in entries.values()}) > 1,
        start=datetime.fromtimestamp(members[0].candidate.start, UTC),
        end=datetime.fromtimestamp(max(entry.end for entry in entries.values()), UTC),
        running=last.running,
        attempt_count=len(members),
        gpus=last.gpus,
        goodput=goodput_of(timeline.spans, slowdowns),
        gpu_hours_lost=sum(entry.loss for entry in (*entries.values(), *slowdowns)),
    )


def _stored_families(since: Mapping[str, float], left_out: set[int]) -> dict[str, list[RunEnd]]:
    """The stored attempts of each family. Families that changed at about the same time share one query."""
    families: dict[str, list[RunEnd]] = {family: [] for family in since}
    earliest = {family: start - MAX_PAUSE - HOUR for family, start in since.items()}
    for together in map_reduce(since, lambda family: since[family] // MAX_PAUSE).values():
        rows = TrainingAttempt.objects.filter(
            family__among=together, end__gte=min(earliest[family] for family in together)
        )
        for pk, family, end, candidate, link in rows.values_list(
            "pk", "family", "end", "packed_attempt", "packed_link"
        ):
            if end >= earliest[family] and pk not in left_out:
                families[family].append(RunEnd(_decode_candidate(candidate), _decode_link(link)))
    return families


def _whole_runs(
    run_ids: set[int], known: set[int], links: dict[int, RunLink], batch: AttemptBatch
) -> dict[int, list[LinkedMember]]:
    runs: dict[int, list[LinkedMember]] = {run: [] for run in run_ids}
    found = [LinkedMember(member, links[attempt]) for attempt, member in batch.members.items()]
    for row in TrainingAttempt.objects.filter(run_id__among=known) if known else ():
        if row.pk not in batch.ids:
            member, link = decode_member(row)
            found.append(LinkedMember(member, links.get(row.pk, link)))
    for one in sorted(found, key=lambda one: (one.member.candidate.start, one.member.candidate.job)):
        runs[one.link.run].append(one)
    return runs
