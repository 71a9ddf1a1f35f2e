from pytest import approx  # noqa: PT013

from attribution.evidence import ProgressKind
from ingest.models import Attempt
from ingest.outbox.inline import run_due_tasks
from reliability.models import Incident, ReportedProgress
from reliability.runs.progress import ProgressReport, report_progress
from tests.reliability.figures.training import (
    buckets,
    figures,
    first_attempt,
    log,
    record,
    second_attempt,
    stamp,
    together,
    worked_example,
)
from tests.reliability.scenes import at, xid

WORKED = {"productive": 300, "checkpoint": 5, "lost_work": 60, "recovery": 35, "startup": 10}


def run_lengths(cluster):
    return sorted(cluster.runs.values_list("attempt_count", flat=True))


def test_the_worked_example(cluster, send):
    send(cluster, worked_example() | xid("gpu-05", 195.2))

    found = figures(cluster)

    assert buckets(cluster) == WORKED
    assert (found.goodput.ratio, found.goodput.measured_share, found.failures) == (0.75, 1, 1)
    assert (found.time_to_resume.count, found.time_to_resume.mean_hours) == (1, approx(35 / 60))
    assert list(Incident.objects.live().values_list("job_loss", "loss_estimated")) == [(95, False)]


def test_a_window_may_cut_a_run_anywhere(cluster, send):
    send(cluster, worked_example())

    assert buckets(cluster, (132, 210)) == {"checkpoint": 3, "lost_work": 60, "recovery": 15}
    assert buckets(cluster, (210, 240)) == {"recovery": 20, "productive": 10}


def test_the_time_that_slurm_takes_to_requeue_a_job_is_recovery(cluster, send):
    send(cluster, together(first_attempt(), second_attempt(submit=210)))

    assert buckets(cluster) == WORKED


def test_the_wait_for_its_owner_to_resubmit_is_parked(cluster, send):
    send(cluster, first_attempt() | second_attempt(2, submit=3205, start=3220))

    assert buckets(cluster) == WORKED | {"parked": 3000}
    assert run_lengths(cluster) == [2]


def test_a_restart_inside_one_allocation(cluster, send):
    output = log(10, 180, saves=[120]) + log(230, 300, resumed=120, done=True)
    send(cluster, record(1, 0, 410) | {"slurm-1.out": output})

    assert buckets(cluster) == WORKED


def test_a_sweep_that_shares_a_name_is_not_one_run(cluster, send):
    send(cluster, first_attempt() | second_attempt(2, submit=0, resumed=0))

    assert run_lengths(cluster) == [1, 1]
    assert buckets(cluster) == {"productive": 420, "checkpoint": 5, "lost_work": 60, "recovery": 10, "startup": 20}


def test_the_tasks_of_an_array_are_not_one_run(cluster, send):
    send(cluster, first_attempt("7_0") | second_attempt("7_1"))

    assert run_lengths(cluster) == [1, 1]


def test_another_users_job_of_the_same_name_is_not_the_same_run(cluster, send):
    send(cluster, first_attempt() | second_attempt(2, user="bob"))

    assert run_lengths(cluster) == [1, 1]


def test_a_run_id_ties_jobs_of_any_name(cluster, send):
    named = {"slurm-1.out": "FIRSTFAULT_RUN_ID=llama/v3\n", "slurm-2.out": "FIRSTFAULT_RUN_ID=llama/v3\n"}
    send(cluster, together(named, first_attempt(), second_attempt(2, name="again")))

    assert buckets(cluster) == WORKED
    assert cluster.runs.get().name == "llama/v3"


def test_the_restart_after_a_stop_that_was_meant_is_no_recovery(cluster, send):
    stopped = record(1, 0, 135) | {"slurm-1.out": log(10, 120, saves=[120])}
    send(cluster, stopped | second_attempt(2, submit=0))

    assert buckets(cluster) == {"productive": 300, "checkpoint": 5, "startup": 20, "parked": 85}


def test_each_lost_hour_belongs_to_one_incident(cluster, send):
    false_start = record(2, 210, 215, "FAILED", submit=205) | {"slurm-2.out": "KeyError: 'lr'\n"}
    send(cluster, first_attempt() | xid("gpu-05", 195.2) | false_start | second_attempt(3, submit=215))

    assert buckets(cluster) == WORKED
    assert dict(Incident.objects.live().values_list("sub_domain", "job_loss")) == {"hardware": 75, "application": 20}


def test_going_back_to_an_older_checkpoint_undoes_more(cluster, send):
    first = record(1, 0, 210, "NODE_FAIL") | {"slurm-1.out": log(10, 180, saves=[60, 120])}
    send(cluster, first)
    assert buckets(cluster)["lost_work"] == 60

    send(cluster, second_attempt(2, submit=210, resumed=60))
    assert (buckets(cluster)["lost_work"], buckets(cluster)["productive"]) == (120, 300)


