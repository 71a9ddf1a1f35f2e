"""The times and numbers in a table's cells."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache

from attribution.times import EPOCH, abbreviation_offsets
from ingest.readers.results import UnreadableError, quoted
from ingest.readers.tables.table import TableRow

NO_TIME = frozenset({"", "unknown", "none", "n/a", "na", "null", "(null)", "nat", "nan", "-", "0"})
YEARS = range(1971, 2200)
UTC_EPOCH, NO_OFFSET = EPOCH.replace(tzinfo=UTC), timedelta()
SPREADSHEET_EPOCH = datetime(1899, 12, 30)
NUMERIC_TIME = re.compile(r"(\d{5}|\d{9,10}|\d{13}|\d{16}|\d{19})(?:[.,](\d+))?", re.ASCII)
YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)[, T-]*", re.ASCII)
YEAR_FIRST = re.compile(r"^(\d{4}) ?[/.年] ?(\d\d?) ?[/.月] ?(\d\d?)[日.]?[, T-]*", re.ASCII)
ABBREVIATION = re.compile(r" (?!UTC|GMT|OCT\b)([A-Z]{2,3}[TKB]|WITA)\b(?![-+]\d)", re.ASCII)
# Elsewhere PST is as good as always North America's, but these are in daily use for several zones.
AMBIGUOUS_ZONES = ("CST", "IST", "SST")

THOUSANDS_SPACE = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3})")
# Decimal would also take the array task 15_0 for 150.
COUNT = re.compile(r"\d[\d.,]{0,20}(?:[eE]\+\d\d?)?")
MAX_COUNT = 999_999_999
DECIMAL_POINT_LOCALE, DECIMAL_COMMA_LOCALE = "en", "de"


class DateParser:
    """Parses one table's times. Whether day or month comes first is learned from the table, never guessed."""

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._day_first: bool | None = None

    def learn_order(self, rows: Iterable[TableRow], columns: Sequence[int]) -> Iterator[TableRow]:
        """Yield the rows. From a date such as 01/02/2024 on, they are held back until another date shows the order."""
        rows = iter(rows)
        held: list[TableRow] = []
        ambiguity: UnreadableError | None = None
        for row in rows:
            line, cells = row
            for column in columns:
                if date := YEAR_LAST.match(cells[column]):
                    ambiguity = ambiguity or _ambiguity(date, line)
                    if (int(date[1]) > 12) != (int(date[3]) > 12):
                        self._day_first = int(date[1]) > 12
            if self._day_first is not None:
                yield from (*held, row)
                yield from rows
                return
            if ambiguity:
                held.append(row)
            else:
                yield row
        if ambiguity:
            raise ambiguity

    def parse(self, text: str, after: datetime | None = None) -> datetime | None:
        """The instant in UTC, or None for Slurm's and spreadsheets' words for no time. Raises ValueError.

        In the hour that repeats when summer time ends, the earlier instant is taken unless it is before `after`.
        """
        if len(text) < 8 and text.lower() in NO_TIME:
            return None
        abbreviation = ABBREVIATION.search(text) if " " in text and text[-1] != "Z" else None
        try:
            written = self._as_written(text.replace(abbreviation[0], "", 1) if abbreviation else text)
            if written.year not in YEARS:
                raise ValueError
            if written.tzinfo:
                return written.astimezone(UTC)
        except (ValueError, ArithmeticError) as error:
            raise ValueError(f"{quoted(text)} is not a time. Write times like 2026-02-27T14:45:21") from error
        if abbreviation:
            return UTC_EPOCH + (written - EPOCH - self._offset_of(abbreviation[1], written, text))
        # This gives what `astimezone` would, in a third of the time.
        moment = UTC_EPOCH + (written - EPOCH - (self._zone.utcoffset(written) or NO_OFFSET))
        if after and moment < after:
            return written.replace(tzinfo=self._zone, fold=1).astimezone(UTC)
        return moment

    def _offset_of(self, abbreviation: str, written: datetime, text: str) -> timedelta:
        offsets = abbreviation_offsets(abbreviation, written, self._zone)
        if not offsets or (len(offsets) > 1 and abbreviation in AMBIGUOUS_ZONES):
            problem = "names several time zones" if offsets else "is no known time zone"
            raise ValueError(f"{abbreviation} in {quoted(text)} {problem}. Write an offset, or set the cluster's zone")
        return timedelta(seconds=offsets[0])

    def _as_written(self, text: str) -> datetime:
        if text[4:5] != "-" and (number := NUMERIC_TIME.fullmatch(text)):
            return _from_number(number[1], number[2] or "0")
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            if not (date := YEAR_LAST.match(text)):
                return _parse_with_dateutil(YEAR_FIRST.sub(r"\1-\2-\3 ", text))
        if self._day_first is None and (ambiguity := _ambiguity(date, None)):
            raise ambiguity
        day_first = int(date[3]) <= 12 if self._day_first is None else self._day_first
        if int(date[3] if day_first else date[1]) > 12:
            raise ValueError  # dateutil would swap the day and the month for this one date
        return _parse_with_dateutil(f"{date[1]}/{date[3]}/{date[4]} {text[date.end() :]}", day_first=day_first)


