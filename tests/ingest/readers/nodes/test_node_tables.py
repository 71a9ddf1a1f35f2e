from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import pytest

from ingest.readers.nodes import builder
from ingest.readers.nodes.records import NodeRecord, OutageOrigin
from ingest.readers.results import FileKind
from tests.ingest.readers.examples import EVENTS, EVENTS_FIXED, INVENTORY_CSV, OUTAGE_CSV
from tests.ingest.readers.given import read, refusal, utc, workbook

BROKE, MENDED, DRAINED = utc("2026-02-27T14:45:21"), utc("2026-02-28T09:00"), utc("2026-03-02T08:00")
SAVED = {
    "clean": OUTAGE_CSV,
    "German Excel": (
        "Ausfälle;;;;\r\nNode;Start;End;Reason;Planned\r\n"
        "gpu-01;27.02.2026 14:45:21;28.02.2026 09:00;Xid\xa079;\r\ngpu-02;02.03.2026 08:00;;Firmware;WAHR\r\n;;;;\r\n"
    ).encode("cp1252"),
    "Unicode text": OUTAGE_CSV.replace(",", "\t").encode("utf-16"),
    "other names": OUTAGE_CSV.replace("node,start,end,reason", "Host Name,Start Time,End Time,Cause"),
    "a word for open": OUTAGE_CSV.replace("Z,,", "Z,Ongoing,"),
    "a sum below": OUTAGE_CSV + "Total,,,2,\n",
    "a job beside": OUTAGE_CSV.replace("\n", ",7\n").replace("planned,7", "planned,job"),
    "Markdown": "".join(f"| {row.replace(',', ' | ')} |\n" for row in OUTAGE_CSV.splitlines()),
    "workbook": workbook(
        Outages=[
            ["Node", "Start date", "Start time", "End", "Reason", "Planned?"],
            ["gpu-01", date(2026, 2, 27), time(14, 45, 21), datetime(2026, 2, 28, 9), "Xid 79"],
            ["gpu-02", date(2026, 3, 2), time(8), None, "Firmware", True],
        ]
    ),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_outages_read_the_same_however_they_were_saved(content):
    reading = read(content)

    assert [(one.node, one.start, one.end, one.reason, one.planned) for one in reading.outages] == [
        ("gpu-01", BROKE, MENDED, "Xid 79", None),
        ("gpu-02", DRAINED, None, "Firmware", True),
    ]
    assert (reading.kind, reading.outages[0].origin, reading.warnings) == (FileKind.NODE_STATES, OutageOrigin.TABLE, ())


def test_a_reason_may_hold_a_comma_without_quotes():
    assert read(OUTAGE_CSV.replace("Firmware", "BIOS, BMC")).outages[1].reason == "BIOS, BMC"


def test_times_without_a_zone_are_the_clusters():
    assert read(OUTAGE_CSV.replace("Z", ""), zone=ZoneInfo("Asia/Tokyo")).outages[1].start == utc("2026-03-01T23:00")


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("gpu-09,2026-03-02,2026-03-01,x,", "the outage of 'gpu-09' ends before it starts."),
        ("gpu-09,,2026-03-01,x,", "the outage of 'gpu-09' has no start."),
        ("gpu-09,2026-03-01,#REF!,x,", "'#REF!' is not a time."),
        (",2026-03-01,,x,", "the node's name is missing."),
        ("the big one,2026-03-01,,x,", "'the big one' is not a node's name"),
    ],
)
def test_a_bad_row_is_reported_by_line_and_the_others_are_kept(row, problem):
    reading = read(f"{OUTAGE_CSV}{row}\n")

    assert len(reading.outages) == 2
    assert reading.warnings[0].startswith(f"line 4: {problem}")


def test_an_unknown_answer_under_planned_keeps_the_outage_and_says_so():
    reading = read(OUTAGE_CSV.replace("yes", "maybe"))

    assert reading.outages[1].planned is None
    assert reading.warnings == ("line 3: 'maybe' under planned is neither yes nor no, and was ignored.",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node,start,reason\ngpu-01,2026-03-01,x\n", "line 1: no end column."),
        ("node,start,end\ngpu-01,01/02/2026,03/02/2026\n", "line 2: the date '01/02/2026' is ambiguous"),
        ("node,gpus,start,end\ngpu-01,8,2026-01-15,\n", "line 1: it could list outages or nodes in service."),
        ("node,start,end\ngpu-01,soon,\n", "line 2: 'soon' is not a time."),
        ("TimeStart|TimeEnd|Reason\n2026-03-01|Unknown|x\n", "line 1: no node column."),
        ("node,gpus\n", "it lists no nodes."),
    ],
)
def test_a_table_that_cannot_be_used_is_refused_with_the_cause(text, message):
    assert message in refusal(text, "table.csv")


def test_host_lists_cannot_multiply_into_records_without_end(monkeypatch):
    monkeypatch.setattr(builder, "MAX_NODE_RECORDS", 150)

    assert "more than 150 times" in refusal("node,start,end\n" + "gpu-[1-100],2026-03-01,\n" * 2)


def test_a_table_of_jobs_is_not_taken_for_outages():
    assert (
        read("job,state,node,start,end,reason\n1,FAILED,gpu-01,2026-03-01,2026-03-02,x\n").kind is FileKind.JOB_RECORDS
    )


def test_an_inventory_gives_each_node_of_a_list_and_leaves_out_the_sum():
    reading, since = read(INVENTORY_CSV + "Total,20,,,\n"), utc("2026-01-15")

    assert (reading.kind, reading.listed_nodes()) == (FileKind.INVENTORY, {"gpu-01", "gpu-02", "gpu-03"})
    assert reading.nodes[1:] == (
        NodeRecord(node="gpu-02", gpus=8, rack="12", in_service_from=since, line=2),
        NodeRecord(node="gpu-03", gpus=4, rack="r2", in_service_from=since, in_service_to=utc("2026-06-30"), line=3),
    )


def test_sacctmgr_gives_the_events_of_nodes_and_not_those_of_the_cluster():
    reading = read(EVENTS)

    assert [(one.node, one.start, one.end, one.state, one.reason, one.who) for one in reading.outages] == [
        ("gpu-01", BROKE, MENDED, "DOWN+NOT_RESPONDING", "Not responding", "slurm"),
        ("gpu-02", DRAINED, None, "DRAIN", "NHC: mount|disk", "root"),
    ]
    assert (reading.outages[0].origin, reading.warnings) == (OutageOrigin.ACCOUNTING, ())


def test_in_fixed_width_a_cut_reason_is_marked_and_a_cut_name_is_left_out():
    reading = read(EVENTS_FIXED)

    assert [(one.node, one.reason, one.reason_cut, one.who) for one in reading.outages] == [
        ("gpu-01", "Not responding", False, "slurm"),
        ("gpu-02", "NHC: mount is", True, "root"),
    ]
    assert reading.warnings[0].startswith("line 6: the node's name 'gpu-rack1+' is cut off.")


def test_events_of_several_clusters_come_with_a_warning():
    assert "several clusters" in read(EVENTS.replace("alpha|gpu-02", "beta|gpu-02")).warnings[0]
