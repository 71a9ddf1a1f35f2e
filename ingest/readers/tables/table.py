"""A table's header and rows, and tables in text: delimited, or in fixed-width columns over a row of dashes."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, pairwise

from msgspec import Struct

from ingest.readers.limits import MAX_RECORD_CHARACTERS
from ingest.readers.results import ReadWarnings, UnreadableError
from ingest.readers.streams import JOB_ERROR, PROMPT, ByteStream, TextSample, is_content, preamble_length, read_lines

NOT_IN_KEYS = re.compile(r"[\W_]+")
SEPARATOR_CELL = re.compile(r"[-=+:]{2,}")

TableRow = tuple[int, list[str]]  # the line on which it begins, and its trimmed cells
HeaderTest = Callable[[Sequence[str]], bool]  # given column keys

MAX_HEADER_LINE = 40
SPREADSHEET_DELIMITERS = ("\t", ";", ",")
PUNCTUATION = re.compile(r"(?<=\w)[^\w\s\"']{1,4}(?=\w)")
DASHES = re.compile(r" *-{2,}(?: +-+)+ *")


class InputTable(Struct, frozen=True, dict=True):
    """`rows` can be read once. No row is shorter than the header; a row is longer if a cell held the delimiter."""

    columns: list[str]
    line: int  # of the header
    rows: Iterator[TableRow]
    delimiter: str = ""
    is_fixed_width: bool = False

    @cached_property
    def keys(self) -> list[str]:
        return column_keys(self.columns)

    def find(self, *keys: str) -> int | None:
        """The position of the first of the given columns that the table has."""
        return next((self.keys.index(key) for key in keys if key in self.keys), None)


class TableHeader(Struct, frozen=True):
    line: int
    columns: list[str]
    delimiter: str = ""
    quoted: bool = False  # by CSV's rules; Slurm's tools quote nothing
    starts: tuple[int, ...] = ()  # of fixed-width columns


def column_keys(columns: Iterable[str]) -> list[str]:
    """`Job ID`, `job_id` and `JOBID` are one column."""
    return [NOT_IN_KEYS.sub("", column).lower() for column in columns]


def data_rows(rows: Iterable[TableRow], columns: list[str]) -> Iterator[TableRow]:
    """Trim and pad the rows, and drop empty rows, separator lines and repeats of the header."""
    width = len(columns)
    for line, written in rows:
        cells = list(map(str.strip, written))
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        first = next(filter(None, cells), "")
        if not first or cells == columns:
            continue
        if first[0] in "-=+:" and all(SEPARATOR_CELL.fullmatch(cell) for cell in cells if cell):
            continue
        yield line, cells


def find_header(sample: TextSample, is_header: HeaderTest) -> TableHeader | None:
    """The header that `is_header` accepts, if the text is that table and not a log with a table in it."""
    lines = sample.lines
    for index, line in enumerate(lines[: preamble_length(lines[: MAX_HEADER_LINE - 1]) + 1]):
        if not line.strip() or PROMPT.match(line):
            continue
        below = lines[index + 1 :]
        for header in _header_candidates(index + 1, line, below[0] if below else ""):
            if is_header(column_keys(header.columns)) and _rows_fit_header(header, below):
                return header
    return None


def read_text_table(stream: ByteStream, header: TableHeader, warnings: ReadWarnings) -> InputTable:
    lines = islice(read_lines(stream), header.line, None)
    if header.starts:
        rows = _fixed_rows(lines, header)
    elif header.quoted:
        rows = _quoted_rows(lines, header, warnings)
    else:
        rows = _unquoted_rows(lines, header, warnings)
    return InputTable(
        header.columns, header.line, data_rows(rows, header.columns), header.delimiter, bool(header.starts)
    )


def _header_candidates(number: int, line: str, below: str) -> Iterator[TableHeader]:
    """The ways in which a line could be a header, likeliest first."""
    if DASHES.fullmatch(below):
        starts = (0, *(dashes.start() for dashes in list(re.finditer("-+", below))[1:]))
        yield TableHeader(number, [cell.strip() for cell in _cut(line, starts)], starts=starts)
    commonest = [mark for mark, _ in Counter(PUNCTUATION.findall(line)).most_common(1) if mark not in "-./:=()"]
    for delimiter in sorted(dict.fromkeys([*commonest, "|", *SPREADSHEET_DELIMITERS]), key=line.count, reverse=True):
        if delimiter not in line:
            continue
        quoted = delimiter in SPREADSHEET_DELIMITERS or (len(delimiter) == 1 and '"' in line)
        try:
            cells = next(_csv([line], delimiter)) if quoted else line.split(delimiter)
        except csv.Error:
            continue
        yield TableHeader(number, [cell.strip() for cell in cells], delimiter, quoted)


def _rows_fit_header(header: TableHeader, below: list[str]) -> bool:
    """Whether the lines below are the table's rows. A job that prints a table goes on to print other things."""
    written = [line for line in below if is_content(line)]
    if header.starts:
        gaps = [start - 1 for start in header.starts[1:]]
        misfits = [line for line in written if len(line) < gaps[0] or any(line[gap : gap + 1].strip() for gap in gaps)]
    else:
        misfits = [line for line in written if header.delimiter not in line]
    if len(misfits) * 10 > len(written) and any(JOB_ERROR.search(line[:500]) for line in misfits):
        return False
    return len(misfits) <= 3 or sum(map(len, misfits)) * 2 < sum(map(len, written))


def _cut(line: str, starts: tuple[int, ...]) -> list[str]:
    return [line[start:end] for start, end in pairwise((*starts, len(line)))]


def _fixed_rows(lines: Iterable[str], header: TableHeader) -> Iterator[TableRow]:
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


def _quoted_rows(lines: Iterable[str], header: TableHeader, warnings: ReadWarnings) -> Iterator[TableRow]:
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


def _unquoted_rows(lines: Iterable[str], header: TableHeader, warnings: ReadWarnings) -> Iterator[TableRow]:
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
        elif parts or (is_content(line)):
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
