"""Choosing the few stored metrics that say most about a fault, within a fixed amount of reading."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from math import inf

from django.db.models import Exists, OuterRef, QuerySet
from msgspec import Struct

from attribution.diagnosis import DiagnosisResult
from attribution.evidence import TimeSeries
from attribution.ruleset import RuleError
from attribution.timeline.metrics import MetricComparison, MetricWindow, compare_metric
from ingest.clusters import node_name
from ingest.models import Attempt, MetricSeries, Node
from ingest.rules import current_rules

SECONDS_BEFORE, SECONDS_AFTER = 1800, 900
LATE_SCRAPE = 120
MAX_SUSPECTS, MAX_OTHER_NODES = 3, 12
MAX_METRICS_READ, MAX_METRICS_SHOWN = 8, 4
MAX_SERIES_PER_METRIC = 160
# The metrics in which a working GPU differs from a waiting or failing one.
KEY_METRICS = (
    "DCGM_FI_DEV_POWER_USAGE",
    "DCGM_FI_DEV_BOARD_POWER_WATTS",
    "DCGM_FI_DEV_GPU_UTIL",
    "DCGM_FI_DEV_GPU_UTIL_RATIO",
    "DCGM_FI_DEV_GPU_TEMP",
    "DCGM_FI_DEV_GPU_TEMP_CELSIUS",
    "DCGM_FI_DEV_SM_CLOCK",
    "DCGM_FI_DEV_FB_USED",
    "node_memory_MemAvailable_bytes",
)


class FaultMetrics(Struct, frozen=True):
    time: datetime | None  # the fault's, or else the attempt's end
    suspects: list[str]
    compared: int  # how many metrics had samples then
    metrics: list[MetricComparison]  # first the cited metrics, then the metrics in which a suspect stands out most


def metrics_around(
    attempt: Attempt, answer: DiagnosisResult, blamed: Sequence[str], *, past_the_end: bool
) -> FaultMetrics:
    """`past_the_end` allows the scrape after the job's end, when its nodes may be another team's."""
    time = answer.fault_time or attempt.end
    suspects = [node_name(name) for name in blamed[:MAX_SUSPECTS]]
    if time is None:
        return FaultMetrics(None, suspects, 0, [])
    window = _window(attempt, time.timestamp(), LATE_SCRAPE if past_the_end else 0)
    stored = MetricSeries.objects.filter(last__gte=window.start, first__lte=window.end)
    nodes = _nodes(attempt, stored, suspects, {node_name(name) for name in blamed})
    stored = stored.filter(node__in=nodes)
    cited = [item.text.partition("{")[0] for item in answer.evidence if item.line is None]
    watched, counters = _names_in_rules()
    present = set(stored.values_list("name", flat=True).distinct())
    wanted = [name for name in dict.fromkeys([*cited, *KEY_METRICS, *watched, *sorted(present)]) if name in present]
    found = [
        compare_metric(series, suspects, window, name in counters or name.lower().endswith("_total"))
        for name, series in _read(stored, wanted[:MAX_METRICS_READ], nodes, window)
        if window.start < window.end
    ]
    ranked = sorted(
        (one for one in found if one and (one.name in cited or not _is_flat(one))),
        key=lambda one: (one.name not in cited, -one.suspects[0].departure if one.suspects else 0),
    )
    return FaultMetrics(time, suspects, sum(map(bool, found)), ranked[:MAX_METRICS_SHOWN])


def _window(attempt: Attempt, time: float, grace: float) -> MetricWindow:
    start, end = time - SECONDS_BEFORE, time + SECONDS_AFTER
    return MetricWindow(
        max(start, attempt.start.timestamp()) if attempt.start else start,
        min(end, attempt.end.timestamp() + grace) if attempt.end else end,
    )


def _nodes(
    attempt: Attempt, stored: QuerySet[MetricSeries], suspects: Collection[str], blamed: Collection[str]
) -> dict[int, str]:
    """The suspects first, then an even sample of the others, each under all the names that have metrics."""
    known = Node.objects.filter(cluster=attempt.cluster_id)
    own = dict(attempt.nodes.values_list("stem", "name")) or dict(attempt.other_hosts.values_list("stem", "name"))
    own |= dict(known.filter(name__in=suspects).values_list("stem", "name"))
    heard = known.filter(Exists(stored.filter(node=OuterRef("pk"))), stem__in=own).order_by("name")
    named = [(pk, own[stem]) for pk, stem in heard.values_list("pk", "stem")]
    others = [node for node in named if node[1] not in blamed]
    sample = [others[place * len(others) // MAX_OTHER_NODES] for place in range(MAX_OTHER_NODES)] if others else []
    return dict([*(node for node in named if node[1] in suspects), *sample])


def _names_in_rules() -> tuple[list[str], set[str]]:
    with suppress(RuleError):
        rules = current_rules().metrics
        counters = {name for rule in rules if rule.change == "rises" for name in rule.names}
        return [name for rule in rules for name in rule.names], counters
    return [], set()


def _read(
    stored: QuerySet[MetricSeries], names: Sequence[str], nodes: dict[int, str], window: MetricWindow
) -> Iterator[tuple[str, list[TimeSeries]]]:
    place = {pk: place for place, pk in enumerate(nodes)}
    keys: defaultdict[str, list[int]] = defaultdict(list)
    for pk, name, _ in sorted(
        stored.filter(name__in=names).values_list("pk", "name", "node"), key=lambda row: place[row[2]]
    ):
        keys[name].append(pk)
    series: dict[str, list[TimeSeries]] = {name: [] for name in names}
    chosen = [pk for pks in keys.values() for pk in pks[:MAX_SERIES_PER_METRIC]]
    for row in MetricSeries.objects.filter(pk__in=chosen).iterator(200):
        samples = row.samples[bisect_left(row.samples, (window.start,)) : bisect_right(row.samples, (window.end, inf))]
        series[row.name].append(TimeSeries(row.name, nodes[row.node_id or 0], row.labels, samples))
    return iter(series.items())


def _is_flat(comparison: MetricComparison) -> bool:
    rows = [comparison.low, comparison.high, *(curve.values for curve in comparison.suspects)]
    return len({value for row in rows for value in row} - {None}) == 1
