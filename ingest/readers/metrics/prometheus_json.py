"""The answer of Prometheus's HTTP API to a range query or an instant query."""

import msgspec
from msgspec import Struct

from attribution.ruleset import RuleSet
from ingest.readers.json_documents import decode_as
from ingest.readers.metrics.series import MetricsFileBuilder, check_samples, check_series
from ingest.readers.results import ParsedFile, ReadWarnings, UnreadableError, quoted

DESCRIPTION = "the answer to a Prometheus query"


class _QueryResult(Struct):
    metric: dict[str, str]
    values: list[tuple[float, float]] = []
    value: tuple[float, float] | None = None


class _QueryData(Struct):
    result: list[msgspec.Raw]


class _QueryResponse(Struct):
    data: _QueryData | None = None
    result: list[msgspec.Raw] = []  # `jq .data` has taken the wrapping off
    error: str = ""


def is_prometheus_response(members: dict[str, msgspec.Raw]) -> bool:
    return "resultType" in members or "errorType" in members or b'"resultType"' in bytes(members.get("data", b""))


def read_prometheus_response(file: str, document: msgspec.Raw, rules: RuleSet) -> ParsedFile:
    answer = decode_as(document, _QueryResponse, DESCRIPTION)
    if answer.error:
        raise UnreadableError(f"the Prometheus query failed: {quoted(answer.error)}.")
    return read_prometheus_results(file, answer.data.result if answer.data else answer.result, rules)


def read_prometheus_results(file: str, results: list[msgspec.Raw], rules: RuleSet) -> ParsedFile:
    check_series(len(results))
    # Each sample is in brackets, and so is the list of a range query's.
    check_samples(sum(bytes(text).count(b"]") - 1 for text in results))
    samples = MetricsFileBuilder(file, ReadWarnings())
    for position, text in enumerate(results, 1):
        result = decode_as(text, _QueryResult, DESCRIPTION)
        if not (name := result.metric.pop("__name__", "")):
            problem = f"series {position} has no metric name, and was left out."
            samples.warnings.add(f"{problem} Query the metric itself: functions such as rate() drop its name.")
            continue
        key = samples.key(name, result.metric)
        for time, value in [result.value] if result.value else result.values:
            samples.add(key, time, value)
    return samples.build("Prometheus query", rules)
