"""Filing job output under its job, and moving it when a later record shows whose it is."""

import re
from collections.abc import Collection, Iterable, Sequence

from django.db.models import Q

from attribution.attempt import Attempt as AttemptRecord
from attribution.evidence import Scan
from attribution.filter.stop import LONGEST_WAIT
from ingest.bulk import insert_rows
from ingest.diagnosing.requests import mark_stale
from ingest.filing.records import aliases_of, file_alias, filed_records
from ingest.filing.scans import stored_outline
from ingest.models import Dossier, DossierAlias, Stream, StreamHint
from ingest.readers import ownership
from ingest.readers.ownership import job_hints, owner_of, provisional_job
from ingest.readers.reading import Kind
from ingest.storable import indexable

MOST_HINTS = 20
# A file name that more jobs than this have written to says nothing.
MOST_WRITERS = 200
_PER_PROCESS = re.compile(
    r"(?<![a-z])(?:rank|node|gpu|host|worker|task|proc|attempt)[-_.]?\d+|(?<![^/])\d+(?=/)|std(?:out|err)", re.I
)


def names_a_job(path: str, scan: Scan) -> bool:
    """A bare number in a path is only a hint, and yields to the job that the file came with."""
    base = path.rpartition("/")[2]
    by_name = ownership.SLURM_NAME.search(base) or ownership.SUBMITIT_NAME.match(base)
    return bool(scan.job_ids or by_name or any(ownership.LABELLED.search(part) for part in path.split("/")))


def sibling_key(path: str, scan: Scan) -> str:
    """Equal for the files that the processes of one job write: rank0.log and rank1.log, or 0/stdout and 1/stderr."""
    return _PER_PROCESS.sub("", provisional_job(path, scan))


def jobs_came_with(outputs: Sequence[tuple[str, Scan]], recorded: Collection[str], cluster_id: int) -> list[str]:
    """For each output of an upload, the job in that upload that it belongs to if it names none itself."""
    if all(names_a_job(*output) for output in outputs):
        return [""] * len(outputs)
    owners = [
        owner_of(path, scan, (r for r in _candidates(cluster_id, path, scan, among=recorded) if r.job in recorded))
        for path, scan in outputs
    ]
    jobs = set(recorded)
    jobs.update(
        indexable(provisional_job(path, scan))
        for (path, scan), owner in zip(outputs, owners, strict=True)
        if not owner and names_a_job(path, scan)
    )
    jobs = jobs or {hints[0] for path, scan in outputs if (hints := job_hints(path, scan))}
    only = jobs.pop() if len(jobs) == 1 else ""
    return ["" if names_a_job(*output) else owner or only for output, owner in zip(outputs, owners, strict=True)]


def file_output(stream: Stream, scan: Scan, sibling: Stream | None = None) -> set[int]:
    """Put the stream in its job's dossier, in the caller's transaction. Returns the dossiers concerned."""
    hints = {*_id_hints(stream.path, scan), stream.came_with or file_alias(stream.path)}
    had = set(stream.hints.values_list("hint", flat=True)) if stream.dossier_id else set()
    if had - hints:
        stream.hints.filter(hint__in=had - hints).delete()
    insert_rows(StreamHint, ["stream", "hint"], ((stream.pk, hint) for hint in hints - had))
    if job := _owner(stream, scan):
        dossier, _ = Dossier.objects.get_or_create(cluster_id=stream.cluster_id, job=indexable(job), unnamed=False)
    else:
        dossier = _unnamed_dossier(stream, scan, sibling)
    return _move(stream, dossier)


def file_under(stream: Stream, job: str) -> set[int]:
    """For output whose job is certain. Nothing that arrives later moves it."""
    return _move(stream, Dossier.objects.get_or_create(cluster_id=stream.cluster_id, job=job, unnamed=False)[0])


def refile_outputs(cluster_id: int, records: Iterable[AttemptRecord]) -> set[int]:
    """Let records that have just been filed adopt the output that came before them."""
    names = {name for record in records for name in (indexable(record.job), *aliases_of(record))}
    hinted = set(StreamHint.objects.filter(hint__among=names).values_list("stream", flat=True))
    concerned: set[int] = set()
    # One at a time, since a move can delete the dossier that the next stream was read with.
    for pk in sorted(hinted):
        if stream := Stream.objects.filter(cluster_id=cluster_id, pk=pk).first():
            concerned |= file_output(stream, stored_outline(stream))
    return concerned


