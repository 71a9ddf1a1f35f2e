"""Bringing job records into the cluster's zone, and reading them again. Their attempts keep their ids."""

from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo

from more_itertools import chunked
from msgspec import structs

from attribution.attempt import AttemptRecord
from ingest.bulk import update_rows
from ingest.diagnosing.attempts import rows_by_job
from ingest.filing.outputs import refile_outputs
from ingest.filing.records import FiledRecord, file_records, filed_records, pack_records
from ingest.locks import lock_jobs
from ingest.models import Attempt, Cluster, Job, Stream
from ingest.outbox.claims import atomic
from ingest.readers.tables.cells import TrackedTimezone
from ingest.rereading.files import in_zone, read_again
from ingest.storable import indexable

RECORDS_AT_A_TIME = 1000


def move_records(cluster: Cluster, job_ids: Sequence[int], read_in: Mapping[int, str]) -> None:
    """Call it in a transaction. `read_in` has the zone of each stream that was read in another.

    A job's records and the copies in its attempts move together, so that each attempt is still found by its times.
    """
    lock_jobs(job_ids)
    rows, jobs, attempts = rows_by_job(job_ids), [], []
    for job in Job.objects.filter(pk__among=job_ids):
        filed, zones = filed_records(job), dict[datetime, str]()
        for at, one in enumerate(filed):
            old = read_in.get(one.stream_id) if one.timezone is None else one.timezone
            if old and old != cluster.timezone:
                zones |= dict.fromkeys(_times(one.record).values(), old)
                moved = _moved(one.record, old, cluster.zone)
                filed[at] = structs.replace(one, record=moved, timezone=cluster.timezone)
        if zones:
            jobs.append((job.pk, pack_records(filed), job.version + 1, True))
        for row in rows[job.pk]:
            if old := next((zones[time] for time in _times(row.record).values() if time in zones), None):
                attempts.append((row.pk, _moved(row.record, old, cluster.zone)))
    update_rows(Job, ["records", "version", "stale"], jobs)
    update_rows(Attempt, ["record_json"], attempts)


def _times(record: AttemptRecord) -> dict[str, datetime]:
    return {name: value for name, value in structs.asdict(record).items() if isinstance(value, datetime)}


def _moved(record: AttemptRecord, read_in: str, zone: tzinfo) -> AttemptRecord:
    moved = structs.replace(record, **{name: in_zone(time, read_in, zone) for name, time in _times(record).items()})
    # Only where the clocks change can it now end before it starts.
    return structs.replace(moved, end=moved.start) if moved.start and moved.end and moved.end < moved.start else moved


def read_records_again(cluster: Cluster, stream: Stream) -> None:
    zone = TrackedTimezone(cluster.zone)
    reading = read_again(stream, zone)
    timezone = cluster.timezone if zone.was_needed or (stream.timezone and not reading) else ""
    arrivals = list(stream.upload_files.order_by("upload").values_list("upload", "lines"))

    def filed(record: AttemptRecord) -> FiledRecord:
        uploads = tuple(upload for upload, lines in arrivals if (record.line or 0) <= (lines or stream.lines))
        return FiledRecord(record, stream.pk, timezone, min(uploads, default=0), uploads[:1] + uploads[1:][-9:])

    seen: set[str] = set()
    for batch in chunked(reading.attempts if reading else (), RECORDS_AT_A_TIME):
        jobs = {indexable(record.job) for record in batch}
        with atomic():
            file_records(cluster.pk, map(filed, batch), read_again=jobs - seen)
            refile_outputs(cluster.pk, batch)
        seen |= jobs
    with atomic():
        Stream.objects.filter(pk=stream.pk).update(timezone=timezone)
