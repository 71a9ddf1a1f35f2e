"""Tables in .xlsx workbooks."""

import io
import warnings
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any

import openpyxl

from ingest.readers.archives import open_zip
from ingest.readers.limits import MAX_REPORT_BYTES, MAX_WORKBOOK_BYTES, MIB
from ingest.readers.results import ReadWarnings, UnreadableError, quoted
from ingest.readers.streams import ByteStream
from ingest.readers.tables.table import (
    MAX_HEADER_LINE,
    HeaderTest,
    InputTable,
    TableRow,
    column_keys,
    data_rows,
)

EXCEL_ROWS = 1 << 20
DAMAGED = "it is not a sound .xlsx workbook. Save it again, or as CSV."


def read_workbook(stream: ByteStream, is_header: HeaderTest, notes: ReadWarnings) -> InputTable | None:
    """The first sheet that has a header which `is_header` accepts. A row's line is its number in the sheet."""
    tables = [(sheet.title, table) for sheet in _open(stream) if (table := _table(sheet, is_header))]
    for title, _ in tables[1:]:
        notes.add(f"sheet {quoted(title)} was left out: one sheet of a workbook is read. Save it as a file of its own.")
    return tables[0][1] if tables else None


def _open(stream: ByteStream) -> list[Any]:
    too_large = UnreadableError(
        f"the workbook is over {MAX_REPORT_BYTES // MIB} MiB, or unpacks to far more. Save it as CSV."
    )
    data = stream.read(MAX_REPORT_BYTES + 1)
    if len(data) > MAX_REPORT_BYTES:
        raise too_large
    with open_zip(io.BytesIO(data)) as archive:
        unpacked = sum(entry.file_size for entry in archive.infolist())
    if unpacked > min(MAX_WORKBOOK_BYTES, 16 * MIB + 50 * len(data)):
        raise too_large
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that are not needed here
            return list(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets)
    except Exception as error:  # openpyxl passes on whatever its XML and zip readers raise
        raise UnreadableError(DAMAGED) from error


def _table(sheet: Any, is_header: HeaderTest) -> InputTable | None:
    rows = _rows(sheet)
    for line, cells in islice(rows, MAX_HEADER_LINE):
        columns = [cell.strip() for cell in cells]
        if is_header(column_keys(columns)):
            # A note beside the table is in no column.
            within = ((number, row[: len(columns)]) for number, row in rows)
            return InputTable(columns, line, data_rows(within, columns))
    return None


def _rows(sheet: Any) -> Iterator[TableRow]:
    try:
        sheet.reset_dimensions()  # some writers state a size of one cell
        for number, values in enumerate(islice(sheet.iter_rows(values_only=True), EXCEL_ROWS), 1):
            yield number, [_as_text(value) for value in values]
    except Exception as error:
        raise UnreadableError(DAMAGED) from error


def _as_text(value: object) -> str:
    match value:
        case None:
            return ""
        case datetime():
            # A cell keeps a fraction of a day, which comes back a little beside the second.
            nearest = (value + timedelta(milliseconds=500)).replace(microsecond=0)
            return (nearest if abs(nearest - value) <= timedelta(milliseconds=2) else value).isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, seconds = divmod(round(value.total_seconds()), 60)
            return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case float() if value.is_integer():
            return str(int(value))
        case _:
            return str(value)
