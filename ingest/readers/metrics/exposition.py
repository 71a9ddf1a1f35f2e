"""An exporter's /metrics page, or several scrapes of it one after another."""

import re
from contextlib import suppress
from datetime import tzinfo

from attribution.ruleset import RuleSet
from ingest.readers.metrics.series import MetricsFileBuilder, SeriesKey, with_limits_checked
from ingest.readers.results import ParsedFile, ReadWarnings, UnreadableError, quoted
from ingest.readers.streams import PROMPT, ByteStream, TextSample, is_preamble, read_lines
from ingest.readers.tables.cells import DateParser

SELECTOR = r"[a-zA-Z_:][\w:]*(?: ?\{.*\})?"
SAMPLE_LINE = re.compile(
    rf"({SELECTOR})[ \t]+([-+]?(?:[\d.]+(?:[eE][-+]?\d+)?|Inf|NaN))(?:[ \t]+(\d{{1,19}}(?:\.\d+)?))?(?: # \{{.*)?\s*",
    re.ASCII,
)
EXPOSITION_MARKER = re.compile(r'\n(?:# TYPE \w|(?:DCGM|node)_\w+[ {]|\w++\{\w+=")')  # far quicker to find than ^
SCRAPE_TIME = re.compile(
    r"(?:#+ *(?:[A-Za-z ]{1,20}[:=] *|scraped? (?:at )?)?)?(\d{10}(?:\.\d+)?|.{0,24}\d\d:\d\d:\d\d.{0,20})"
)
# The text format counts milliseconds and OpenMetrics seconds. Any real time in seconds is below this.
MIN_MILLISECONDS = 1e11
EXPORTER_CLOCK = "node_time_seconds"


def is_exposition(sample: TextSample) -> bool:
    if not EXPOSITION_MARKER.search(f"\n{sample.text}"):
        return False
    lines = [line for line in sample.lines if line.strip() and line[0] != "#" and not PROMPT.match(line)]
    others = [line for line in lines if not SAMPLE_LINE.fullmatch(line[:4000])]
    untimed = [line for line in others if not SCRAPE_TIME.fullmatch(line)]
    return len(lines) > len(others) and len(untimed) * 3 <= len(lines) and is_preamble(untimed)


def parse_selector(text: str) -> tuple[str, dict[str, str]]:
    """The name and labels of `name{label="value"}`. Raises ValueError."""
    from prometheus_client.parser import text_string_to_metric_families

    try:
        (sample,) = next(iter(text_string_to_metric_families(f"{text} 0"))).samples
    except (IndexError, StopIteration) as error:
        raise ValueError(text) from error
    return sample.name, sample.labels


def read_exposition(file: str, stream: ByteStream, rules: RuleSet, zone: tzinfo) -> ParsedFile:
    """A sample's time is its own, else that of a date above its scrape, else node_exporter's clock."""
    samples, dates = MetricsFileBuilder(file, ReadWarnings()), DateParser(zone)
    keys: dict[str, SeriesKey] = {}
    scrape: dict[SeriesKey, float] = {}
    scraped_at: float | None = None

    def end_scrape() -> None:
        clock = next((value for (name, _), value in scrape.items() if name == EXPORTER_CLOCK), None)
        for key, value in scrape.items():
            samples.add(key, scraped_at or clock, value)
        scrape.clear()

    for number, line in enumerate(read_lines(with_limits_checked(stream, selectors=True)), 1):
        if not (found := SAMPLE_LINE.fullmatch(line[:100_000])):
            if time := _scrape_time(line.strip(), dates):
                end_scrape()
                scraped_at = time
            elif line.strip()[:1] not in ("", "#") and not PROMPT.match(line):
                samples.warnings.add(f"{quoted(line.strip())} is not a sample, and was left out.", number)
            continue
        try:
            key = keys.get(found[1]) or keys.setdefault(found[1], samples.key(*parse_selector(found[1])))
            value = float(found[2])
        except ValueError:
            samples.warnings.add(f"{quoted(line.strip())} is malformed, and was left out.", number)
            continue
        if found[3]:
            stamp = float(found[3])
            samples.add(key, stamp / 1000 if stamp >= MIN_MILLISECONDS else stamp, value)
            continue
        if key in scrape:
            end_scrape()
            scraped_at = None
        scrape[key] = value
    end_scrape()
    return samples.build("Prometheus exposition", rules)


def _scrape_time(line: str, dates: DateParser) -> float | None:
    if written := SCRAPE_TIME.fullmatch(line):
        with suppress(ValueError, UnreadableError):
            moment = dates.parse(written[1])
            return moment.timestamp() if moment else None
    return None
