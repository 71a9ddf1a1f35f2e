"""The abbreviations of time zones, against tzdata."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from attribution.times import ZONE_OFFSETS, abbreviation_offsets, find_stamp
from ingest.readers.tables.cells import DateParser

TIMES = [datetime(2025, month, 15, tzinfo=ZoneInfo(zone)) for zone in available_timezones() for month in (1, 7)]
NAMED = [time for time in TIMES if time.tzname().isupper() and time.tzname() not in ("UTC", "GMT")]
CUBA = {("CST", -5 * 3600), ("CDT", -4 * 3600)}
# Older systems still write these, and Singapore's are in daily use.
RETIRED = {("MET", 3600), ("MEST", 2 * 3600), ("SGT", 8 * 3600), ("SST", 8 * 3600)}


def test_the_table_has_the_offsets_that_tzdata_has():
    in_tzdata = {(time.tzname(), time.utcoffset().total_seconds()) for time in NAMED}

    assert {(name, offset) for name in ZONE_OFFSETS for offset in ZONE_OFFSETS[name]} == (in_tzdata - CUBA) | RETIRED


def test_the_clusters_own_zone_says_what_its_abbreviation_means():
    for time in NAMED:
        assert abbreviation_offsets(time.tzname(), time.replace(tzinfo=None), time.tzinfo) == (
            time.utcoffset().total_seconds(),
        )


def test_logs_and_tables_read_an_abbreviation_alike():
    for name in (name for name, offsets in ZONE_OFFSETS.items() if len(offsets) == 1):
        written, meant = (
            f"2026-03-02 12:00:00 {name}",
            datetime(2026, 3, 2, 12, tzinfo=UTC).timestamp() - ZONE_OFFSETS[name][0],
        )

        assert (find_stamp(written).seconds, DateParser(UTC).parse(written).timestamp()) == (meant, meant)
