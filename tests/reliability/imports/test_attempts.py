"""A log without times goes to the attempt that it came with."""

import msgspec
import pytest

from ingest.imports.records import stored_records
from ingest.models import Stream, UploadFile
from tests.reliability.imports.given import HEADER, XID, figures, folder, one_by_one, row, verdicts
from tests.webapp.cli.running import run
from tests.webapp.pages.evidence import timeouts
from tests.webapp.people import signed_in

ORDERS = pytest.mark.parametrize("order", [list, reversed])
LOG = "slurm-600.out"


def readable_by(account):
    viewer = signed_in("viewer", slurm_accounts=[account])
    answers = (viewer.get(f"/api/v1/logs/{stream.pk}/content/") for stream in Stream.objects.all())
    return "".join(answer.getvalue().decode() for answer in answers if answer.status_code == 200)


@ORDERS
def test_a_requeue_does_not_erase_the_fault_before_it(send, cluster, order):
    for number in order([1, 2]):
        send(cluster, folder("requeue-loses-fault", number))

    assert (verdicts(cluster), figures(cluster)["failures"]) == (["hardware", "none"], 1)


@ORDERS
def test_a_log_that_is_imported_again_beside_a_later_record_stays_where_it_was(send, cluster, order):
    first, second = folder("requeue-loses-fault", 1), folder("requeue-loses-fault", 2)

    for files in order([first, second | {LOG: first[LOG]}]):
        send(cluster, files)

    assert verdicts(cluster) == ["hardware", "none"]


def test_a_log_that_a_requeue_appended_to_is_parted_where_it_had_ended(send, cluster):
    first, second = folder("requeue-loses-fault", 1), folder("requeue-loses-fault", 2)

    send(cluster, first)
    send(cluster, second | {LOG: first[LOG] + "Loading\n" + second[LOG]})

    assert list(Stream.objects.get(path=LOG).output_ranges.order_by("first_line").values_list("first_line")) == [
        (1,),
        (8,),
    ]
    assert verdicts(cluster) == ["hardware", "none"]


@ORDERS
@pytest.mark.parametrize("sent", [lambda *folders: folders, one_by_one], ids=["by folder", "by file"])
def test_neither_of_two_teams_with_one_job_id_reads_the_others_log(send, cluster, order, sent):
    for files in order(sent(folder("reused-id", 1), folder("reused-id", 2))):
        send(cluster, files)

    assert verdicts(cluster) == ["hardware", "none"]
    assert (readable_by("teama"), readable_by("teamb")) == tuple(
        folder("reused-id", n)["slurm-500.out"] for n in (1, 2)
    )


@ORDERS
def test_nor_when_one_log_begins_as_the_other_does(send, cluster, order):
    texts = {1: "Loading\n", 2: "Loading\nbob's data\n"}

    for number in order([1, 2]):
        send(cluster, folder("reused-id", number) | {"slurm-500.out": texts[number]})

    assert (readable_by("teama"), readable_by("teamb")) == (texts[1], texts[2])


def test_a_log_with_times_but_no_year_is_not_of_the_next_job_with_its_id(send, cluster):
    march, december = (
        row("2026-03-02T10:00:00", "2026-03-02T12:00:00"),
        row("2026-12-01T10:00:00", "2026-12-01T12:00:00", user="bob", account="b"),
    )

    send(cluster, {"sacct.txt": HEADER + march + december, "slurm-7.out": timeouts()})

    assert (readable_by("a"), readable_by("b")) == (timeouts(), "")


def test_a_log_from_months_before_the_only_record_waits_for_its_own(send, cluster):
    log = "slurmstepd: error: *** JOB 7 ON g-01 CANCELLED AT 2026-03-02T11:00:00 ***\n"
    send(cluster, {"slurm-7.out": log})
    provisional = cluster.attempts.get()

    send(cluster, {"sacct.txt": HEADER + row("2026-12-01T10:00:00", "2026-12-01T12:00:00", user="bob", account="b")})
    assert readable_by("b") == ""
    send(cluster, {"sacct.txt": HEADER + row("2026-03-02T10:00:00", "2026-03-02T11:00:00")})

    assert (readable_by("a"), cluster.attempts.get(user="ann").pk, cluster.attempts.count()) == (log, provisional.pk, 2)


@ORDERS
def test_a_kernel_log_without_times_serves_only_the_attempt_that_it_came_with(send, cluster, order):
    first = {
        "sacct.txt": HEADER + row("2026-03-02T10:00:00", "2026-03-02T11:00:00"),
        "g-01/dmesg": f"[ 8812.402113] {XID[8:]}",
    }
    second = {"sacct.txt": HEADER + row("2026-03-02T11:05:00", "2026-03-02T12:00:00")}

    for files in order([first, second]):
        send(cluster, files)

    assert verdicts(cluster) == ["hardware", "unattributed"]


@ORDERS
@pytest.mark.parametrize("case", ["requeue-loses-fault", "reused-id"])
def test_rebuild_places_the_logs_of_a_release_that_did_not_keep_what_they_came_with(send, cluster, case, order):
    for number in order([1, 2]):
        send(cluster, folder(case, number))
    job = cluster.jobs.get()
    cluster.jobs.update(records=msgspec.json.encode([(one.record, one.stream_id) for one in stored_records(job)]))
    UploadFile.objects.update(lines=None)

    assert run("rebuild").exit_code == 0

    assert verdicts(cluster) == ["hardware", "none"]


@ORDERS
def test_a_requeue_is_one_run_though_only_one_record_names_the_account(send, cluster, order):
    first = row("2026-03-02T10:00:00", "2026-03-02T11:00:00", "NODE_FAIL")
    second = row("2026-03-02T11:05:00", "2026-03-02T12:00:00", "COMPLETED", account="")

    for text in order([first, second]):
        send(cluster, {"sacct.txt": HEADER + text})

    assert (cluster.runs.count(), set(cluster.attempts.values_list("account", flat=True))) == (1, {"a"})


def test_a_file_that_says_hello_is_no_job(send, cluster):
    upload = send(cluster, {"notes.txt": "hello\n"})

    assert (upload.files.get().result, cluster.attempts.count()) == ("skipped", 0)


def test_a_log_that_shows_nothing_is_no_job_until_a_record_names_it(send, cluster):
    send(cluster, {"train.log": "hello\n"})
    assert not cluster.attempts.exists()

    send(cluster, {"jobs.csv": "job,state,stdout\n7,FAILED,/home/ann/train.log\n"})

    assert cluster.attempts.get().outputs.get().stream.path == "train.log"
