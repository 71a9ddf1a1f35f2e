"""The comparison with the last good attempt: on the page, in the API and in the choice of the root."""

from functools import cache
from itertools import permutations

import pytest

from ingest.models import Attempt, GoodAttemptUse, Stream
from reliability.comparison import excerpts
from tests.webapp.pages.evidence import job_address, record, sacct, traceback
from tests.webapp.people import signed_in, with_token

NOISE = "shardd: fatal: lease 17 on /data/a lost\n"
SECRET = "hf_" + "Zq7" * 10


def training(day, seconds=2, until=100):
    """Ten steps a line, from 10:00 to 11:58."""
    minutes = range(119 - until // 10, 119)
    return "".join(
        f" [{day} {10 + minute // 60}:{minute % 60:02}:00] iteration {number * 60 // seconds}/ 9000 | lm loss: 2.1 |\n"
        for number, minute in enumerate(minutes, 1)
    )


def start_up(job, nccl, batch):
    return f"NCCL version {nccl}\n  micro_batch_size ..... {batch}\n  save ..... /ckpt/job-{job}\n  seed ..... 1\n"


def story():
    records = [
        record(101, state="COMPLETED", day="2026-02-27"),
        record(102, state="COMPLETED", day="2026-03-01", on="gpu-[02-03]"),
        record(103, state="COMPLETED", day="2026-03-02", user="u2", account="vision"),
        record(104, state="CANCELLED", day="2026-03-02"),
        record(105, day="2026-03-03"),
    ]
    failed = start_up(105, "2.28.3", 4) + f"export HF_TOKEN={SECRET}\n" + "cache of <b>shard</b> 7 is cold\n" * 3
    return {
        "sacct.txt": sacct(*records),
        "slurm-102.out": start_up(102, "2.27.5", 2) + "OLD_FLAG=1\n" + training("2026-03-01"),
        "slurm-103.out": start_up(103, "2.0.0", 1) + training("2026-03-02"),
        "slurm-104.out": start_up(104, "2.0.0", 1) + training("2026-03-02"),
        "slurm-105.out": failed + training("2026-03-03", seconds=3) + traceback(f"KeyError: '{SECRET}'"),
    }


@pytest.fixture
def comparison(db):
    client = cache(lambda: with_token("viewer"))
    return lambda job: (
        client().get(f"/api/v1/attempts/{Attempt.objects.filter(job=job).latest('number').pk}/comparison/").json()
    )


def test_it_shows_what_differs_from_the_owners_last_good_attempt(cluster, send, comparison):
    send(cluster, story())
    viewer = signed_in("viewer", slurm_accounts=["speech"])

    found, page = comparison(105), viewer.get(job_address(105) + "comparison/").text

    assert found["good_attempt"]["job"] == "102"
    assert found["nodes"] == {"count": 2, "count_before": 2, "added": "gpu-01", "removed": "gpu-03"}
    assert found["step_time"] == {"seconds": 3, "seconds_before": 2}
    assert [
        (one["name"], *([value["value"] for value in one[side]] for side in ("before", "now")))
        for one in found["output"]["settings"]
    ] == [
        ("NCCL version", ["2.27.5"], ["2.28.3"]),
        ("micro_batch_size", ["2"], ["4"]),
        ("HF_TOKEN", [], ["[masked]"]),
        ("OLD_FLAG", ["1"], []),
    ]
    assert [(one["template"], one["at"]["line"], one["count"]) for one in found["output"]["new_lines"]] == [
        ("cache of <b>shard</b> <number> is cold", 6, 3),
        ("KeyError: '[masked]'", 22, 1),
    ]
    assert "50% longer" in page
    assert "All 22 lines of this attempt and all 15 of the good attempt were read." in page
    assert not [text for text in (SECRET, "<b>") if text in page]
    assert SECRET not in str(found)
    assert viewer.get(job_address(103) + "comparison/").status_code == 404
    assert "There is no good attempt to compare with." in viewer.get(job_address(101) + "comparison/").text
    assert "this attempt" in viewer.get(job_address(102) + "comparison/").text
    assert (comparison(102)["good_attempt"]["job"], comparison(102)["output"]) == ("101", None)
    assert comparison(103)["good_attempt"] is None
    assert not GoodAttemptUse.objects.exists()  # no diagnosis here depends on another attempt


def test_an_attempt_that_a_reviewer_calls_a_failure_is_not_good(cluster, send, comparison):
    send(cluster, story())
    answer = {"sub_domain": "hardware", "reason": "Its results were wrong."}

    with_token("reviewer").post(f"/api/v1/attempts/{Attempt.objects.get(job='102').pk}/overrides/", answer)

    assert comparison(105)["good_attempt"]["job"] == "101"


def test_of_a_long_log_only_the_ends_are_read_and_the_page_says_so(cluster, send, comparison, monkeypatch):
    send(cluster, story())
    monkeypatch.setattr(excerpts, "HEAD_LINES", 4)
    monkeypatch.setattr(excerpts, "TAIL_LINES", 5)

    found, page = comparison(105), signed_in("viewer").get(job_address(105) + "comparison/").text

    assert (found["read"]["lines_read"], found["read"]["lines"]) == (9, 22)
    assert [one["at"]["line"] for one in found["output"]["new_lines"]] == [22]
    assert "9 of this attempt" in page


def test_deleted_output_is_not_compared(cluster, send):
    send(cluster, story())
    Stream.objects.filter(path="slurm-102.out").update(pruned_at="2026-04-01T00:00Z")

    assert "output has been deleted." in signed_in("viewer").get(job_address(105) + "comparison/").text


def test_a_time_limit_is_good_only_while_training_and_a_run_may_change_its_name(cluster, send, comparison):
    run, hung = "FIRSTFAULT_RUN_ID=llm\n", training("2026-03-02").replace(" 11:", " 10:")
    records = [record(1, "part-a", state="TIMEOUT", day="2026-03-01"), record(2, "part-b", state="TIMEOUT")]
    outputs = {
        "slurm-1.out": run + NOISE + training("2026-03-01"),
        "slurm-2.out": run + hung,
        "slurm-3.out": run + training("2026-03-03") + NOISE,
    }

    send(cluster, {"sacct.txt": sacct(*records, record(3, "part-c", day="2026-03-03")), **outputs})

    assert (comparison(3)["good_attempt"]["job"], Attempt.objects.get(job="3").sub_domain) == ("1", "unattributed")


@pytest.mark.parametrize("order", [*permutations(range(3))][::2], ids=str)
def test_the_diagnosis_is_the_same_whenever_the_good_attempt_arrives(cluster, send, order):
    uploads = [
        {"good.txt": sacct(record(1, state="COMPLETED", day="2026-03-01"))},
        {"slurm-1.out": NOISE + training("2026-03-01")},
        {"failed.txt": sacct(record(2)), "slurm-2.out": training("2026-03-02") + NOISE},
    ]

    for index in order:
        send(cluster, uploads[index])

    failed = Attempt.objects.get(job="2")
    assert failed.verdict.sub_domain == "unattributed"
    assert failed.diagnosis.answer.evidence[-1].reason.startswith("The last good attempt, job 1, printed this too")


def test_the_diagnosis_follows_when_a_later_good_attempt_did_not_print_the_error(cluster, send):
    records = sacct(record(1, state="COMPLETED", day="2026-03-01"), record(3, day="2026-03-03"))
    send(cluster, {"sacct.txt": records, "slurm-1.out": NOISE, "slurm-3.out": training("2026-03-03") + NOISE})
    assert Attempt.objects.get(job="3").sub_domain == "unattributed"

    send(cluster, {"more.txt": sacct(record(2, state="COMPLETED")), "slurm-2.out": training("2026-03-02")})

    assert Attempt.objects.get(job="3").sub_domain == "application"


def test_a_requeued_attempt_has_the_settings_that_it_printed_before_its_first_step(cluster, send, comparison):
    notice = "slurmstepd: error: *** JOB 7 ON gpu-01 CANCELLED AT 2026-03-01T11:58:30 DUE TO PREEMPTION ***\n"
    output = (
        start_up(7, "2.27.5", 2) + training("2026-03-01") + notice + start_up(7, "2.27.5", 4) + training("2026-03-02")
    )
    records = sacct(record(7, state="PREEMPTED", day="2026-03-01"), record(7))
    send(cluster, {"sacct.txt": records, "slurm-7.out": output})

    found = comparison(7)

    assert (found["good_attempt"]["attempt"], found["read"]["lines"], found["read_before"]["lines"]) == (1, 14, 15)
    assert [(one["name"], one["now"][0]["value"], len(one["before"])) for one in found["output"]["settings"]] == [
        ("micro_batch_size", "4", 1)
    ]
