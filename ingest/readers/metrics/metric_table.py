"""Metrics in a table: long (a row a sample), or wide (a column a metric or series, as Grafana exports)."""

import re
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from functools import lru_cache
from itertools import chain, islice

from attribution.ruleset import RuleSet
from ingest.readers.metrics.exposition import parse_selector
from ingest.readers.metrics.series import MetricsFileBuilder, SeriesKey
from ingest.readers.results import ParsedFile, ReadWarnings, UnreadableError, quoted
from ingest.readers.tables.cells import DateParser, is_count, parse_count, parse_number
from ingest.readers.tables.table import InputTable, TableRow

TIME_KEYS = ("time", "timestamp", "datetime", "date", "ts")
NAME_KEYS = ("metric", "metricname", "name", "series")
LABEL_KEYS = {
    **{key: key for key in ("hostname", "node", "nodename", "host", "instance", "gpu", "device", "port", "controller")},
    "pcibusid": "pci_bus_id",
    "uuid": "UUID",
    "errcode": "err_code",
    "errmsg": "err_msg",
}
EXPORTED = re.compile(r"dcgm(?:fi|exp)|node(?:infiniband|edac|boot|network|memory|vmstat|cpu|nfs|hwmon|pci|pressure)")
UNIT = re.compile(r"(?<=\d) ?(?:°C|%|[kMG]?(?:W|Hz|i?B))$")
WHOLE = re.compile(r"(\d+)[.,]0+")
NO_VALUE = frozenset({"", "-", "null", "none", "n/a", "na", "#n/a", "undefined"})
DECIMAL_COMMA = re.compile(r"[-+]?(?:[\d.]+,(?:\d\d?|\d{4,})|0,\d+)(?:[eE][-+]?\d+)?")
DECIMAL_POINT = re.compile(r"[-+]?(?:[\d,]+\.(?:\d\d?|\d{4,})|0\.\d+)(?:[eE][-+]?\d+)?")
SAMPLE_ROWS = 1000


def has_metric_columns(keys: Sequence[str]) -> bool:
    if any(key in keys for key in TIME_KEYS):
        return _is_long(keys) or any(EXPORTED.search(key) for key in keys)
    return _is_long(keys) and any(key in keys for key in LABEL_KEYS)


def samples_per_row(keys: Sequence[str]) -> int:
    return 1 if _is_long(keys) else sum(bool(EXPORTED.search(key)) for key in keys)


def read_metric_table(file: str, table: InputTable, rules: RuleSet, zone: tzinfo, warnings: ReadWarnings) -> ParsedFile:
    time_at = table.find(*TIME_KEYS)
    if time_at is None:
        raise UnreadableError("no time column. Add one: only a change over time is evidence.", table.line)
    name_at = table.find(*NAME_KEYS) if "value" in table.keys else None
    value_columns, label_columns = _columns(table, name_at)
    samples, dates = MetricsFileBuilder(file, warnings), DateParser(zone)
    rows = dates.learn_order(_with_whole_times(table, time_at), [time_at])
    first = list(islice(rows, SAMPLE_ROWS))
    decimal_comma = _has_decimal_commas([cells[at] for _, cells in first for at in value_columns], table.delimiter)
    spellings = {name.lower(): name for rule in rules.metrics for name in rule.names}
    moment_of = lru_cache(maxsize=4096)(dates.parse)

    @lru_cache(maxsize=1 << 16)
    def key_of(series: str, *label_cells: str) -> SeriesKey:
        name, own = _series(series)
        labels = {
            label: _label_value(label, cell) for label, cell in zip(label_columns.values(), label_cells, strict=True)
        }
        return samples.key(spellings.get(name.lower(), name), labels | own)

    for line, cells in chain(first, rows):
        try:
            if len(cells) > len(table.columns):
                raise ValueError(f"the row has {len(cells)} cells and the header {len(table.columns)}")
            moment = moment_of(cells[time_at])
            for at in value_columns:
                if cells[at].lower() not in NO_VALUE:
                    value = _value(cells[at], decimal_comma)
                    series = table.columns[at] if name_at is None else cells[name_at]
                    key = key_of(series, *map(cells.__getitem__, label_columns))
                    samples.add(key, moment.timestamp() if moment else None, value)
        except ValueError as error:
            warnings.add(f"{error}. The row was left out from there.", line)
    return samples.build("metric table", rules)


def _is_long(keys: Sequence[str]) -> bool:
    return "value" in keys and any(key in keys for key in NAME_KEYS)


def _label_value(label: str, cell: str) -> str:
    """A data frame saves GPU 0 as 0.0, and a spreadsheet may save it as 0.00E+00."""
    if label in ("gpu", "port") and is_count(cell):
        return str(parse_count(cell))
    return whole[1] if (whole := WHOLE.fullmatch(cell)) else cell


@lru_cache(maxsize=4096)
def _value(cell: str, decimal_comma: bool) -> float:
    return parse_number(UNIT.sub("", cell), decimal_comma)


def _columns(table: InputTable, name_at: int | None) -> tuple[list[int], dict[int, str]]:
    """Where the values are, and which label each other column gives."""
    keys = table.keys
    values = [at for at, key in enumerate(keys) if EXPORTED.search(key)] if name_at is None else [keys.index("value")]
    # Any other column may be a row number or a note, and as a label it would split a series in pieces.
    return values, {at: LABEL_KEYS[key] for at, key in enumerate(keys) if key in LABEL_KEYS}


def _with_whole_times(table: InputTable, time_at: int) -> Iterator[TableRow]:
    """Join a date column to a column that has only the time of day."""
    date_at = table.find("date")
    for line, cells in table.rows:
        if date_at is not None and ":" in cells[time_at][:3]:
            cells[time_at] = f"{cells[date_at]} {cells[time_at]}"
        yield line, cells


def _has_decimal_commas(cells: list[str], delimiter: str) -> bool:
    if any(map(DECIMAL_COMMA.fullmatch, cells)):
        return True
    return delimiter == ";" and not any(map(DECIMAL_POINT.fullmatch, cells))


@lru_cache(maxsize=1 << 16)
def _series(text: str) -> tuple[str, dict[str, str]]:
    """A series is headed by its name, by its selector, or as Grafana has it, `{__name__="...", ...}`."""
    if "{" not in text:
        if not text:
            raise ValueError("the metric's name is missing")
        name = text.replace(" ", "_")
        return name.upper() if name.upper().startswith("DCGM_") else name, {}
    try:
        return parse_selector(re.sub(r'^\w*\{(.*?)__name__="(\w+)",? ?', r"\2{\1", text))
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a metric's name and labels") from None
