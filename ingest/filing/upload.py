"""Reading uploads: each file is stored, read and filed, and then the jobs concerned are queued."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from more_itertools import chunked

from ingest.diagnosing.requests import BACKFILL
from ingest.filing.arrivals import CRASHED, arrivals_of
from ingest.filing.node_evidence import date_again
from ingest.filing.sorting import Filing, file_arrivals, file_outputs
from ingest.filing.streams import Arrival
from ingest.filing.zone_signs import warn_of_another_zone
from ingest.locks import lock_jobs
from ingest.models import Cluster, Queue, Upload, UploadPart
from ingest.outbox.claims import atomic, task_is_repeat
from ingest.outbox.entries import MOST_IDS, enqueue, enqueue_for_uploads, split_off
from ingest.outbox.task import PermanentError
from ingest.rules import rules_for_work
from ingest.store.discarding import discard_upload_parts

CRASHES_NAMED = 3
# Uploads within these limits are read first, and then filed together.
SMALL_FILES, SMALL_BYTES = 10, 2**19


def read_uploads(cluster_id: int, upload_ids: Collection[int]) -> None:
    rules, parts = rules_for_work(), defaultdict(list)
    for part in UploadPart.objects.filter(upload__among=upload_ids).order_by("path", "pk"):
        parts[part.upload_id].append(part)
    small = []
    # An upload that has no parts left was filed by an earlier try.
    for upload in Upload.objects.filter(pk__among=parts.keys()).select_related("cluster").order_by("pk"):
        filing = Filing(upload, rules, only_path=parts[upload.pk][0].path if len(parts[upload.pk]) == 1 else "")
        if task_is_repeat() and upload.files.exclude(stream=None).exists():
            # What the interrupted try changed looks unchanged to this one.
            filing.served.update(upload.cluster.jobs.filter(stale=True).values_list("pk", flat=True))
        arrivals = arrivals_of(filing, parts[upload.pk])
        first, is_all = _read_ahead(arrivals) if upload.size <= SMALL_BYTES else ([], False)
        if is_all and not filing.crashes:
            small.append((filing, first))
        elif len(upload_ids) > 1:
            split_off([upload.pk])
        else:
            _file_one_by_one(filing, chain(first, arrivals))
            _finish(cluster_id, [filing], parts)
    if small:
        file_arrivals(cluster_id, [(filing, arrival) for filing, arrivals in small for arrival in arrivals])
        _finish(cluster_id, [filing for filing, _ in small], parts)


def _read_ahead(arrivals: Iterator[Arrival]) -> tuple[list[Arrival], bool]:
    """The first few files, and whether they are all. A small archive may hold a lot."""
    read = []
    for arrival in arrivals:
        read.append(arrival)
        if len(read) > SMALL_FILES or sum(one.content.size for one in read) > SMALL_BYTES:
            return read, False
    return read, True


def _file_one_by_one(filing: Filing, arrivals: Iterable[Arrival]) -> None:
    filing.in_pieces = True
    with atomic():
        Upload.objects.filter(pk=filing.upload.pk).update(status=Upload.Status.RUNNING)
    for arrival in arrivals:
        file_arrivals(filing.upload.cluster_id, [(filing, arrival)])


def _finish(cluster_id: int, filings: Sequence[Filing], parts: Mapping[int, list[UploadPart]]) -> None:
    file_outputs(cluster_id, filings)
    for filing in filings:
        if filing.node_logs:
            _link_node_logs(filing)
    whole = [filing.upload.pk for filing in filings if not filing.crashes]
    with atomic():
        _queue_diagnoses(cluster_id, filings)
        # The cluster's zone may have changed while the files were being read.
        zones = set(Cluster.objects.filter(pk=cluster_id).values_list("timezone", flat=True))
        if zones != {filing.upload.cluster.timezone for filing in filings}:
            enqueue("ingest.tasks.reread_history", cluster_id)
        UploadPart.objects.filter(upload__among=whole).delete()
    discard_upload_parts(cluster_id, [part.stored_as for pk in whole for part in parts[pk]])
    if crashes := [path for filing in filings for path in filing.crashes]:
        raise PermanentError(f"{CRASHED}: {', '.join(crashes[:CRASHES_NAMED])}. The other files were read.")


def _link_node_logs(filing: Filing) -> None:
    """Node evidence that has no time or no host serves only the jobs that it came with."""
    for batch in chunked(sorted(filing.own), MOST_IDS):
        with atomic():
            filing.upload.jobs.add(*lock_jobs(batch))
    with atomic():
        filing.company.save(filing.upload)
    for stream in filing.yearless if filing.company.last else ():
        date_again(stream.cluster_id, stream.pk)


def _queue_diagnoses(cluster_id: int, filings: Sequence[Filing]) -> None:
    few_jobs: dict[int, Collection[int]] = {}
    for filing in filings:
        upload = filing.upload
        if not upload.feed_id:
            warn_of_another_zone(upload, sorted(filing.own))
        # That task finds the upload's own jobs too.
        enqueue("ingest.tasks.apply_node_logs", cluster_id, set(filing.node_logs), uploads=[upload.pk])
        jobs = filing.served if filing.node_logs else filing.own | filing.served
        if len(jobs) > BACKFILL:
            enqueue("ingest.tasks.diagnose_jobs", cluster_id, jobs, queue=Queue.LARGE, uploads=[upload.pk])
        else:
            few_jobs[upload.pk] = jobs
    enqueue_for_uploads("ingest.tasks.diagnose_jobs", cluster_id, few_jobs)
