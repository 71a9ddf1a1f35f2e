"""Importing the metrics that a feed sends. A node has a stream for each day, and a series a row for each hour."""

import uuid
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby

import msgspec
from django.utils import timezone
from msgspec import structs

from attribution.evidence import Scan, TimeSeries
from attribution.extract.metrics import is_valid_sample, scan_metrics
from attribution.ruleset import RuleSet
from attribution.times import TimeBasis, Timestamp
from ingest.bulk import insert_rows, update_rows
from ingest.clusters import ensure_nodes
from ingest.database_text import storable_json
from ingest.imports.node_evidence import save_node_events
from ingest.imports.node_facts import save_node_facts
from ingest.imports.scans import pack_scan, save_scan, stored_scan
from ingest.imports.stored_series import HOUR, followed_series, joined_series, key_of, scan_stored_series
from ingest.locks import lock_keys, lock_rows
from ingest.models import MetricSeries, Stream
from ingest.models.streams import FOLLOWED
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.readers.metrics.series import SeriesKey
from ingest.readers.nodes.records import distinct_gpus, gpu_in_labels
from ingest.readers.results import FileKind, ParsedFile
from ingest.store.segments import extend, store_more

DAY = 24 * HOUR
# A series with no sample in this long before a new one is looked up further back.
RECENT_SECONDS = 600
NOTE = b"# A feed sent these metrics. Their samples are charted on the pages of the jobs that failed on this node.\n"


