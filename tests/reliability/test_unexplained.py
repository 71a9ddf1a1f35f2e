import pytest

from ingest.models import Attempt
from reliability.models import UnexplainedLine
from reliability.unexplained_errors import commonest_errors, shape_of
from tests.webapp.pages.evidence import lost_gpu, record, sacct, traceback
from tests.webapp.people import signed_in, with_token


@pytest.fixture
def failures(cluster, send):
    records = [record(1), record(2, user="u2", account="vision"), record(3), record(4, state="COMPLETED")]
    outputs = {
        "slurm-1.out": "starting\n3: [rank3]: shardd: fatal: lease 17 on /data/a lost\n" * 3,
        "slurm-2.out": "2026-03-02 11:58:00,123 shardd: fatal: lease 9 on /data/b/c lost\n",
        "slurm-3.out": traceback("KeyError: 'position_ids'"),
        "slurm-4.out": "shardd: fatal: lease 1 on /data/a lost\n",
    }
    send(cluster, {"sacct.txt": sacct(*records), **outputs})


def listed(**filters):
    errors = commonest_errors(UnexplainedLine.objects.all(), **filters)
    return [(error.shape, error.attempts, error.users, error.example.caught) for error in errors]


def test_the_same_error_is_counted_once_an_attempt_and_only_in_failures(failures):
    assert listed() == [("shardd: fatal: lease <number> on <path> lost", 2, 2, True), ("KeyError: '…'", 1, 1, True)]
    assert [shape for shape, *_ in listed(search="POSITION_IDS")] == ["KeyError: '…'"]
    assert listed(cluster="other") == []


def test_a_line_leaves_the_list_when_its_failure_is_explained(cluster, send):
    files = {**lost_gpu(), "slurm-4242.out": "shardd: fatal: lost\n" + lost_gpu()["slurm-4242.out"]}
    syslog = files.pop("syslog/messages")
    send(cluster, files)
    assert listed() == [("shardd: fatal: lost", 1, 1, False)]

    send(cluster, {"syslog/messages": syslog})

    assert listed() == []


def test_a_shape_holds_no_secret():
    assert shape_of("fatal: password=hunter2hunter2 refused") == "fatal: password=[masked] refused"


def test_the_page_and_the_api_count_only_the_jobs_that_one_may_see(failures):
    page = signed_in("viewer", slurm_accounts=["vision"]).get("/rules/unexplained/").text
    results = with_token("viewer", slurm_accounts=["vision"]).get("/api/v1/unexplained/").json()["results"]

    assert ("lease 9 on" in page, "position_ids" in page) == (True, False)
    assert [(each["attempts"], each["attempt"], each["line"]) for each in results] == [
        (1, Attempt.objects.get(job="2").pk, 1)
    ]
