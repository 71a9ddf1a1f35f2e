"""Gathers samples, from any format, into series."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Mapping

from attribution.evidence import Series
from attribution.extract.metrics import scan_metrics
from attribution.ruleset import RuleSet
from attribution.topology import Component, ComponentKind
from ingest.readers.metrics.counting import check_samples, check_series
from ingest.readers.nodes.gpus import distinct, gpu_in_labels
from ingest.readers.paths import host_from_path
from ingest.readers.reading import Kind, Reading
from ingest.readers.warnings import Warnings

NODE_LABELS = ("hostname", "node", "nodename", "kubernetes_node", "host", "instance")
ADDRESS = re.compile(r"(?:\w+://)?(?:\[([^\]]+)\]|([^:/]+))(?::\d+)?(?:/.*)?")
NO_NODE = ("", "localhost", "127.0.0.1", "0.0.0.0", "::1")
CLIQUE_LABEL = "nvidia_com_gpu_clique"
YEAR_2200 = 7_258_118_400

Labels = tuple[tuple[str, str], ...]
Key = tuple[str, Labels]


class Samples:
    """One file's samples. Those with no time can be listed, but not compared."""

    def __init__(self, file: str, warnings: Warnings) -> None:
        self.warnings = warnings
        self._host = host_from_path(file)
        self._series: dict[Key, array[float]] = {}  # times and values in turn
        self._count = 0
        self._untimed = 0

    def key(self, name: str, labels: Mapping[str, str]) -> Key:
        key = name, tuple(sorted((label, value) for label, value in labels.items() if value))
        self._series.setdefault(key, array("d"))
        check_series(len(self._series))
        return key

    def add(self, key: Key, time: float | None, value: float) -> None:
        self._count += 1
        check_samples(self._count)
        if time is None or not 0 < time < YEAR_2200:
            self._untimed += 1
        elif math.isfinite(value):
            self._series[key].extend((time, value))

    def reading(self, format: str, rules: RuleSet) -> Reading:
        if not self._count:
            raise self.warnings.refusal("it holds no samples. Check the query and its time range.")
        series = tuple(
            Series(name, _node(labels) or self._host, dict(labels), _in_order(samples))
            for (name, labels), samples in sorted(self._series.items())
            if samples
        )
        if self._untimed:
            problem = f"{self._untimed:,} of the samples have no time, and were left out."
            self.warnings.add(f"{problem} Export a range query, or write `date +%s` above each scrape.")
        elif all(len(one.samples) < 2 for one in series):
            self.warnings.add("no series has two samples, and only a change is evidence. Export a range query.")
        labelled = [(_in_lower_case(labels), _node(labels) or self._host) for labels in self._label_sets()]
        return Reading(
            kind=Kind.METRICS,
            format=format,
            series=series,
            scan=scan_metrics(series, rules),
            host=self._host,
            components=_domains(labelled),
            gpus=distinct(gpu_in_labels(labels, node) for labels, node in labelled),
            warnings=self.warnings.listed(),
        )

    def _label_sets(self) -> list[Labels]:
        return sorted({labels for _, labels in self._series})


def _in_order(samples: "array[float]") -> list[tuple[float, float]]:
    """Of two at one time, the later counts."""
    return sorted(dict(zip(samples[::2], samples[1::2], strict=True)).items())


def _domains(labelled: list[tuple[dict[str, str], str | None]]) -> tuple[Component, ...]:
    """The NVLink domains that Kubernetes's nvidia.com/gpu.clique label names, where a scrape copies it."""
    nodes: dict[str, set[str]] = defaultdict(set)
    for labels, node in labelled:
        for label, value in labels.items():
            if node and label.endswith(CLIQUE_LABEL) and value.strip("0-."):
                nodes[value].add(node)
    return tuple(Component(ComponentKind.BLOCK, name, frozenset(nodes[name])) for name in sorted(nodes))


def _in_lower_case(labels: Labels) -> dict[str, str]:
    return {label.lower(): value for label, value in labels}


def _node(labels: Labels) -> str | None:
    given = _in_lower_case(labels)
    # In Kubernetes, dcgm-exporter can give its pod's name as the host's.
    names = (given[label] for label in NODE_LABELS if label in given and "-exporter" not in given[label])
    for name in names:
        host = (address[1] or address[2]) if (address := ADDRESS.fullmatch(name)) else name
        if host not in NO_NODE:
            return host
    return None
