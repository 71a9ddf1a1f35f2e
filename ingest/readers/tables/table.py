"""A table, however it was saved."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from functools import cached_property

from msgspec import Struct

NOT_IN_KEYS = re.compile(r"[\W_]+")
RULE = re.compile(r"[-=+:]{2,}")

Row = tuple[int, list[str]]  # the line on which it begins, and its trimmed cells
HeaderTest = Callable[[Sequence[str]], bool]  # given column keys


class Layout(StrEnum):
    DELIMITED = "delimited"
    FIXED_WIDTH = "fixed width"
    WORKBOOK = "workbook"


class Table(Struct, frozen=True, dict=True):
    """`rows` can be read once. No row is shorter than the header; one is longer if a cell held the delimiter."""

    columns: list[str]
    line: int  # of the header
    rows: Iterator[Row]
    layout: Layout
    delimiter: str = ""

    @cached_property
    def keys(self) -> list[str]:
        return column_keys(self.columns)

    def find(self, *keys: str) -> int | None:
        """The position of the first of these columns that the table has."""
        return next((self.keys.index(key) for key in keys if key in self.keys), None)


def column_keys(columns: Iterable[str]) -> list[str]:
    """`Job ID`, `job_id` and `JOBID` are one column."""
    return [NOT_IN_KEYS.sub("", column).lower() for column in columns]


def data_rows(rows: Iterable[Row], columns: list[str]) -> Iterator[Row]:
    """Trims and pads rows, and drops those that are empty, a rule, or the header again."""
    width = len(columns)
    for line, written in rows:
        cells = list(map(str.strip, written))
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        first = next(filter(None, cells), "")
        if not first or cells == columns:
            continue
        if first[0] in "-=+:" and all(RULE.fullmatch(cell) for cell in cells if cell):
            continue
        yield line, cells
