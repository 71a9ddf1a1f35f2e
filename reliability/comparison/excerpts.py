"""What a comparison reads of an attempt's output: its beginning and its end, so that any log takes the same time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from string import digits

from msgspec import Struct

from attribution.log_settings import MAX_VALUES, SettingKind, SettingsReader
from attribution.log_templates import MAX_READ_LENGTH, template_of
from attribution.masking import printable
from ingest.models import OutputRange, Stream
from ingest.store.lines import MAX_LINE_LENGTH
from ingest.store.segments import read_raw_lines

# These limits hold for one attempt, and its files share them.
MAX_FILES = 4
HEAD_LINES, TAIL_LINES = 4000, 2000
HEAD_WORDINGS, TAIL_WORDINGS = 500, 300  # different lines, which take most of the time
MAX_BYTES = 2**20  # at each end
# After a line that was cut, reading starts anew, which takes as long as reading this many bytes.
CUT_LINE_COST = 2**15

_END_NOTICE = re.compile(r"slurmstepd.*CANCELLED AT|srun: (?:error|Job step aborted|Terminating|Force)")
_AS_ZEROS = str.maketrans(digits, "0" * len(digits))


class LogLine(Struct, frozen=True):
    """Where a line is: `log` is an id under /logs/."""

    log: int
    line: int


class OutputRead(Struct, frozen=True):
    """How much of an attempt's output was read. `files` and `lines` leave out what has been deleted."""

    files: int
    files_read: int
    lines: int
    lines_read: int
    deleted: bool  # retention has deleted some of it


@dataclass
class TemplateUse:
    first: LogLine
    text: str  # of the first line; it is not yet masked
    count: int = 0


@dataclass
class Excerpt:
    """The settings and the other lines in what was read of one attempt's output."""

    # Each setting's values, with the first line that gives each.
    settings: dict[tuple[SettingKind, str], dict[str, LogLine]] = field(default_factory=dict)
    templates: dict[str, TemplateUse] = field(default_factory=dict)
    under_frames: set[LogLine] = field(default_factory=set)  # where a traceback may quote source code
    lines_read: int = 0
    read_ranges: list[tuple[int, range]] = field(default_factory=list)  # with the id of their log
    _wordings: dict[str, str] = field(default_factory=dict)  # the template of each line with its digits set to 0

    def add_line(self, place: LogLine, text: str) -> None:
        if (wording := text[:MAX_READ_LENGTH].translate(_AS_ZEROS)) not in self._wordings:
            self._wordings[wording] = template_of(text)
        use = self.templates.setdefault(self._wordings[wording], TemplateUse(place, text))
        use.count += 1
        if place.log == use.first.log and place.line < use.first.line:
            use.first, use.text = place, text

    def has_read(self, place: LogLine) -> bool:
        return any(log == place.log and place.line in lines for log, lines in self.read_ranges)

    def read(self, log: int, lines: Iterable[tuple[int, str]], most_wordings: int, *, at_start: bool) -> list[int]:
        """Returns the numbers of the lines that it got to. Settings count only at the start of a log."""
        reader, limit, numbers = SettingsReader(), len(self._wordings) + most_wordings, []
        for number, text in lines:
            if len(self._wordings) >= limit:
                break
            numbers.append(number)
            if 'File "' in text:
                self.under_frames.add(LogLine(log, number + 1))
            is_source = LogLine(log, number) in self.under_frames
            # A line that has been seen with other digits, and was no setting then, is none now.
            is_known = text[:MAX_READ_LENGTH].translate(_AS_ZEROS) in self._wordings
            settings, only_settings = reader.read(text) if not (is_known or is_source) else ([], False)
            for kind, name, value in settings if at_start else ():
                if len(values := self.settings.setdefault((kind, name), {})) <= MAX_VALUES:
                    values.setdefault(value, LogLine(log, number))
            if not only_settings:
                self.add_line(LogLine(log, number), text)
        if numbers:
            self.lines_read += len(numbers)
            self.read_ranges.append((log, range(min(numbers), max(numbers) + 1)))
        return numbers


def read_excerpt(outputs: Sequence[OutputRange]) -> tuple[Excerpt, OutputRead]:
    """`outputs` are in the order in which they are worth reading."""
    excerpt, stored = Excerpt(), [output for output in outputs if not output.stream.pruned_at]
    chosen = stored[:MAX_FILES]
    lines = sum(output.last_line - output.first_line + 1 for output in stored[MAX_FILES:])
    for output in chosen:
        stream, share, first, last = output.stream, len(chosen), output.first_line, output.last_line
        if last < stream.lines:
            last = _start_up_line(stream, last + 1, first) - 1
        first = _start_up_line(stream, first, 1)
        lines += last - first + 1
        head = _lines(stream, first, min(last, first + HEAD_LINES // share - 1), MAX_BYTES // share)
        done = max(excerpt.read(stream.pk, head, HEAD_WORDINGS // share, at_start=True), default=first - 1)
        tail = _last_lines(stream, done + 1, last, TAIL_LINES // share, MAX_BYTES // share)
        excerpt.read(stream.pk, reversed(tail), TAIL_WORDINGS // share, at_start=False)
    return excerpt, OutputRead(len(stored), len(chosen), lines, excerpt.lines_read, len(stored) < len(outputs))


def _start_up_line(stream: Stream, line: int, lowest: int) -> int:
    """Where the attempt that owns a file from `line` on began to print.

    A requeued job's file is divided at a line that a rule knows, and the settings come before that line. They follow
    the scheduler's last notice about the attempt before.
    """
    before = _last_lines(stream, lowest, line - 1, TAIL_LINES, MAX_BYTES)
    return next((number + 1 for number, text in reversed(before) if _END_NOTICE.search(text)), line)


def _lines(stream: Stream, first: int, last: int, most_bytes: int) -> Iterator[tuple[int, str]]:
    for raw in read_raw_lines(stream, first, last, MAX_LINE_LENGTH):
        # A cut may fall inside a secret, which would then not be recognised, so the last word goes too.
        start = raw.start.rpartition(b" ")[0] if raw.cut else raw.start
        yield raw.number, printable(start.decode(errors="replace"))
        if (most_bytes := most_bytes - (CUT_LINE_COST if raw.cut else len(start))) <= 0:
            return


def _last_lines(stream: Stream, first: int, last: int, count: int, most_bytes: int) -> list[tuple[int, str]]:
    """Lines are found by their number, so where they prove too long, fewer are asked for."""
    while True:
        lines = list(_lines(stream, max(first, last - count + 1), last, most_bytes))
        if not lines or lines[-1][0] >= last or count == 1:
            return lines
        count = max(1, len(lines) // 2)
