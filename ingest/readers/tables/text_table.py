"""Tables in text: delimited in any way, or in fixed-width columns over a row of dashes."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

from msgspec import Struct

from ingest.readers.limits import MAX_RECORD_CHARACTERS
from ingest.readers.reading import UnreadableError
from ingest.readers.streams import Stream
from ingest.readers.tables.table import HeaderTest, Layout, Row, Table, column_keys, data_rows
from ingest.readers.text import JOB_TROUBLE, PROMPT, Sample, preamble_length, read_lines
from ingest.readers.warnings import Warnings

MAX_HEADER_LINE = 40
SPREADSHEET_DELIMITERS = ("\t", ";", ",")
PUNCTUATION = re.compile(r"(?<=\w)[^\w\s\"']{1,4}(?=\w)")
DASHES = re.compile(r" *-{2,}(?: +-+)+ *")


class Header(Struct, frozen=True):
    line: int
    columns: list[str]
    delimiter: str = ""
    quoted: bool = False  # by CSV's rules; Slurm's tools quote nothing
    starts: tuple[int, ...] = ()  # of fixed-width columns


def find_header(sample: Sample, is_header: HeaderTest) -> Header | None:
    """The header that `is_header` accepts, if the text is that table and not a log with a table in it."""
    lines = sample.lines
    for index, line in enumerate(lines[: preamble_length(lines[: MAX_HEADER_LINE - 1]) + 1]):
        if not line.strip() or PROMPT.match(line):
            continue
        below = lines[index + 1 :]
        for header in _readings(index + 1, line, below[0] if below else ""):
            if is_header(column_keys(header.columns)) and _fills(header, below):
                return header
    return None


def read_text_table(stream: Stream, header: Header, warnings: Warnings) -> Table:
    lines = islice(read_lines(stream), header.line, None)
    if header.starts:
        rows = _fixed_rows(lines, header)
    elif header.quoted:
        rows = _quoted_rows(lines, header, warnings)
    else:
        rows = _unquoted_rows(lines, header, warnings)
    layout = Layout.FIXED_WIDTH if header.starts else Layout.DELIMITED
    return Table(header.columns, header.line, data_rows(rows, header.columns), layout, header.delimiter)


def _readings(number: int, line: str, below: str) -> Iterator[Header]:
    """The ways in which a line could be a header, likeliest first."""
    if DASHES.fullmatch(below):
        starts = (0, *(dashes.start() for dashes in list(re.finditer("-+", below))[1:]))
        yield Header(number, [cell.strip() for cell in _cut(line, starts)], starts=starts)
    commonest = [mark for mark, _ in Counter(PUNCTUATION.findall(line)).most_common(1) if mark not in "-./:=()"]
    for delimiter in sorted(dict.fromkeys([*commonest, "|", *SPREADSHEET_DELIMITERS]), key=line.count, reverse=True):
        if delimiter not in line:
            continue
        quoted = delimiter in SPREADSHEET_DELIMITERS or (len(delimiter) == 1 and '"' in line)
        try:
            cells = next(_csv([line], delimiter)) if quoted else line.split(delimiter)
        except csv.Error:
            continue
        yield Header(number, [cell.strip() for cell in cells], delimiter, quoted)


def _fills(header: Header, below: list[str]) -> bool:
    """Whether the rows go on: a job that prints a table goes on to print other things."""
    written = [line for line in below if line.strip() and not PROMPT.match(line)]
    if header.starts:
        gaps = [start - 1 for start in header.starts[1:]]
        strays = [line for line in written if len(line) < gaps[0] or any(line[gap : gap + 1].strip() for gap in gaps)]
    else:
        strays = [line for line in written if header.delimiter not in line]
    if len(strays) * 10 > len(written) and any(JOB_TROUBLE.search(line[:500]) for line in strays):
        return False
    return len(strays) <= 3 or sum(map(len, strays)) * 2 < sum(map(len, written))


def _cut(line: str, starts: tuple[int, ...]) -> list[str]:
    return [line[start:end] for start, end in pairwise((*starts, len(line)))]


def _fixed_rows(lines: Iterable[str], header: Header) -> Iterator[Row]:
    for number, line in enumerate(lines, header.line + 1):
        if PROMPT.match(line):
            continue
        if line.isascii():
            yield number, _cut(line, header.starts)
        else:
            # Slurm pads by bytes, so a name with accents is narrower than its column.
            cells = _cut(line.encode().decode("latin-1"), header.starts)
            by_bytes = [cell.encode("latin-1").decode(errors="ignore") for cell in cells]
            yield number, by_bytes if all(cell[-1:] in " \r\n" for cell in cells[:-1]) else _cut(line, header.starts)


def _csv(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _quoted_rows(lines: Iterable[str], header: Header, warnings: Warnings) -> Iterator[Row]:
    last, ended = header.line, True

    def counted() -> Iterator[str]:
        nonlocal last, ended
        for line in lines:
            last, ended = last + 1, line.endswith(("\n", "\r"))
            stray = header.delimiter not in line and '"' not in line and last == first and PROMPT.match(line)
            yield "\n" if stray else line.rstrip("\r\n").replace("\r", " ") + "\n"

    width = len(header.columns) - (not header.columns[-1])
    first = last + 1
    try:
        for cells in _csv(counted(), header.delimiter):
            if len(cells) < width and last > first:
                raise csv.Error
            if len(cells) < width and not ended and any(cells):
                warnings.add("the last row is cut off, and was left out.", first)
            else:
                yield first, cells if any(cells[len(header.columns) :]) else cells[: len(header.columns)]
            first = last + 1
    except csv.Error as error:
        raise UnreadableError("a quotation mark opens a cell and never closes it.", first) from error


def _unquoted_rows(lines: Iterable[str], header: Header, warnings: Warnings) -> Iterator[Row]:
    """A row that is short goes on in the next line: comments and command lines can hold line breaks."""
    delimiter, width = header.delimiter, len(header.columns)
    parts: list[str] = []
    first = found = size = 0

    def drop_unfinished() -> None:
        if parts:
            warnings.add(f"the row has {found + 1} of the header's {width} cells, and was left out.", first)
            parts.clear()

    for number, line in enumerate(lines, header.line + 1):
        cells = line.split(delimiter)
        if len(cells) >= width:
            drop_unfinished()
            yield number, cells
        elif parts or (line.strip() and not PROMPT.match(line)):
            if not parts:
                first, found, size = number, 0, 0
            parts.append(line)
            found += len(cells) - 1
            size += len(line)
            if found + 1 >= width:
                yield first, "".join(parts).split(delimiter)
                parts.clear()
            elif size > MAX_RECORD_CHARACTERS or not found:
                drop_unfinished()
    drop_unfinished()
