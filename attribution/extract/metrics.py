"""Metrics as evidence. Only a change is an event: a counter that has stood at 3 for a month says nothing today."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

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


def scan_metrics(series: Iterable[TimeSeries], rules: RuleSet) -> Scan:
    everything = [one for one in series if one.samples]
    scraped: dict[tuple[str | None, str], set[float]] = defaultdict(set)
    for one in everything if any(rule.absent_is_zero for rule in rules.metrics) else ():
        if len(times := scraped[_exporter(one)]) < len(one.samples):
            times.update(time for time, _ in one.samples)
    matches = [
        _match(rule, one, before, after)
        for rule in rules.metrics
        for one in merge_series(each for each in everything if each.name in rule.names)
        for before, after in list(find_changes(rule, _from_zero(rule, one, scraped)))[-MAX_CHANGES_PER_SERIES:]
    ]
    return Scan(
        source=EvidenceSource.METRICS,
        matches=matches,
        hosts=sorted({one.node for one in everything if one.node}),
        first_stamp=Timestamp(min(one.samples[0][0] for one in everything), TimeBasis.UTC) if everything else None,
        last_stamp=Timestamp(max(one.samples[-1][0] for one in everything), TimeBasis.UTC) if everything else None,
    )


def _exporter(series: TimeSeries) -> tuple[str | None, str]:
    """An exporter's metrics share the first word of their names."""
    return series.node, series.name.partition("_")[0]


def _from_zero(
    rule: MetricRule, series: TimeSeries, scraped: Mapping[tuple[str | None, str], set[float]]
) -> list[Sample]:
    """A series that appears while its exporter's others already run had been zero until then."""
    first = series.samples[0][0]
    earlier = [time for time in scraped.get(_exporter(series), ()) if time < first - SCRAPE_JITTER]
    return [(max(earlier), 0.0), *series.samples] if rule.absent_is_zero and earlier else series.samples


def merge_series(series: Iterable[TimeSeries]) -> Iterator[TimeSeries]:
    """Series that differ only in labels which follow the value, or the job, are one."""
    groups: dict[tuple[str, str, tuple[tuple[str, str], ...]], list[Sample]] = defaultdict(list)
    for one in series:
        labels = tuple(sorted(item for item in one.labels.items() if not _follows_the_job(item[0])))
        groups[one.name, one.node or "", labels] += one.samples
    for (name, node, labels), samples in sorted(groups.items()):
        # Prometheus repeats a series' last value for minutes after it ends. The newer series wins.
        first_seen: dict[float, float] = {}
        for time, value in sorted(samples):
            first_seen.setdefault(value, time)
        by_time = dict(sorted(samples, key=lambda sample: (sample[0], first_seen[sample[1]])))
        yield TimeSeries(name, node or None, dict(labels), list(by_time.items()))


def _follows_the_job(label: str) -> bool:
    """Prometheus renames a pod's labels to `exported_*` when they clash with those of the exporter's own pod."""
    return label.removeprefix("exported_") in _VALUE_LABELS or label.startswith(("pod_", "container_", "label_"))


def is_valid_sample(value: float) -> bool:
    return abs(value) < _BLANK_FLOAT and not _BLANK_INT32 <= value <= _BLANK_INT32 + 15


def device_of(series: TimeSeries) -> str:
    return next((series.labels[name] for name in _DEVICE_LABELS if name in series.labels), "")


def find_changes(rule: MetricRule, samples: Sequence[Sample]) -> Iterator[tuple[Sample, Sample]]:
    real = [sample for sample in samples if is_valid_sample(sample[1])]
    return ((before, after) for before, after in pairwise(real) if _is_change(rule, before[1], after[1]))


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
        node=series.node,
        details={"device": device} if device else {},
    )
