"""Scans metrics for rule matches. Only a change counts: a counter that has been 3 for a month is no event."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise, takewhile

from attribution.enums import EvidenceSource
from attribution.evidence import RuleMatch, Scan, TimeSeries
from attribution.rule_schema import MetricRule
from attribution.ruleset import RuleSet
from attribution.times import TimeBasis, Timestamp

Sample = tuple[float, float]

# DCGM reports "no data" as values from here up, or just above its 32-bit blank.
_BLANK_FLOAT, _BLANK_INT32 = 140737488355328.0, 0x7FFFFFF0
# The Xid gauge carries its value in these labels too, so each new value starts a new series.
_VALUE_LABELS = frozenset({"err_code", "err_msg", "hpc_job", "pod", "namespace", "container", "job_id", "slurm_job"})
_DEVICE_LABELS = ("pci_bus_id", "gpu", "device", "controller")
MAX_CHANGES_PER_SERIES = 500
SCRAPE_JITTER = 1.0  # seconds by which the samples of one scrape can differ


def scan_metrics(all_series: Iterable[TimeSeries], rules: RuleSet) -> Scan:
    sampled = [series for series in all_series if series.samples]
    scraped: dict[tuple[str | None, str], set[float]] = defaultdict(set)
    for series in sampled if any(rule.absent_is_zero for rule in rules.metrics) else ():
        if len(times := scraped[_exporter(series)]) < len(series.samples):
            times.update(time for time, _ in series.samples)
    matches = []
    for rule in rules.metrics:
        for series in merge_series(part for part in sampled if part.name in rule.names):
            changes = list(find_changes(rule, _with_implied_zero(rule, series, scraped)))
            matches += [_match(rule, series, before, after) for before, after in changes[-MAX_CHANGES_PER_SERIES:]]
    return Scan(
        source=EvidenceSource.METRICS,
        matches=matches,
        hosts=sorted({series.node for series in sampled if series.node}),
        first_stamp=Timestamp(min(series.samples[0][0] for series in sampled), TimeBasis.UTC) if sampled else None,
        last_stamp=Timestamp(max(series.samples[-1][0] for series in sampled), TimeBasis.UTC) if sampled else None,
    )


def merge_series(parts: Iterable[TimeSeries]) -> Iterator[TimeSeries]:
    """Merge the series that differ only in labels which change with the value or with the job."""
    groups: dict[tuple[str, str, tuple[tuple[str, str], ...]], list[Sample]] = defaultdict(list)
    for series in parts:
        labels = tuple(sorted(item for item in series.labels.items() if not _is_transient_label(item[0])))
        groups[series.name, series.node or "", labels] += series.samples
    for (name, node, labels), samples in sorted(groups.items()):
        # Prometheus repeats a series' last value for minutes after it ends. The newer series wins.
        first_seen: dict[float, float] = {}
        for time, value in sorted(samples):
            first_seen.setdefault(value, time)
        by_time = dict(sorted(samples, key=lambda sample: (sample[0], first_seen[sample[1]])))
        yield TimeSeries(name, node or None, dict(labels), list(by_time.items()))


def is_valid_sample(value: float) -> bool:
    return abs(value) < _BLANK_FLOAT and not _BLANK_INT32 <= value <= _BLANK_INT32 + 15


def device_of(series: TimeSeries) -> str:
    return next((series.labels[name] for name in _DEVICE_LABELS if name in series.labels), "")


def find_changes(rule: MetricRule, samples: Sequence[Sample]) -> Iterator[tuple[Sample, Sample]]:
    real = [sample for sample in samples if is_valid_sample(sample[1])]
    return ((before, after) for before, after in pairwise(real) if _is_change(rule, before[1], after[1]))


def _exporter(series: TimeSeries) -> tuple[str | None, str]:
    """An exporter's metrics share the first word of their names."""
    return series.node, series.name.partition("_")[0]


def _with_implied_zero(
    rule: MetricRule, series: TimeSeries, scraped: Mapping[tuple[str | None, str], set[float]]
) -> list[Sample]:
    """A series that appears while its exporter's others already run had been zero until then."""
    first = series.samples[0][0]
    earlier = [time for time in scraped.get(_exporter(series), ()) if time < first - SCRAPE_JITTER]
    return [(max(earlier), 0.0), *series.samples] if rule.absent_is_zero and earlier else series.samples


def _is_transient_label(label: str) -> bool:
    """Prometheus renames a pod's labels to `exported_*` when they clash with those of the exporter's own pod."""
    return label.removeprefix("exported_") in _VALUE_LABELS or label.startswith(("pod_", "container_", "label_"))


def _is_change(rule: MetricRule, old: float, new: float) -> bool:
    match rule.change:
        case "rises":
            # A counter that fell was reset, and whatever it holds now was counted since.
            return (new - old if new >= old else new) > rule.value
        case "jumps":
            return new - old > rule.value
        case "changes":
            return new != old and new > 0
        case "becomes":
            return new == rule.value != old
        case "sets_bits":
            return bool(int(new) & rule.value) and not int(old) & rule.value


def _match(rule: MetricRule, series: TimeSeries, before: Sample, after: Sample) -> RuleMatch:
    device = device_of(series)
    shown = ",".join(f'{name}="{series.labels[name]}"' for name in (*_DEVICE_LABELS, "port") if name in series.labels)
    return RuleMatch(
        rule=rule.id,
        symptom=rule.emits.replace("{code}", str(int(after[1]))),
        line=None,
        text=f"{series.name}{{{shown}}} went from {before[1]:.12g} to {after[1]:.12g}",
        stamp=Timestamp(after[0], TimeBasis.UTC),
        since=Timestamp(before[0], TimeBasis.UTC),
        last_stamp=_last_with_bits(rule, series, after) if rule.change == "sets_bits" else None,
        node=series.node,
        details={"device": device} if device else {},
    )


def _last_with_bits(rule: MetricRule, series: TimeSeries, first: Sample) -> Timestamp:
    following = islice(series.samples, bisect_left(series.samples, first), None)
    still_set = takewhile(lambda sample: is_valid_sample(sample[1]) and int(sample[1]) & rule.value, following)
    return Timestamp(max(still_set, default=first)[0], TimeBasis.UTC)
