from datetime import UTC

import pytest

from ingest.readers.results import UnreadableError
from ingest.readers.tables.cells import DateParser, is_count, parse_count, parse_number
from tests.ingest.readers.given import utc


@pytest.mark.parametrize("text", ["2048", "2,048", "2.048", "2 048", "2048.0", "2.048,00", "2.048E+03", "2,048.000"])
def test_a_count_is_read_however_it_is_grouped(text):
    assert parse_count(text) == 2048


@pytest.mark.parametrize("text", ["15_0", "2.05E+03", "2.5", "1.234,500", "-8", "NaN", "9,9E+99", ""])
def test_an_array_task_a_fraction_or_a_rounded_number_is_no_count(text):
    assert not is_count(text)


@pytest.mark.parametrize(
    ("text", "with_points", "with_commas"),
    [("1,234", 1234, 1.234), ("1.234", 1.234, 1234), ("0,123", 0.123, 0.123), ("1,234.5", 1234.5, 1234.5)],
)
def test_the_tables_decimal_mark_decides_only_what_reads_both_ways(text, with_points, with_commas):
    assert parse_number(text, decimal_comma=False) == with_points
    assert parse_number(text, decimal_comma=True) == with_commas


def test_a_zone_is_heeded_after_a_month_that_looks_like_one():
    assert DateParser(UTC).parse("27 OCT 2026 14:45 JST") == utc("2026-10-27T05:45:00")


def test_an_ambiguous_date_is_refused_by_name():
    with pytest.raises(UnreadableError, match="'01/02/2026 14:45' is ambiguous"):
        DateParser(UTC).parse("01/02/2026 14:45")


def test_a_date_against_the_order_of_its_table_is_refused():
    dates = DateParser(UTC)
    list(dates.learn_order([(2, ["27/02/2026"])], [0]))

    assert dates.parse("01/02/2026") == utc("2026-02-01T00:00:00")
    with pytest.raises(ValueError, match="is not a time"):
        dates.parse("02/27/2026")