def _id_hints(path: str, scan: Scan) -> list[str]:
    return [indexable(hint) for hint in job_hints(path, scan)[:MOST_HINTS]]


def _records_named(cluster_id: int, names: Collection[str]) -> list[AttemptRecord]:
    aliased = list(DossierAlias.objects.filter(alias__in=names).values_list("dossier_id", flat=True))
    named = Q(cluster_id=cluster_id, unnamed=False, job__in=names)
    dossiers = Dossier.objects.filter(named | Q(pk__in=aliased) if aliased else named)
    return [filed.record for d in dossiers if d.cluster_id == cluster_id for filed in filed_records(d)]


def _writers(cluster_id: int, path: str, among: Collection[str] = ()) -> list[AttemptRecord]:
    writers = Dossier.objects.filter(cluster_id=cluster_id, aliases__alias=file_alias(path))
    if 0 < len(among) <= MOST_WRITERS:
        writers = writers.filter(job__in=among)
    found = list(writers[: MOST_WRITERS + 1])
    return [] if len(found) > MOST_WRITERS else [filed.record for d in found for filed in filed_records(d)]


def _candidates(cluster_id: int, path: str, scan: Scan, among: Collection[str] = ()) -> list[AttemptRecord]:
    return [*_records_named(cluster_id, _id_hints(path, scan)), *_writers(cluster_id, path, among)]


def _owner(stream: Stream, scan: Scan) -> str | None:
    path, cluster_id = stream.path, stream.cluster_id
    if stream.came_with and not names_a_job(path, scan):
        # It may have come with an array task's output, which knows the task only by its raw id.
        jobs = {record.job for record in _records_named(cluster_id, [stream.came_with])}
        hinted = owner_of(path, scan, _records_named(cluster_id, _id_hints(path, scan)))
        return hinted or (stream.came_with if stream.came_with in jobs or not jobs else min(jobs))
    owner = owner_of(path, scan, _candidates(cluster_id, path, scan))
    return owner or (provisional_job(path, scan) if job_hints(path, scan) else None)


def _unnamed_dossier(stream: Stream, scan: Scan, sibling: Stream | None) -> Dossier:
    if stream.dossier and stream.dossier.unnamed:
        return stream.dossier
    shared = sibling and Dossier.objects.filter(streams=sibling, unnamed=True).first()
    shared = shared or (_dumped_together(stream, scan) if stream.kind == Kind.DUMP else None)
    # Another generation of the same file is another job's.
    if shared and not shared.streams.filter(path=stream.path).exists():
        return shared
    job = indexable(provisional_job(stream.path, scan))
    return Dossier.objects.create(cluster_id=stream.cluster_id, job=job, unnamed=True)


def _dumped_together(stream: Stream, scan: Scan) -> Dossier | None:
    """Dumps that name no job, and come one by one, belong together if they are of one time."""
    dossiers = Dossier.objects.filter(cluster_id=stream.cluster_id, unnamed=True, streams__kind=Kind.DUMP)
    for dossier in dossiers.filter(job=indexable(provisional_job(stream.path, scan))).distinct().order_by("-pk")[:5]:
        others = dossier.streams.filter(kind=Kind.DUMP).order_by("pk")[:5]
        times = [stamp.seconds for other in others if (stamp := stored_outline(other).last_stamp)]
        if not (times and scan.last_stamp) or abs(times[0] - scan.last_stamp.seconds) <= LONGEST_WAIT:
            return dossier
    return None


def _move(stream: Stream, dossier: Dossier) -> set[int]:
    old = stream.dossier
    if old == dossier:
        return {dossier.pk}
    stream.dossier = dossier
    stream.save(update_fields=["dossier"])
    concerned = {dossier.pk}
    if old:
        concerned.add(old.pk)
        dossier.uploads.add(*old.uploads.filter(files__stream=stream))
        if not old.records and not old.streams.exists():
            old.attempts.update(dossier=dossier)
            old.delete()
    mark_stale(Dossier.objects.filter(pk__in=concerned))
    return concerned