def import_samples(cluster_id: int, series: Sequence[TimeSeries], rules: RuleSet) -> None:
    """Importing the same samples again changes nothing."""
    days: dict[tuple[str, float], list[TimeSeries]] = defaultdict(list)
    for one in series:
        for day, samples in groupby(one.samples, lambda sample: sample[0] // DAY * DAY):
            days[one.node or "", day].append(TimeSeries(one.name, one.node, storable_json(one.labels), list(samples)))
    nodes = ensure_nodes(cluster_id, (node for node, _ in days))
    for (node, day), its in sorted(days.items()):
        _import_day(_stream(cluster_id, node, day, rules), nodes[node], its, rules)


def _import_day(stream: Stream, node_id: int, series: Sequence[TimeSeries], rules: RuleSet) -> None:
    first, last = min(one.samples[0][0] for one in series), max(one.samples[-1][0] for one in series)
    since = min(first - RECENT_SECONDS, first // HOUR * HOUR)
    held = list(followed_series(stream).filter(last__gte=since, first__lt=(last // HOUR + 1) * HOUR))
    recent = {key_of(one): one for one in joined_series(held, stream.host)}
    # Each exporter keeps its own time, so samples are late only if their own metric has newer ones.
    is_late = followed_series(stream).filter(last__gt=last, name__in={one.name for one in series}).exists()
    scan = None if is_late else _scan_if_uneventful(stream, series, recent, rules)
    rows = _merged_rows(stream, series, held)
    with atomic():
        lock_rows(Stream.objects.filter(pk=stream.pk))
        kept, new = [row for row in rows if row.pk], [row for row in rows if not row.pk]
        update_rows(MetricSeries, ["first", "last", "packed"], ((r.pk, r.first, r.last, r.packed) for r in kept))
        insert_rows(
            MetricSeries,
            ["stream", "node", "name", "labels", "first", "last", "packed"],
            ((stream.pk, node_id, r.name, r.labels, r.first, r.last, r.packed) for r in new),
        )
        # A new digest tells a scan under new rules, if one is under way, that it is out of date.
        Stream.objects.filter(pk=stream.pk).update(digest=uuid.uuid4().hex, updated_at=timezone.now())
        if scan:
            save_scan(stream, pack_scan(scan, rules))
    if not scan:
        _scan_day(stream, rules)
    if is_late and (following := _following_day(stream)):
        _scan_day(following, rules)
    if new or not scan:
        labelled = ({label.lower(): value for label, value in one.labels.items()} for one in series)
        gpus = distinct_gpus(gpu_in_labels(labels, stream.host) for labels in labelled)
        parsed = ParsedFile(kind=FileKind.METRICS, format=FOLLOWED, series=tuple(series), gpus=gpus)
        save_node_facts(stream, parsed, timezone.now())


def _stream(cluster_id: int, node: str, day: float, rules: RuleSet) -> Stream:
    path = f"hosts/{node}/metrics-{datetime.fromtimestamp(day, UTC):%Y-%m-%d}.txt"
    same_path = Stream.objects.filter(cluster_id=cluster_id, path=path).order_by("generation")
    if stream := same_path.filter(format=FOLLOWED, kind=FileKind.METRICS, pruned_at=None).last():
        return stream
    stream = Stream(cluster_id=cluster_id, path=path, kind=FileKind.METRICS, format=FOLLOWED, host=node)
    with atomic():
        lock_keys(cluster_id, "path", [path])
        stream.generation = (same_path.values_list("generation", flat=True).last() or 0) + 1
        extend(stream, store_more(stream, NOTE, last=False))
        save_scan(stream, pack_scan(scan_metrics([], rules), rules))
    return stream


def _following_day(stream: Stream) -> Stream | None:
    later = Stream.objects.filter(
        cluster=stream.cluster_id, path__range=(stream.path, f"hosts/{stream.host}/metrics-9")
    )
    days = later.filter(host=stream.host, kind=FileKind.METRICS, format=FOLLOWED, pruned_at=None)
    return days.exclude(path=stream.path).order_by("path").first()


def _merged_rows(stream: Stream, series: Sequence[TimeSeries], held: Sequence[MetricSeries]) -> list[MetricSeries]:
    by_hour = {(key_of(row), row.first // HOUR): row for row in held if row.stream_id == stream.pk}
    rows = []
    for one in series:
        for hour, new in groupby(one.samples, lambda sample: sample[0] // HOUR):
            row = by_hour.get((key_of(one), hour)) or MetricSeries(name=one.name, labels=one.labels)
            samples = sorted(dict([*(row.samples if row.pk else ()), *new]).items())
            row.first, row.last, row.packed = samples[0][0], samples[-1][0], msgspec.msgpack.encode(samples)
            rows.append(row)
    return rows


def _scan_if_uneventful(
    stream: Stream, series: Sequence[TimeSeries], recent: dict[SeriesKey, TimeSeries], rules: RuleSet
) -> Scan | None:
    """The day's scan with its new end, if these samples only carry on from the last ones, and no rule sees a change."""
    scan, joined = stored_scan(stream, rules), []
    if not (scan and scan.last_stamp):
        return None
    watched = {name for rule in rules.metrics for name in rule.names}
    bits = {name: rule.value for rule in rules.metrics if rule.change == "sets_bits" for name in rule.names}
    for one in (one for one in series if one.name in watched):
        earlier = recent[key].samples if (key := key_of(one)) in recent else []
        place = bisect_left(earlier, (one.samples[0][0],))
        if not place or earlier[-1][0] > one.samples[0][0]:
            return None
        samples = [earlier[place - 1], *one.samples]
        if not is_valid_sample(samples[0][1]) and any(is_valid_sample(value) for _, value in samples):
            return None  # the last real value lies further back
        if one.name in bits and any(is_valid_sample(v) and int(v) & bits[one.name] for _, v in samples):
            return None  # a slowdown goes on
        if len({value for _, value in samples}) > 1:
            joined.append(structs.replace(one, samples=samples))
    if scan_metrics(joined, rules).matches:
        return None
    last = max(scan.last_stamp.seconds, *(one.samples[-1][0] for one in series))
    return structs.replace(scan, last_stamp=Timestamp(last, TimeBasis.UTC))


def _scan_day(stream: Stream, rules: RuleSet) -> None:
    scan = scan_stored_series(stream, rules)
    packed = pack_scan(scan, rules)
    with atomic():
        lock_rows(Stream.objects.filter(pk=stream.pk))
        save_scan(stream, packed)
        known = [event.match for event in stream.events.order_by("position")]
        if known != list(scan.matches) or not stream.log_coverage.exists():
            save_node_events(stream, scan)
            enqueue("ingest.tasks.diagnose_jobs_using_logs", stream.cluster_id, [stream.pk])
