"""Reading a file that a test has written, as the product does: unwrapped first, then told from its content."""

from datetime import UTC, datetime
from functools import cache
from io import BytesIO

import openpyxl
import pytest

from attribution.ruleset import load_rules
from ingest.readers.detection import read_file
from ingest.readers.files import SkippedFile, walk_stream
from ingest.readers.results import UnreadableError

rules = cache(load_rules)


def read(content, name="input.txt", zone=UTC):
    files = walk_stream(BytesIO(content.encode() if isinstance(content, str) else content), name)
    file = next(files)
    if isinstance(file, SkippedFile):
        raise UnreadableError(file.reason)
    return read_file(file.name, file.stream, rules(), zone)


def refusal(content, name="input.txt"):
    with pytest.raises(UnreadableError) as refused:
        read(content, name)
    return refused.value.describe(name)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def symptoms(reading):
    return [match.symptom for match in reading.scan.matches]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(saved := BytesIO())
    return saved.getvalue()
