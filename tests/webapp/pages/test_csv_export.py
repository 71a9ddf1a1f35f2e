import csv
import io
from datetime import datetime
from itertools import count
from zoneinfo import ZoneInfo

import pytest

from tests.webapp.pages.evidence import lost_gpu, record, sacct
from tests.webapp.people import signed_in
from webapp.accounts.tokens import create_token
from webapp.pages.csv_export import cell, csv_response


def rows_of(response):
    return list(csv.DictReader(io.StringIO(response.getvalue().decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ("=1+1", "'=1+1"),
        ("\t @SUM(A1)", "'@SUM(A1)"),
        ("\x1b[31m-2+3", "'-2+3"),
        ("\uff1d1", "'\uff1d1"),
        ("name; +cmd\n=2", "name;' +cmd =2"),
        ("lr=-1", "lr=-1"),
        ("hf_" + "a1B" * 10, "[masked]"),
        (-1.234567, "-1.2346"),
        (0, "0"),
        (None, ""),
        (["=a", "b"], "'=a b"),
        (datetime(2026, 3, 2, 12, tzinfo=ZoneInfo("Europe/Berlin")), "2026-03-02 11:00:00"),
    ],
)
def test_a_cell_is_never_a_formula_and_numbers_stay_numbers(value, written):
    assert cell(value) == written


def test_rows_are_sent_before_the_list_has_been_read_to_its_end():
    pieces = iter(csv_response("endless", {"n": lambda n: n}, count()).streaming_content)

    assert (next(pieces) + next(pieces)).startswith("\ufeffn\r\n0\r\n1\r\n".encode())


def test_the_job_list_exports_every_row_that_matches_and_may_be_seen(cluster, send):
    ours = [record(job, name="läuft") for job in range(1, 61)]
    send(cluster, {"sacct.txt": sacct(*ours, record(70, state="COMPLETED"), record(71, account="vision"))})

    rows = rows_of(signed_in("viewer", slurm_accounts=["speech"]).get("/jobs/?outcome=failed&format=csv"))

    assert sorted(int(row["job"]) for row in rows) == list(range(1, 61))
    assert (rows[0]["name"], rows[0]["end_utc"]) == ("läuft", "2026-03-02 11:59:00")


def test_a_filter_that_cannot_be_read_is_explained_rather_than_exported_as_nothing(viewer):
    assert "Enter a valid date" in viewer.get("/jobs/?since=soon&format=csv").text


def test_the_other_lists_export_too(admin, cluster, send):
    upload = send(cluster, lost_gpu())
    create_token("feeder", "ingest", cluster)
    expected = {
        "/import/?": ("status", "done"),
        f"/import/{upload.pk}/?": ("path", "sacct.txt"),
        "/rules/?q=xid+79+pcie+bus+fell": ("id", "xid.79"),
        "/settings/clusters/?": ("name", "alpha"),
        "/settings/people/?": ("role", "admin"),
        "/settings/tokens/?": ("cluster", "alpha"),
    }

    for address, (column, value) in expected.items():
        assert "format=csv" in admin.get(address).text
        assert rows_of(admin.get(f"{address}&format=csv"))[0][column] == value
