"""Querying Loki for nodes' system logs, a page at a time from the newest line back."""

import re
from collections import defaultdict
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct, field

from ingest.readers.node_logs import USER_TAG, is_user_message
from ingest.readers.relayed_output import syslog_line
from ingest.sources.client import (
    QueryResult,
    RangeQuery,
    SourceClient,
    SourceError,
    fill_query,
    host_in,
    host_pattern,
    label_names,
    period_name,
)

QUERY = '{$hosts, namespace=""}'  # pods' logs have a namespace
HOST_LABELS = "host, hostname, instance"
LABEL_VALUES = "loki/api/v1/label/{}/values"
PAGE_LINES = 5000  # Loki's default for max_entries_limit_per_query
PAGES_PER_QUERY = 10
SECOND = 10**9
_LOWER_LIMIT = re.compile(r"max entries limit per query exceeded.*\(\d+ > ([1-9]\d*)\)")


class _LokiEntry(Struct, array_like=True, gc=False):
    nanoseconds: int
    text: str


class _LokiStream(Struct):
    stream: dict[str, str]
    values: list[_LokiEntry]


class _LokiData(Struct):
    result_type: Literal["streams"] = field(name="resultType")
    result: list[_LokiStream]


class _LokiResponse(Struct):
    data: _LokiData


class _LokiLine(NamedTuple):
    nanoseconds: int
    labels: dict[str, str]
    text: str


def run_query(client: SourceClient, range_query: RangeQuery) -> QueryResult:
    """For a period with very many lines it returns only the end, and the rest is queried next."""
    source, hosts = client.source, set(range_query.hosts)
    labels, pattern = label_names(source.host_labels or HOST_LABELS), host_pattern(hosts)
    start, lines, warnings = range_query.start, list[_LokiLine](), list[str]()
    for index, label in enumerate(labels):
        # LogQL has no `or` between selectors. A stream with two of the labels must come only once.
        matchers = ", ".join([f"{label}=~{pattern}", *(f"{earlier}!~{pattern}" for earlier in labels[:index])])
        start = _read_back(
            client, fill_query(source.query or QUERY, hosts=matchers), start, range_query.end, lines, warnings
        )
    in_order = sorted((line for line in lines if line.nanoseconds >= start * SECOND), key=lambda line: line.nanoseconds)
    logs = defaultdict(list)
    for line in in_order:
        if host := host_in(line.labels, labels, hosts):
            logs[host].append(syslog_line(line.nanoseconds, host, _message(line.text)) + "\n")
    answered = range_query._replace(start=start)
    files = {f"loki/{host}/syslog-{period_name(answered)}.log": "".join(log).encode() for host, log in logs.items()}
    return QueryResult(answered, files, set(logs), warnings)


def _read_back(
    client: SourceClient, query: str, start: int, end: int, lines: list[_LokiLine], warnings: list[str]
) -> int:
    """Adds to `lines`, and returns the second from which they are complete."""
    before, limit, pages = end * SECOND, PAGE_LINES, 0
    while before > start * SECOND:
        complete_from = -(-before // SECOND)
        if pages >= PAGES_PER_QUERY and complete_from < end:
            return complete_from
        if pages >= 2 * PAGES_PER_QUERY:
            warnings.append("One second holds more lines than are fetched at a time, and some were left out.")
            return end - 1
        page, limit = _page(client, query, start * SECOND, before, limit)
        pages += 1
        if len(page) < limit:
            lines += page
            break
        # The page may end among lines of one instant, so the next page begins with all of them.
        oldest = min(line.nanoseconds for line in page)
        if newer := [line for line in page if line.nanoseconds > oldest]:
            lines += newer
            before = oldest + 1
        else:
            lines += page
            before = oldest
            warnings.append("More lines share one instant than a page holds, and some may be missing.")
    return start


def _page(client: SourceClient, query: str, start: int, end: int, limit: int) -> tuple[list[_LokiLine], int]:
    parameters: dict[str, str | int] = {"query": query, "start": start, "end": end, "direction": "backward"}
    try:
        answer = client.get("loki/api/v1/query_range", {**parameters, "limit": limit}, _LokiResponse)
    except SourceError as error:
        if not (allowed := _LOWER_LIMIT.search(str(error))) or int(allowed[1]) >= limit:
            raise
        return _page(client, query, start, end, int(allowed[1]))
    entries = ((one.stream, entry) for one in answer.data.result for entry in reversed(one.values))
    return [_LokiLine(e.nanoseconds, labels, e.text) for labels, e in entries if start <= e.nanoseconds < end], limit


def _message(text: str) -> str:
    """A shipper may send the journal's entry, or its own event, as JSON."""
    try:
        event = msgspec.json.decode(text, type=dict[str, object]) if text.startswith("{") else {}
    except (msgspec.DecodeError, RecursionError):
        return text
    message = event.get("MESSAGE") or event.get("message") or event.get("log")
    tag = f"{USER_TAG}: " if is_user_message(event) else ""
    return tag + (message if isinstance(message, str) else text).rstrip("\n")