class TrackedTimezone(tzinfo):
    """A time zone that records whether a reader needed it."""

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self.was_needed = False  # some time gave no zone of its own

    def utcoffset(self, moment: datetime | None) -> timedelta | None:
        self.was_needed = True
        return self._zone.utcoffset(moment)

    def dst(self, moment: datetime | None) -> timedelta | None:
        return self._zone.dst(moment)

    def tzname(self, moment: datetime | None) -> str | None:
        return self._zone.tzname(moment)

    def fromutc(self, moment: datetime) -> datetime:
        return self._zone.fromutc(moment.replace(tzinfo=self._zone))


def is_count(text: str) -> bool:
    return _count(text) is not None


def parse_count(text: str) -> int:
    """A whole number, in which a comma or a point before three digits can only group thousands."""
    if (count := _count(text)) is None:
        raise ValueError(f"{quoted(text)} is not a whole number")
    return count


def parse_number(text: str, decimal_comma: bool) -> float:
    """`decimal_comma` decides only a number that reads both ways, such as 1,234."""
    bare = THOUSANDS_SPACE.sub("", text).replace("\u2212", "-").removeprefix("+")
    with suppress(ValueError):
        if "," not in bare and not decimal_comma:
            return float(bare)  # most cells, and many times quicker than Babel
    locales = (DECIMAL_POINT_LOCALE, DECIMAL_COMMA_LOCALE)
    for value in _parse_with_babel(bare, *(reversed(locales) if decimal_comma else locales)):
        return float(value)
    raise ValueError(f"{quoted(text)} is not a number")


def _from_number(whole: str, fraction: str) -> datetime:
    """A spreadsheet's count of days, or the epoch's seconds, milliseconds, microseconds or nanoseconds."""
    value = float(f"{whole}.{fraction}")
    if len(whole) == 5:
        return SPREADSHEET_EPOCH + timedelta(seconds=round(value * 86400))
    return datetime.fromtimestamp(value / 10 ** max(len(whole) - 10, 0), UTC)


def _ambiguity(date: re.Match[str], line: int | None) -> UnreadableError | None:
    """The error to raise if no other date shows the order. Dates with dots are day first wherever they are used."""
    if date[2] == "." or int(date[1]) == int(date[3]) or max(int(date[1]), int(date[3])) > 12:
        return None
    problem = f"the date {quoted(date.string)} is ambiguous: no other shows whether the day or the month comes first."
    return UnreadableError(f"{problem} Write dates like 2026-02-27.", line)


def _parse_with_dateutil(text: str, *, day_first: bool = False) -> datetime:
    """dateutil fills in the parts that a text leaves out. Two different defaults show whether it had to."""
    from dateutil import parser

    if len(text) > 80:
        raise ValueError
    # dateutil reads GMT+2 as POSIX does, two hours behind; people and browsers mean ahead.
    text = re.sub(r"\b(?:GMT|UTC)(?=[-+]\d)| \([\w ]+\)$", "", " ".join(text.split()))
    one, other = (
        # Without `tzinfos`, dateutil may take an abbreviation for that of this machine's zone.
        parser.parse(text, default=default, dayfirst=day_first, tzinfos=lambda _, offset: offset)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if one != other:
        raise ValueError
    return one


def _parse_with_babel(text: str, *locales: str) -> Iterator[Decimal]:
    """The number's value in each of the locales in which it is well formed."""
    from babel.numbers import parse_decimal

    for locale in locales:
        with suppress(ValueError, ArithmeticError):
            yield parse_decimal(text, locale, strict=True)


@lru_cache(maxsize=1024)
def _count(text: str) -> int | None:
    if text.isdecimal() and len(text) < 10:
        return int(text)
    if not COUNT.fullmatch(text := THOUSANDS_SPACE.sub("", text)):
        return None
    values = _parse_with_babel(text, DECIMAL_POINT_LOCALE, DECIMAL_COMMA_LOCALE)
    # 2.048E+03 has all its digits. 2.05E+03 has a positive exponent: a spreadsheet rounded it.
    whole = (int(value) for value in values if value == int(value) and int(value.as_tuple().exponent) <= 0)
    count = max(whole, default=None)
    return count if count is not None and count <= MAX_COUNT else None
