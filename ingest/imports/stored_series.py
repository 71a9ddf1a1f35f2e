"""Scanning a day of a node's metrics that a feed has sent. Their samples are kept in rows, and in no file."""

from collections import defaultdict
from collections.abc import Iterable

from django.db.models import QuerySet
from msgspec import structs

from attribution.evidence import Scan, TimeSeries
from attribution.extract.metrics import scan_metrics
from attribution.ruleset import RuleSet
from attribution.times import TimeBasis, Timestamp
from ingest.models import MetricSeries, Stream
from ingest.models.streams import FOLLOWED
from ingest.readers.metrics.series import SeriesKey

HOUR = 3600


def followed_series(stream: Stream) -> QuerySet[MetricSeries]:
    """The rows that feeds have sent for this stream's node, on any day."""
    return MetricSeries.objects.filter(node__cluster=stream.cluster_id, node__name=stream.host, stream__format=FOLLOWED)


def key_of(series: MetricSeries | TimeSeries) -> SeriesKey:
    return series.name, tuple(sorted(series.labels.items()))


def joined_series(rows: Iterable[MetricSeries], node: str) -> list[TimeSeries]:
    """Each row holds an hour of one series."""
    samples: dict[SeriesKey, list[tuple[float, float]]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.first):
        samples[key_of(row)] += row.samples
    return [TimeSeries(name, node, dict(labels), its) for (name, labels), its in samples.items()]


def scan_stored_series(stream: Stream, rules: RuleSet) -> Scan:
    """The day's first samples are compared with the last before them, however long the node was silent."""
    if not (rows := list(stream.series.all())):
        return scan_metrics([], rules)
    first, last = min(row.first for row in rows), max(row.last for row in rows)
    before = followed_series(stream).filter(last__lt=first)
    if heard := before.order_by("-last").values_list("last", flat=True).first():
        rows += before.filter(last__gt=heard - HOUR)
    scan = scan_metrics(joined_series(rows, stream.host), rules)
    return structs.replace(
        scan,
        matches=[match for match in scan.matches if match.stamp and match.stamp.seconds >= first],
        hosts=[stream.host],
        first_stamp=Timestamp(first, TimeBasis.UTC),
        last_stamp=Timestamp(last, TimeBasis.UTC),
    )
