"""The log lines that a rule can be drafted from: any stored line, and the error line of a reviewed attempt."""

import re
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

import msgspec
from django.core.exceptions import ValidationError

from attribution.diagnosis import Citation
from attribution.enums import EvidenceRole, EvidenceSource, Outcome, Speaker, SubDomain
from attribution.extract.log_lines import parse_node_line
from attribution.extract.scanner import scan_text
from attribution.log_templates import MAX_READ_LENGTH
from attribution.masking import sanitize
from attribution.rule_schema import SymptomKind, Trait
from attribution.ruleset import RuleSet
from ingest.database_text import storable
from ingest.diagnoses.rule_changes import LOG_SOURCES
from ingest.models import Attempt, Diagnosis, Stream
from ingest.readers.node_logs import journal_as_syslog
from ingest.readers.streams import ByteStream
from ingest.rules import stored_rules
from ingest.store.lines import read_lines
from reliability.models import UnexplainedLine
from reliability.unexplained_errors import MAX_COUNTED_LINES, shape_of

LAST_LINES_READ = 20
MAX_ALIKE_LINES = 20
# The others only report that a process has ended, which they do for every failure.
_KNOW_A_CAUSE = (Speaker.PROGRAM, Speaker.SHELL, Speaker.KERNEL)
_CRI_STREAM = re.compile(r" std(?:out|err) [FP]")


class ErrorLine(NamedTuple):
    text: str  # masked
    source: str  # "job" or "syslog"
    log: int | None
    line: int | None

    @property
    def message(self) -> str:
        """Without a system log's time, host and tag."""
        return parse_node_line(self.text).message if self.source == EvidenceSource.SYSLOG else self.text

    @property
    def shape(self) -> str:
        return shape_of(self.message)


def stored_line(stream: Stream, number: int) -> ErrorLine:
    if stream.kind not in LOG_SOURCES:
        raise ValidationError("Rules read only jobs' output and nodes' system logs, and this file is neither.")
    if not (found := read_lines(stream, number, number)):
        raise ValidationError(f"Line {number:,} of this file is not stored.")
    return _error_line(stream, number, _as_scanned(stream, found[0].text))


def lines_like(line: ErrorLine) -> list[ErrorLine]:
    """The newest lines that the list of unexplained errors counts together with this line."""
    newest = UnexplainedLine.objects.order_by("-pk").values("pk")[:MAX_COUNTED_LINES]
    alike = UnexplainedLine.objects.filter(pk__in=newest, shape=line.shape).order_by("-pk")[:MAX_ALIKE_LINES]
    return [ErrorLine(one.text, line.source, one.stream_id, one.line) for one in alike]


def error_line_of(attempt: Attempt, diagnosis: Diagnosis) -> ErrorLine | None:
    """The line that the diagnosis rests on. If it found nothing at all, the last thing that the failed job said."""
    rules, answer = stored_rules(), diagnosis.answer
    ids = diagnosis.streams_by_file()
    logs = Stream.objects.filter(kind__in=LOG_SOURCES).in_bulk(ids.values())
    for item in answer.evidence:
        if item.line and (log := logs.get(ids.get(item.file, 0))) and _may_name_the_cause(item, rules):
            return _error_line(log, item.line, item.text)
    waited = any(item.kind == SymptomKind.VICTIM for item in answer.evidence)
    if answer.outcome is Outcome.FAILED and answer.sub_domain is SubDomain.UNATTRIBUTED and not waited:
        return _last_unknown_line(attempt, rules)
    return None


def _may_name_the_cause(item: Citation, rules: RuleSet) -> bool:
    rule, symptom = rules.by_id.get(item.rule), rules.symptom(item.symptom)
    return bool(
        item.role is EvidenceRole.ROOT
        and item.kind in (SymptomKind.FAULT, SymptomKind.NOTICE)
        and rule
        and rule.speaker in _KNOW_A_CAUSE
        and symptom
        and Trait.EXIT not in symptom.traits
    )


def _last_unknown_line(attempt: Attempt, rules: RuleSet) -> ErrorLine | None:
    if not (output := attempt.outputs.select_related("stream").order_by("pk").last()):
        return None
    first = max(output.first_line, output.last_line - LAST_LINES_READ + 1)
    for line in reversed(read_lines(output.stream, first, output.last_line)):
        text = _as_scanned(output.stream, line.text)
        scan = scan_text(BytesIO(f"{text}\n".encode()), EvidenceSource.JOB, rules)
        if scan.progress_points:
            break
        if text.strip() and not (scan.matches or scan.placements):
            return _error_line(output.stream, line.number, text)
    return None


def _error_line(stream: Stream, number: int, text: str) -> ErrorLine:
    return ErrorLine(
        storable(sanitize(text))[:MAX_READ_LENGTH].rstrip(), LOG_SOURCES[stream.kind].value, stream.pk, number
    )


def _as_scanned(stream: Stream, text: str) -> str:
    """The readers unwrap the lines of some formats before the rules see them."""
    if stream.format == "journal JSON":
        return (
            journal_as_syslog(ByteStream(BytesIO(f"{text}\n".encode()).read)).as_binary().read().decode().rstrip("\n")
        )
    if stream.format == "Docker JSON":
        with suppress(msgspec.DecodeError, KeyError):
            return str(msgspec.json.decode(text, type=dict[str, object])["log"]).strip().rpartition("\n")[2]
    return _CRI_STREAM.sub("", text, count=1) if stream.format == "CRI log" else text
