"""Querying Prometheus for the series that the rules read."""

import msgspec
from msgspec import Struct

from ingest.rules import rules_for_tasks
from ingest.sources.backfills import STEP_SECONDS
from ingest.sources.client import (
    QueryResult,
    RangeQuery,
    SourceClient,
    fill_query,
    host_in,
    host_pattern,
    label_names,
    period_name,
)

QUERY = '{__name__=~"$metrics", $hosts}'
HOST_LABELS = "Hostname, hostname, node, instance"
LABEL_VALUES = "api/v1/label/{}/values"


class _PrometheusSeries(Struct, gc=False):
    metric: dict[str, str]
    values: list[tuple[float, str]]


class _PrometheusData(Struct):
    result: list[_PrometheusSeries]


class _PrometheusResponse(Struct):
    data: _PrometheusData
    warnings: list[str] = []


def run_query(client: SourceClient, range_query: RangeQuery) -> QueryResult:
    """Periods that meet share their outermost sample, so that a change between them is seen, and only once."""
    source, hosts = client.source, set(range_query.hosts)
    labels, pattern = label_names(source.host_labels or HOST_LABELS), host_pattern(hosts)
    metrics = "|".join(sorted({name for rule in rules_for_tasks().metrics for name in rule.names}))
    # Each exporter has its own label for the host.
    selections = (fill_query(source.query or QUERY, metrics=metrics, hosts=f"{label}=~{pattern}") for label in labels)
    form: dict[str, str | int] = {
        "query": " or ".join(f"({selection})" for selection in selections),
        "start": range_query.start,
        "end": range_query.end,
        "step": STEP_SECONDS,
        "timeout": source.timeout_seconds,
    }
    answer = client.post("api/v1/query_range", form, _PrometheusResponse)
    named = [one for one in answer.data.result if "__name__" in one.metric]
    kept = [_for_host(host, one) for one in named if (host := host_in(one.metric, labels, hosts))]
    warnings = [f"It warns: {warning}" for warning in answer.warnings[:1]]
    if len(named) < len(answer.data.result):
        warnings.append("Some series have no metric name. Query the metrics themselves, with no function around them.")
    files = {f"prometheus/{period_name(range_query)}.json": msgspec.json.encode(kept)} if kept else {}
    return QueryResult(range_query, files, {one.metric["Hostname"] for one in kept}, warnings)


def _for_host(host: str, series: _PrometheusSeries) -> _PrometheusSeries:
    """Named by the label that the reader tries first, and without the samples inside a run of one value."""
    labels = {name: value for name, value in series.metric.items() if name.lower() != "hostname"}
    samples, last = series.values, len(series.values) - 1
    edges = [s for i, s in enumerate(samples) if i in (0, last) or not samples[i - 1][1] == s[1] == samples[i + 1][1]]
    return _PrometheusSeries({**labels, "Hostname": host}, edges)
