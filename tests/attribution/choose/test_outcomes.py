"""How an attempt ended and whose problem it is are two questions."""

import pytest

from attribution.enums import Outcome
from tests.attribution.job import diagnose_files, steps


@pytest.mark.parametrize(
    ("state", "why", "outcome"),
    [
        ("TIMEOUT", "DUE TO TIME LIMIT", "timeout"),
        ("PREEMPTED", "DUE TO PREEMPTION", "preempted"),
        ("CANCELLED", "", "cancelled"),
    ],
)
def test_a_healthy_job_that_is_stopped_is_the_schedulers(job, state, why, outcome):
    job.on("gpu-[1-2]").trains(until=59).is_cancelled(at=60, why=why).ends(state, at=60)
    job.prints(rank=1, error="RuntimeError: DataLoader worker (pid 77) is killed by signal: Terminated.")

    diagnosis = job.diagnose()

    assert (diagnosis.outcome, diagnosis.sub_domain, diagnosis.nodes) == (outcome, "scheduler", ())


def test_a_hang_that_ran_out_the_clock_is_not_the_schedulers(job):
    job.on("gpu-[1-2]").trains(until=30).is_cancelled(at=240, why="DUE TO TIME LIMIT").ends("TIMEOUT", at=240)

    diagnosis = job.diagnose()

    assert (diagnosis.outcome, diagnosis.sub_domain) == ("timeout", "unattributed")
    assert diagnosis.fault_time == job.time(30)


UNTIMED_STEPS = {
    "bar": lambda step: f" 10%|#  | {step}/900 [{step // 60}:{step % 60:02}:00<9:00:00, 60.00s/it]",
    "lengths": lambda step: f" iteration {step}/ 900 | elapsed time per iteration (ms): 60000.0 | lm loss: 2.1 |",
}


@pytest.mark.parametrize("form", UNTIMED_STEPS)
@pytest.mark.parametrize(
    ("minutes", "verdict"),
    [(30, ("unattributed", "hang")), (200, ("scheduler", "time_limit"))],
    ids=["hung", "healthy"],
)
def test_the_lengths_of_untimed_steps_tell_a_hang_from_a_time_limit(job, form, minutes, verdict):
    job.on("gpu-[1-2]").writes(*map(UNTIMED_STEPS[form], range(1, minutes + 1)))

    diagnosis = job.is_cancelled(at=240, why="DUE TO TIME LIMIT").ends("TIMEOUT", at=240).diagnose()

    assert (diagnosis.outcome, diagnosis.sub_domain, diagnosis.cause) == ("timeout", *verdict)


def test_a_time_limit_says_when_the_output_could_not_have_shown_a_hang(job):
    job.on("gpu-[1-2]").writes(steps(1, 40)).is_cancelled(at=240, why="DUE TO TIME LIMIT").ends("TIMEOUT", at=240)

    diagnosis = job.diagnose()

    assert (diagnosis.sub_domain, diagnosis.confidence) == ("scheduler", "medium")
    assert "the job may have hung before that" in diagnosis.summary


def test_a_job_that_hung_on_a_dead_gpu_and_was_cancelled_is_hardware(job):
    job.on("gpu-[1-2]").trains(until=30).syslog("gpu-2", xid=79, at=30.5).is_cancelled(at=200).ends("CANCELLED", at=200)

    assert (job.diagnose().outcome, job.diagnose().sub_domain) == ("cancelled", "hardware")


def test_a_crash_that_slurm_calls_completed_has_failed(job):
    job.on("gpu-[1-2]").trains(until=58).prints(rank=1, error="KeyError: 'x'").ends("COMPLETED", at=59, code="0:0")

    diagnosis = job.diagnose()

    assert (diagnosis.outcome, diagnosis.sub_domain) == ("failed", "application")
    assert "Slurm says COMPLETED" in diagnosis.summary


def test_noise_after_training_finished_is_no_failure(job):
    job.on("gpu-[1-2]").trains(until=58).writes("[after training is done] datetime: 2026-03-02 10:58:30")
    job.writes("Exception ignored in: <function Pool.__del__ at 0x7f>").prints(
        rank=0, error="OSError: handle is closed"
    )

    diagnosis = job.ends("COMPLETED", at=59, code="0:0").diagnose()

    assert (diagnosis.outcome, diagnosis.sub_domain) == ("completed", "none")


def test_a_fault_under_a_job_that_completed_still_needs_an_operator(job):
    job.on("gpu-[1-2]").trains(until=58).syslog("gpu-2", xid=48, at=20).ends("COMPLETED", at=59, code="0:0")

    assert (job.diagnose().sub_domain, job.diagnose().suspect_nodes) == ("none", ("gpu-2",))


def test_a_failure_with_no_evidence_blames_nothing(job):
    diagnosis = job.on("gpu-[1-2]", announced=False).diagnose()

    assert (diagnosis.sub_domain, diagnosis.nodes, diagnosis.evidence) == ("unattributed", (), ())


def test_without_a_record_the_outcome_is_the_one_given():
    (diagnosis,) = diagnose_files({"train.log": "loading shards\nbuilding the model\n"}, outcome=Outcome.PREEMPTED)

    assert (diagnosis.outcome, diagnosis.sub_domain) == ("preempted", "scheduler")
