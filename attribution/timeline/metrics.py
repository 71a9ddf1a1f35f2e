"""Metrics around a fault: the suspect nodes' devices against those of the job's other nodes."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from attribution.evidence import TimeSeries
from attribution.extract.metrics import device_of, is_valid_sample, merge_series

POINTS = 90
MAX_CURVES = 8
# A value holds for this many of its series' usual gaps. After that the line breaks, as it should for a dead node.
GAPS_HELD = 2.5

MetricValues = list[float | None]


class MetricWindow(NamedTuple):
    start: float
    end: float

    @property
    def times(self) -> list[float]:
        return [self.start + (self.end - self.start) * point / POINTS for point in range(POINTS + 1)]


class Curve(Struct, frozen=True):
    node: str
    device: str
    values: MetricValues
    departure: float  # how far it lies outside the others' range, as a share of the whole range: 0 to 1


class MetricComparison(Struct, frozen=True, kw_only=True):
    """Each list of values has one for each of `times`, null where nothing was measured."""

    name: str
    is_rise: bool  # a counter: the values are its rise since the first sample here
    times: list[datetime]
    suspects: list[Curve]  # the furthest from the others first
    other_nodes: int
    low: MetricValues
    median: MetricValues
    high: MetricValues


def compare_metric(
    series: Sequence[TimeSeries], suspects: Collection[str], window: MetricWindow, is_counter: bool
) -> MetricComparison | None:
    """`series` are those of one metric. None if there is no sample in the window."""
    times = window.times
    sampled = [(device, _values(device, times, is_counter)) for device in merge_series(series)]
    sampled = [(device, values) for device, values in sampled if any(value is not None for value in values)]
    if not sampled:
        return None
    others = [(device, values) for device, values in sampled if device.node not in suspects]
    columns = [_known(values[point] for _, values in others) for point in range(len(times))]
    low, high = [min(column, default=None) for column in columns], [max(column, default=None) for column in columns]
    everything = _known(value for _, values in sampled for value in values)
    extent = max(everything) - min(everything)
    curves = [
        Curve(device.node or "", device_of(device), values, _departure(values, low, high, extent))
        for device, values in sampled
        if device.node in suspects
    ]
    return MetricComparison(
        name=series[0].name,
        is_rise=is_counter,
        times=[datetime.fromtimestamp(round(time), UTC) for time in times],
        suspects=sorted(curves, key=lambda curve: -curve.departure)[:MAX_CURVES],
        other_nodes=len({device.node for device, _ in others}),
        low=low,
        median=[median(column) if column else None for column in columns],
        high=high,
    )


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _values(series: TimeSeries, times: Sequence[float], is_counter: bool) -> MetricValues:
    real = [sample for sample in series.samples if is_valid_sample(sample[1])]
    if not real:
        return [None] * len(times)
    stamps, readings = [time for time, _ in real], [value for _, value in real]
    if is_counter:
        readings = _rises(readings)
    gaps = sorted(b - a for a, b in pairwise(stamps))
    held = max(GAPS_HELD * gaps[len(gaps) // 2] if gaps else 0, times[1] - times[0])
    newest = [bisect_right(stamps, time) - 1 for time in times]
    return [
        readings[at] if at >= 0 and time - stamps[at] <= held else None for time, at in zip(times, newest, strict=True)
    ]


def _rises(readings: Sequence[float]) -> list[float]:
    rises = [0.0]
    for old, new in pairwise(readings):
        rises.append(rises[-1] + (new - old if new >= old else new))  # a counter that fell was reset
    return rises


def _departure(values: MetricValues, low: MetricValues, high: MetricValues, extent: float) -> float:
    """How far a curve lies outside the other nodes' range, or without other nodes how much it varies.

    The median of the three worst points is used, so that one noisy sample does not count.
    """
    if not extent:
        return 0.0
    own = _known(values)
    outside = [
        max(least - value, value - most, 0)
        for value, least, most in zip(values, low, high, strict=True)
        if value is not None and least is not None and most is not None
    ]
    return round((median(sorted(outside)[-3:]) if outside else max(own) - min(own)) / extent, 3)
