"""The times and numbers in a table's cells."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from attribution.times import EPOCH, abbreviation_offsets
from ingest.readers.results import UnreadableError, quoted
from ingest.readers.tables.table import TableRow

NO_TIME = frozenset({"", "unknown", "none", "n/a", "na", "null", "(null)", "nat", "nan", "-", "0"})
YEARS = range(1971, 2200)
UTC_EPOCH, NO_OFFSET = EPOCH.replace(tzinfo=UTC), timedelta()
SPREADSHEET_EPOCH = datetime(1899, 12, 30)
NUMERIC_TIME = re.compile(r"(\d{5}|\d{9,10}|\d{13}|\d{16}|\d{19})(?:[.,](\d+))?", re.ASCII)
YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)", re.ASCII)
YEAR_FIRST = re.compile(r"(\d{4}) ?[/.年] ?(\d\d?) ?[/.月] ?(\d\d?)[日.]?", re.ASCII)
ABBREVIATION = re.compile(r" (?!UTC|GMT)([A-Z]{2,3}[TKB]|WITA)\b(?![-+]\d)", re.ASCII)
# Elsewhere PST is as good as always North America's, but these are in daily use for several zones.
AMBIGUOUS_ZONES = ("CST", "IST", "SST")

SPACERS = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3})")
FULL_WIDTH_DIGITS = {0xFF10 + digit: str(digit) for digit in range(10)}
COUNT = re.compile(r"(\d{1,9}|[1-9]\d{0,2}(?:[.,]\d{3}){1,2})(?:[.,]0{1,2})?", re.ASCII)
EXPONENT = re.compile(r"(\d)(?:[.,](\d+))?[eE]\+0?(\d)", re.ASCII)
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?", re.ASCII)


class DateParser:
    """Reads one table's times. Whether day or month comes first is learned from the table, never guessed."""

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._day_first: bool | None = None

    def settle(self, rows: Iterable[TableRow], columns: Sequence[int]) -> Iterator[TableRow]:
        """Hands the rows on, holding back those from a date such as 01/02/2024 until another shows the order."""
        rows = iter(rows)
        held: list[TableRow] = []
        doubt: UnreadableError | None = None
        for row in rows:
            line, cells = row
            for column in columns:
                if cells[column][4:5] != "-" or cells[column][1:2] == "-":
                    doubt = doubt or self._doubt(cells[column], line)
                    self._learn(cells[column])
            if self._day_first is not None:
                yield from (*held, row)
                yield from rows
                return
            if doubt:
                held.append(row)
            else:
                yield row
        if doubt:
            raise doubt

    def parse(self, text: str, after: datetime | None = None) -> datetime | None:
        """The instant in UTC, or None for Slurm's and spreadsheets' words for no time. Raises ValueError.

        `after` chooses between the two readings of the hour that repeats when summer time ends.
        """
        if len(text) < 8 and text.lower() in NO_TIME:
            return None
        if text[-1:] != "Z" and " " in text and (named := ABBREVIATION.search(text)) and named[1] != "OCT":
            return self._in_named_zone(text, named)
        try:
            written = self._written(text)
            if written.year not in YEARS:
                raise ValueError
            if written.tzinfo:
                return written.astimezone(UTC)
        except (ValueError, ArithmeticError) as error:
            raise _no_time(text) from error
        # As `astimezone` would, in a third of the time.
        moment = UTC_EPOCH + (written - EPOCH - (self._zone.utcoffset(written) or NO_OFFSET))
        if after and moment < after:
            return written.replace(tzinfo=self._zone, fold=1).astimezone(UTC)
        return moment

    def _in_named_zone(self, text: str, named: re.Match[str]) -> datetime:
        try:
            written = self._written(text[: named.start()] + text[named.end() :])
            if written.year not in YEARS:
                raise ValueError
        except (ValueError, ArithmeticError) as error:
            raise _no_time(text) from error
        if written.tzinfo:
            return written.astimezone(UTC)
        offsets = abbreviation_offsets(named[1], written, self._zone)
        if not offsets or (len(offsets) > 1 and named[1] in AMBIGUOUS_ZONES):
            problem = "names several time zones" if offsets else "is no known time zone"
            raise ValueError(f"{named[1]} in {quoted(text)} {problem}. Write an offset, or set the cluster's zone")
        return written.replace(tzinfo=timezone(timedelta(seconds=offsets[0]))).astimezone(UTC)

    def _learn(self, text: str) -> None:
        if (date := YEAR_LAST.match(text)) and (int(date[1]) > 12) != (int(date[3]) > 12):
            self._day_first = int(date[1]) > 12

    def _doubt(self, text: str, line: int | None) -> UnreadableError | None:
        date = YEAR_LAST.match(text)
        # Dates with dots are day first wherever they are used.
        if not date or date[2] == "." or int(date[1]) == int(date[3]) or max(int(date[1]), int(date[3])) > 12:
            return None
        problem = f"the date {quoted(text)} is ambiguous: no other shows whether the day or the month comes first."
        return UnreadableError(f"{problem} Write dates like 2026-02-27.", line)

    def _written(self, text: str) -> datetime:
        if text[4:5] != "-" and (number := NUMERIC_TIME.fullmatch(text)):
            return _from_number(number[1], number[2] or "0")
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            return _spelled_out(self._year_first(text))

    def _year_first(self, text: str) -> str:
        if date := YEAR_FIRST.match(text):
            return f"{date[1]}-{date[2]:0>2}-{date[3]:0>2} {text[date.end() :].lstrip(', T-')}"
        if not (date := YEAR_LAST.match(text)):
            return text
        day_first = self._day_first
        if day_first is None:
            if doubt := self._doubt(text, None):
                raise doubt
            day_first = int(date[3]) <= 12
        day, month = (date[1], date[3]) if day_first else (date[3], date[1])
        year = date[4] if len(date[4]) == 4 else f"20{date[4]}"
        if int(month) > 12:
            raise ValueError
        return f"{year}-{month:0>2}-{day:0>2} {text[date.end() :].lstrip(', T-')}"


