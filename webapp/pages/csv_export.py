"""Any list as a streamed CSV file that is safe to open in a spreadsheet.

A list's view answers `?format=csv` with `csv_response`, under the same filters, and its template includes
components/csv_link.html.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import chain
from operator import attrgetter
from typing import TypeVar

from django.db.models import QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header
from more_itertools import chunked

from attribution.masking import mask_secrets, sanitize

RowT = TypeVar("RowT")
Columns = Mapping[str, Callable[[RowT], object]]

BATCH_SIZE = 1000
MAX_CELL_LENGTH = 32_000  # Excel takes 32,767 characters
BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not read UTF-8
# Where the list separator is a semicolon, a spreadsheet starts a new cell after each. The last four are full-width.
_FORMULA_START = re.compile(r"(^|;)(?=[ \"]*[-+=@\uff0d\uff0b\uff1d\uff20])")


def wants_csv(request: HttpRequest) -> bool:
    return request.GET.get("format") == "csv"


def attributes(*names: str, **renamed: str) -> Columns[object]:
    """Columns that show a row's attributes: `attributes("job", cluster="cluster.name")`."""
    return {heading: attrgetter(path) for heading, path in ({name: name for name in names} | renamed).items()}


def csv_response(name: str, columns: Columns[RowT], rows: Iterable[RowT]) -> StreamingHttpResponse:
    """`columns` maps each heading to what it shows of a row. Times are written in UTC: end their headings in _utc."""
    each = rows.iterator(BATCH_SIZE) if isinstance(rows, QuerySet) else rows
    cells = ([cell(value_of(row)) for value_of in columns.values()] for row in each)
    disposition = content_disposition_header(True, f"{re.sub(r'[^A-Za-z0-9._-]+', '-', mask_secrets(name))}.csv")
    return StreamingHttpResponse(
        chain([BYTE_ORDER_MARK], _csv_chunks(chain([[cell(heading) for heading in columns]], cells))),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": disposition},
    )


def cell(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return str(round(value, 4))
        case int() | Decimal():
            return str(value)
        case datetime():
            return value.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "seconds")
        case date():
            return value.isoformat()
        case list() | tuple():
            return _safe_text(" ".join(map(str, value)))
        case _:
            return _safe_text(str(value))


def _safe_text(text: str) -> str:
    one_line = " ".join(sanitize(text).split())
    return _FORMULA_START.sub(r"\1'", one_line)[:MAX_CELL_LENGTH]


def _csv_chunks(rows: Iterable[list[str]]) -> Iterator[str]:
    for some in chunked(rows, BATCH_SIZE):
        piece = io.StringIO()
        csv.writer(piece).writerows(some)
        yield piece.getvalue()
