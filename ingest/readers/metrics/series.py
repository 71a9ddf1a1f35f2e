"""The series that one file's samples make, whatever its format, and the limits on their number."""

import math
import re
from array import array
from collections import defaultdict, deque
from collections.abc import Mapping

from attribution.evidence import TimeSeries
from attribution.extract.blocks import count_lines
from attribution.extract.metrics import scan_metrics
from attribution.ruleset import RuleSet
from attribution.topology import ComponentKind, TopologyComponent
from ingest.readers.hosts import host_from_path
from ingest.readers.limits import MAX_SAMPLES, MAX_SERIES, MIB
from ingest.readers.nodes.records import distinct_gpus, gpu_in_labels
from ingest.readers.results import FileKind, ParsedFile, ReadWarnings, UnreadableError
from ingest.readers.streams import ByteStream

MAX_BUFFERED_BYTES = 256 * MIB  # compressed. The rest of a larger file is counted only as it is parsed.
MAX_LINE_LENGTH = 4096
NO_SAMPLE = re.compile(rb"\n(?=[#\r\n])")
SELECTOR = re.compile(rb"\n([a-zA-Z_:][\w:]*+(?: ?\{.*\})?) ")

NODE_LABELS = ("hostname", "node", "nodename", "kubernetes_node", "host", "instance")
ADDRESS = re.compile(r"(?:\w+://)?(?:\[([^\]]+)\]|([^:/]+))(?::\d+)?(?:/.*)?")
NO_NODE = ("", "localhost", "127.0.0.1", "0.0.0.0", "::1")
CLIQUE_LABEL = "nvidia_com_gpu_clique"
YEAR_2200 = 7_258_118_400

Labels = tuple[tuple[str, str], ...]
SeriesKey = tuple[str, Labels]


class MetricsFileBuilder:
    """Collects one file's samples into series. A sample with no time is left out with a warning."""

    def __init__(self, file: str, warnings: ReadWarnings) -> None:
        self.warnings = warnings
        self._host = host_from_path(file)
        self._series: dict[SeriesKey, array[float]] = {}  # times and values in turn
        self._count = 0
        self._untimed = 0

    def key(self, name: str, labels: Mapping[str, str]) -> SeriesKey:
        key = name, tuple(sorted((label, value) for label, value in labels.items() if value))
        self._series.setdefault(key, array("d"))
        check_series(len(self._series))
        return key

    def add(self, key: SeriesKey, time: float | None, value: float) -> None:
        self._count += 1
        check_samples(self._count)
        if time is None or not 0 < time < YEAR_2200:
            self._untimed += 1
        elif math.isfinite(value):
            self._series[key].extend((time, value))

    def build(self, format: str, rules: RuleSet) -> ParsedFile:
        if not self._count:
            raise self.warnings.as_error("it holds no samples. Check the query and its time range.")
        series = tuple(
            TimeSeries(name, node_in_labels(labels) or self._host, dict(labels), _in_order(samples))
            for (name, labels), samples in sorted(self._series.items())
            if samples
        )
        if self._untimed:
            problem = f"{self._untimed:,} of the samples have no time, and were left out."
            self.warnings.add(f"{problem} Export a range query, or write `date +%s` above each scrape.")
        elif all(len(one.samples) < 2 for one in series):
            self.warnings.add("no series has two samples, and only a change is evidence. Export a range query.")
        labelled = [(_in_lower_case(labels), node_in_labels(labels) or self._host) for labels in self._label_sets()]
        return ParsedFile(
            kind=FileKind.METRICS,
            format=format,
            series=series,
            scan=scan_metrics(series, rules),
            host=self._host,
            components=_domains(labelled),
            gpus=distinct_gpus(gpu_in_labels(labels, node) for labels, node in labelled),
            warnings=self.warnings.as_tuple(),
        )

    def _label_sets(self) -> list[Labels]:
        return sorted({labels for _, labels in self._series})


def check_samples(count: int) -> None:
    if count > MAX_SAMPLES:
        raise UnreadableError(f"it has more than {MAX_SAMPLES:,} samples. Export a shorter period at a time.")


def check_series(count: int) -> None:
    if count > MAX_SERIES:
        raise UnreadableError(f"it has more than {MAX_SERIES:,} series. Export fewer metrics or nodes at a time.")


def with_limits_checked(
    stream: ByteStream, *, heading: int = 0, samples_per_line: int = 1, selectors: bool = False
) -> ByteStream:
    """The same bytes, after counting their samples and series, which is fifty times quicker than parsing them.

    With `selectors`, each line begins with the name of its series.
    """
    import pyzstd

    held: deque[bytes] = deque()
    lines, size = -heading, 0
    while size < MAX_BUFFERED_BYTES and (block := stream.read(MIB)):
        block += stream.read(stream.head(MAX_LINE_LENGTH).find(b"\n") + 1)
        lines += count_lines(block, 0, len(block)) - len(NO_SAMPLE.findall(b"\n" + block))
        check_samples(lines * samples_per_line)
        held.append(pyzstd.compress(block, 1))
        size += len(held[-1])
    series: set[bytes] = set()
    for packed in held if selectors and lines > MAX_SERIES else ():
        series.update(SELECTOR.findall(b"\n" + pyzstd.decompress(packed)))
        check_series(len(series))
    return ByteStream(lambda wanted: pyzstd.decompress(held.popleft()) if held else stream.read(wanted))


def _in_order(samples: "array[float]") -> list[tuple[float, float]]:
    """Of two samples with the same time, the one that comes later in the file is kept."""
    return sorted(dict(zip(samples[::2], samples[1::2], strict=True)).items())


def _domains(labelled: list[tuple[dict[str, str], str | None]]) -> tuple[TopologyComponent, ...]:
    """The NVLink domains that Kubernetes's nvidia.com/gpu.clique label names, where a scrape copies it."""
    nodes: dict[str, set[str]] = defaultdict(set)
    for labels, node in labelled:
        for label, value in labels.items():
            if node and label.endswith(CLIQUE_LABEL) and value.strip("0-."):
                nodes[value].add(node)
    return tuple(TopologyComponent(ComponentKind.BLOCK, name, frozenset(nodes[name])) for name in sorted(nodes))


def _in_lower_case(labels: Labels) -> dict[str, str]:
    return {label.lower(): value for label, value in labels}


def node_in_labels(labels: Labels) -> str | None:
    given = _in_lower_case(labels)
    # In Kubernetes, dcgm-exporter can give its pod's name as the host's.
    names = (given[label] for label in NODE_LABELS if label in given and "-exporter" not in given[label])
    for name in names:
        host = (address[1] or address[2]) if (address := ADDRESS.fullmatch(name)) else name
        if host not in NO_NODE:
            return host
    return None
