"""Filing where and when each GPU was seen."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo

from attribution.times import Clock
from ingest.models import GpuLocation
from ingest.readers.nodes.records import GpuRecord, identifies_gpu
from ingest.readers.results import ParsedFile
from ingest.storable import indexable

BATCH = 1000
HALF_A_YEAR = timedelta(days=180)  # a log with no year is of the year before it arrived
YEAR_2200 = 7_258_118_400

Times = Mapping[tuple[str | None, str], list[float]]  # by node, and UUID or serial number


def times_seen(reading: ParsedFile, zone: tzinfo, sent_at: datetime) -> Times:
    clock = Clock(zone, (sent_at - HALF_A_YEAR).timestamp())
    times: dict[tuple[str | None, str], list[float]] = defaultdict(list)
    for found in reading.scan.matches if reading.scan else ():
        if identifies_gpu(found):
            known = [time for stamp in (found.stamp, found.last_stamp) if (time := clock.resolve(stamp))]
            for name in ("uuid", "serial"):
                times[found.node or reading.host, found.details.get(name, "")] += known
    for series in reading.series:
        for label, value in series.labels.items():
            if label.lower() == "uuid":
                times[series.node, value] += [series.samples[0][0], series.samples[-1][0]]
    return times


def file_gpus(records: Mapping[int, Sequence[GpuRecord]], times: Times, sent_at: datetime) -> None:
    """By node id. Evidence with no time counts as seen when it was sent."""
    rows = {(row.node_id, row.uuid, row.serial, row.pci): row for row in GpuLocation.objects.filter(node__in=records)}
    for node, gpus in records.items():
        for gpu in gpus:
            seconds = [time for time in times.get((gpu.node, gpu.uuid or gpu.serial), ()) if 0 < time < YEAR_2200]
            seen = [datetime.fromtimestamp(time, UTC) for time in seconds] or [sent_at]
            uuid, serial = indexable(gpu.uuid), indexable(gpu.serial)
            new = GpuLocation(
                node_id=node, uuid=uuid, serial=serial, pci=gpu.pci, first_seen=seen[0], last_seen=seen[0]
            )
            row = rows.setdefault((node, uuid, serial, gpu.pci), new)
            row.first_seen, row.last_seen = min(row.first_seen, *seen), max(row.last_seen, *seen)
            row.index = row.index if gpu.index is None else gpu.index
    changing = ["first_seen", "last_seen", "index"]
    held, added = [row for row in rows.values() if row.pk], [row for row in rows.values() if not row.pk]
    GpuLocation.objects.bulk_create(held, BATCH, update_conflicts=True, update_fields=changing, unique_fields=["id"])
    GpuLocation.objects.bulk_create(added, BATCH)
