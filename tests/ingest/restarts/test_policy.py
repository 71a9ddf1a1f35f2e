import pytest

from attribution.diagnosis import Recovery, ResumePoint
from attribution.enums import Outcome, SubDomain
from ingest.restarts import history as history_module
from ingest.restarts.history import History, JobFolder
from ingest.restarts.messages import Advice
from ingest.restarts.policy import Limits, add_attempt, limit_reached


def failure(saved=None, step=None, outcome=Outcome.FAILED):
    recovery = Recovery(retry=True, resume_from=saved and ResumePoint(saved, "/c"))
    return Advice(outcome=outcome, sub_domain=SubDomain.HARDWARE, summary="", recovery=recovery, last_step=step)


def after(*attempts):
    history = History()
    for advice in attempts:
        add_attempt(history, advice)
    return history


@pytest.mark.parametrize(
    ("attempts", "flag"),
    [
        ([failure()] * 2, ""),
        ([failure()] * 3, "--max-repeats"),
        ([failure(10, step) for step in (11, 12, 13, 14)], "--max-repeats"),
        ([failure(), failure(), failure(10), failure(10)], ""),
        ([failure(step=step) for step in (1, 2, 3, 4)], ""),
        ([failure(saved) for saved in range(1, 6)], ""),
        ([failure(saved) for saved in range(1, 7)], "--max-restarts"),
        ([failure(outcome=Outcome.PREEMPTED)] * 20, ""),
    ],
)
def test_the_limits_count_failures_and_progress_clears_the_repeats(attempts, flag):
    reason = limit_reached(after(*attempts), Limits(restarts=5, repeats=2))

    assert flag in reason if flag else not reason


def test_an_attempt_that_never_loaded_a_checkpoint_keeps_the_last_one():
    assert after(failure(10), failure()).resume_from == ResumePoint(10, "/c")


def test_the_copy_of_the_output_is_bounded_and_keeps_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(history_module, "PART_BYTES", 3)
    folder = JobFolder(tmp_path)

    for number in range(9):
        folder.keep_output(b"%d\n" % number)
    folder.close_output()

    assert b"".join(part.read_bytes() for part in folder.output_parts()) == b"6\n7\n8\n"
