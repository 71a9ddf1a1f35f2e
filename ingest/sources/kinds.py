"""What differs between the kinds of source."""

from collections.abc import Callable
from typing import NamedTuple

from attribution.enums import EvidenceSource
from ingest.models import DataSource
from ingest.sources import loki, prometheus
from ingest.sources.service import Findings, Question, Service


class Kind(NamedTuple):
    gives: EvidenceSource
    ask: Callable[[Service, Question], Findings]
    query: str
    host_labels: str
    label_values: str  # the address that lists a label's values


KINDS: dict[str, Kind] = {
    DataSource.Kind.PROMETHEUS: Kind(
        EvidenceSource.METRICS, prometheus.ask, prometheus.QUERY, prometheus.HOST_LABELS, prometheus.LABEL_VALUES
    ),
    DataSource.Kind.LOKI: Kind(EvidenceSource.SYSLOG, loki.ask, loki.QUERY, loki.HOST_LABELS, loki.LABEL_VALUES),
}