def test_an_interrupted_job_with_no_progress_is_charged_an_estimate(cluster, send):
    send(cluster, record(1, 0, 200, "NODE_FAIL") | record(2, 0, 12, "FAILED", name="b") | record(3, 0, 99, name="c"))

    found = figures(cluster)

    assert (found.gpu_hours_lost.jobs, found.gpu_hours_lost.estimated) == (42, 42)
    assert (found.goodput.ratio, found.goodput.measured_share) == (None, 0)
    assert found.goodput.gpu_hours["productive"] is None


def test_a_late_log_replaces_the_estimate(cluster, send):
    send(cluster, record(1, 0, 205, "NODE_FAIL"))
    assert list(Incident.objects.live().values_list("job_loss", "loss_estimated")) == [(30, True)]

    send(cluster, {"slurm-1.out": log(10, 180, saves=[120])})
    assert list(Incident.objects.live().values_list("job_loss", "loss_estimated")) == [(70, False)]


def test_a_running_job_counts_for_as_long_as_the_cluster_has_been_seen(cluster, send):
    running = record(1, 0, None, "RUNNING") | {"slurm-1.out": log(10, 50)}
    send(cluster, running | record(2, 90, 100, name="other"))

    assert buckets(cluster) == {"startup": 10, "productive": 50, "unobserved": 40 + 10}
    assert figures(cluster).goodput.allocated_gpu_hours == 110


def test_reported_progress_may_come_first_twice_and_out_of_order(cluster, send):
    def steps(begin, resumed, last):
        return [
            ProgressReport(ProgressKind.STEP, at(begin + step - resumed), step) for step in range(resumed + 1, last + 1)
        ]

    first = [
        ProgressReport(ProgressKind.STARTED, at(10)),
        *steps(10, 0, 120),
        ProgressReport(ProgressKind.SAVED, at(135), 120, seconds=300),
    ]
    second = [
        ProgressReport(ProgressKind.LOADED, at(225), 120),
        *steps(230, 120, 300),
        ProgressReport(ProgressKind.FINISHED, at(410)),
    ]
    for reports in (second, first, second):
        report_progress(cluster.pk, "1", reports)
    send(cluster, record(1, 0, 205, "NODE_FAIL") | record(1, 220, 410, submit=205))
    report_progress(cluster.pk, "1", steps(135, 120, 180))
    run_due_tasks()

    assert buckets(cluster) == WORKED
    assert ReportedProgress.objects.count() < 100


def test_absurd_times_and_sizes_do_not_stop_the_rollups(cluster, send):
    upload = send(cluster, record(1, -20 * 365 * 1440, 10, "FAILED", gpus=999_999) | record(2, 0, 10**7, name="b"))

    assert (upload.status, Attempt.objects.count()) == ("done", 2)
    assert figures(cluster).gpu_hours_lost.estimated == approx(999_999 / 6)


def test_steps_after_a_lasting_nan_are_lost_work(cluster, send):
    sound, spoiled = log(10, 200, done=True).split(" iteration 51/")
    output = f"{sound} iteration 51/{spoiled.replace('loss: 2', 'loss: nan')}"

    send(cluster, record(1, 0, 210) | {"slurm-1.out": output})

    assert buckets(cluster) == {"startup": 10, "productive": 50, "lost_work": 150}


def plain_log(begin, last, resumed=0):
    """A program of which only the steps are recognised."""
    steps = range(resumed + 1, last + 1)
    return "".join(f"{stamp(begin + step - resumed)} step {step}/300 loss 2.0\n" for step in steps)


def test_a_loss_that_nothing_tells_is_estimated_until_the_next_attempt_shows_what_was_kept(cluster, send):
    send(cluster, record(1, 0, 205, "NODE_FAIL") | {"slurm-1.out": plain_log(10, 180)})

    found = figures(cluster)
    assert (found.goodput.ratio, found.goodput.measured_share) == (None, 0)
    assert list(Incident.objects.live().values_list("job_loss", "loss_estimated")) == [(30 + 15, True)]

    send(cluster, record(2, 220, 410, submit=205) | {"slurm-2.out": plain_log(230, 300, resumed=120)})

    assert buckets(cluster) == {"startup": 10, "productive": 300, "lost_work": 60, "recovery": 40}
    assert list(Incident.objects.live().values_list("job_loss", "loss_estimated")) == [(100, False)]


def test_an_attempt_of_unknown_loss_still_tells_what_the_one_before_it_kept(cluster, send):
    first = record(1, 0, 205, "NODE_FAIL") | {"slurm-1.out": plain_log(10, 180)}
    second = record(2, 220, 300, "TIMEOUT", submit=205) | {"slurm-2.out": plain_log(230, 190, resumed=120)}

    send(cluster, first | second)

    assert buckets(cluster) == {"startup": 10, "productive": 120, "lost_work": 60, "recovery": 40, "unobserved": 70}


def test_a_program_that_logs_every_save_and_made_none_lost_all_its_training(cluster, send):
    send(cluster, record(1, 0, 205, "NODE_FAIL") | {"slurm-1.out": log(10, 180)})

    assert buckets(cluster) == {"startup": 10, "lost_work": 180, "recovery": 15}