def _no_time(text: str) -> ValueError:
    return ValueError(f"{quoted(text)} is not a time. Write times like 2026-02-27T14:45:21")


def _from_number(whole: str, fraction: str) -> datetime:
    """A spreadsheet's count of days, or the epoch's seconds, milliseconds, microseconds or nanoseconds."""
    value = float(f"{whole}.{fraction}")
    if len(whole) == 5:
        return SPREADSHEET_EPOCH + timedelta(seconds=round(value * 86400))
    return datetime.fromtimestamp(value / 10 ** max(len(whole) - 10, 0), UTC)


def _spelled_out(text: str) -> datetime:
    """dateutil fills in what a text leaves out, so it is asked twice, with different fillings."""
    from dateutil import parser

    if len(text) > 80:
        raise ValueError
    # dateutil reads GMT+2 as POSIX does, two hours behind; people and browsers mean ahead.
    text = re.sub(r"\b(?:GMT|UTC)(?=[-+]\d)| \([\w ]+\)$", "", " ".join(text.split()))
    one, other = (
        parser.parse(text, default=filling, tzinfos=_offset) for filling in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if one != other:
        raise ValueError
    return one


def _offset(name: str | None, offset: int | None) -> int | None:
    """dateutil would otherwise take an abbreviation for that of this machine's zone."""
    return offset


def is_count(text: str) -> bool:
    return bool(COUNT.fullmatch(_in_digits(text)))


def parse_count(text: str) -> int:
    """A whole number, in which a comma or a point before three digits can only group thousands."""
    if not (count := COUNT.fullmatch(_in_digits(text))):
        raise ValueError(f"{quoted(text)} is not a whole number")
    return int(count[1].replace(",", "").replace(".", ""))


def _in_digits(text: str) -> str:
    """2.048E+03 has all its digits. 2.05E+03 was rounded, and stays as it is."""
    text = text if text.isascii() else text.translate(FULL_WIDTH_DIGITS)
    if (parts := EXPONENT.fullmatch(text)) and len(fraction := parts[2] or "") >= (places := int(parts[3])):
        return text if fraction[places:].strip("0") else parts[1] + fraction[:places]
    return SPACERS.sub("", text)


def parse_number(text: str, decimal_comma: bool) -> float:
    """`decimal_comma` settles only what reads both ways, such as 1,234."""
    bare = SPACERS.sub("", text).replace("\u2212", "-")
    if grouped := GROUPED.fullmatch(bare):
        mark = grouped[1]
        if bare.count(",") + bare.count(".") > 1 or (mark == ".") == decimal_comma:
            bare = bare.replace(mark, "")
    try:
        return float(bare.replace(",", "."))
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a number") from None


class TrackedTimezone(tzinfo):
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
