"""The documented CSV and JSON job record, and through it the ways in which tables are saved."""

import json
from datetime import datetime

import pytest

from tests.ingest.readers.examples import JOB_CSV
from tests.ingest.readers.given import read, refusal, utc, workbook

FIRST = ("4242", "FAILED", "café", utc("2026-02-27T14:45:21"), 3, 24)
BOTH = [FIRST, ("4243", "COMPLETED", "eval", utc("2026-03-02T19:45:21"), 256, 2048)]
SEMICOLONS = JOB_CSV.replace(",", ";").replace("02;07", "02,07")
RECORD = {
    "job": 4242,
    "state": "failed",
    "name": "café",
    "end": "2026-02-27T15:45:21+01:00",
    "nodes": ["gpu-[01-02]", "gpu-07"],
    "gpus": 24,
}


def jobs(content):
    reading = read(content)
    assert reading.warnings == ()
    return [(job.job, job.state, job.name, job.end, len(job.nodes), job.gpus) for job in reading.attempts]


SAVED = {
    "clean": JOB_CSV,
    "semicolons": SEMICOLONS,
    "a hint for Excel": "sep=;\n" + SEMICOLONS,
    "byte-order mark": JOB_CSV.encode("utf-8-sig"),
    "UTF-16": JOB_CSV.encode("utf-16"),
    "UTF-16 with no mark": JOB_CSV.encode("utf-16-le"),
    "Windows-1252": JOB_CSV.encode("cp1252"),
    "CRLF": JOB_CSV.replace("\n", "\r\n"),
    "CR": JOB_CSV.replace("\n", "\r"),
    "title": "Jobs of week 9,,,\n\n" + JOB_CSV,
    "other case": JOB_CSV.replace("job,state", "Job ID,STATE").replace("FAILED", "Failed"),
    "empty rows": JOB_CSV.replace("\n", "\n,,,,,,,\n\n"),
    "header repeated": JOB_CSV + JOB_CSV.partition("\n")[0],
    "Markdown fence": f"```csv\n{JOB_CSV}```\n",
    "shell prompts": f"alice@login:~$ cat jobs.csv\n{JOB_CSV}alice@login:~$ ",
    "thousands with points": SEMICOLONS.replace("424", "4.24").replace("2048", "2.048"),
    "thousands with commas": SEMICOLONS.replace("424", "4,24").replace("2048", "2,048"),
    "thousands with spaces": SEMICOLONS.replace("424", "4\xa024").replace("2048", "2\xa0048"),
    "exponents": JOB_CSV.replace("4242", "4.242E+03").replace(",24\n", ",2.40E+01\n"),
    "data frame": JOB_CSV.replace("4242", "4242.0").replace("2048", "2048.0"),
    "day first": JOB_CSV.replace("2026-02-27T", "27/02/2026 ").replace("2026-03-02T", "02/03/2026 "),
    "month first": JOB_CSV.replace("2026-02-27T", "2/27/26 ").replace("2026-03-02T", "3/2/26 "),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(content):
    assert jobs(content) == BOTH


def test_a_workbook_is_read_from_the_sheet_that_has_the_table():
    header = ["Job", "State", "Name", "End", "Nodes", "GPUs"]
    row = [4242, "FAILED", "café", datetime(2026, 2, 27, 14, 45, 21), "gpu-[01-03]", 24.0]

    assert jobs(workbook(Notes=[["see next sheet"]], Jobs=[["Week 9"], [], header, row])) == [FIRST]


@pytest.mark.parametrize(
    "written",
    [
        "2026-02-27 14:45:21",
        "2026-02-27T09:45:21-05:00",
        "2026/2/27 14:45:21",
        "27.02.2026 14:45:21",
        "2/27/2026 2:45:21 PM",
        "27 Feb 2026 14:45:21",
        "Fri Feb 27 2026 16:45:21 GMT+0200 (Eastern European Standard Time)",
        "1772203521",
        "1772203521000",
        "46080,614826389",
    ],
)
def test_a_time_may_be_spelled_in_any_usual_way(written):
    assert read(f"job;state;end\n1;FAILED;{written}\n").attempts[0].end == FIRST[3]


def test_a_later_row_can_show_that_the_day_comes_first():
    attempts = read("job,state,end\n1,FAILED,01/02/2026\n2,FAILED,13/02/2026\n").attempts

    assert [job.end for job in attempts] == [utc("2026-02-01"), utc("2026-02-13")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("job,state,end\n1,FAILED,01/02/2026\n", "line 2: the date '01/02/2026' is ambiguous"),
        ("job,state,end\n1,FAILED,14:45\n", "line 2: '14:45' is not a time."),
        ("job,state\n1.23457E+11,FAILED\n", "line 2: a spreadsheet has rounded the job id"),
        ('job,state,name,user\n1,FAILED,"open,a\n2,FAILED,b,c\n', "line 2: a quotation mark opens a cell"),
        ("fruit,price\npear,2\n", "the table that begins 'fruit,price' is of no known kind."),
        (workbook(Fruit=[["pear", 2]]), "no sheet has the columns"),
    ],
    ids=["ambiguous date", "no date", "rounded id", "open quote", "other table", "other workbook"],
)
def test_nothing_is_guessed(text, message):
    assert message in refusal(text, "jobs.csv")


def test_a_count_of_nodes_is_not_taken_for_the_name_of_one():
    reading = read("job,state,nodes\n1,FAILED,4\n")

    assert reading.attempts[0].nodes == ()
    assert "is a count, not names" in reading.warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORD),
        json.dumps(RECORD, indent=2),
        json.dumps([RECORD]),
        json.dumps({"jobs": [RECORD]}),
        f"```json\n{json.dumps([RECORD], indent=2)}\n```\n",
        f"// exported on Monday\n{json.dumps([RECORD], indent=2)}",
    ],
    ids=["line", "object", "list", "jobs", "Markdown fence", "comment"],
)
def test_json_has_the_fields_of_the_table(text):
    assert jobs(text) == [FIRST]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"jobs": [RECORD]})[:-20], "the JSON is cut off."),
        ('{"jobs": [\n{"job": 1,, }]}', "line 2: the JSON is malformed"),
        ('{"jobs": ' + "[" * 100 + "]" * 100 + "}", "nested more than 64 levels"),
        ("[" * 100_000, "nested more than 64 levels"),
        ('{"colour": "red"}', "JSON of no known kind"),
    ],
    ids=["cut off", "malformed", "deep", "bottomless", "other"],
)
def test_bad_json_is_refused_with_the_cause(text, message):
    assert message in refusal(text)
