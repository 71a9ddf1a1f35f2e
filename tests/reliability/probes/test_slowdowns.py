import pytest

from reliability.drains.exclusions import excluded_nodes
from reliability.models import Incident, Rollup

SLOW_RANK = {"samples": [[0.9, 0.6]] * 18, "odd": {1: {"samples": [[1.45, 0.05]] * 18}}}


def keep(job, rounds=5, **fields):
    for _ in range(rounds):
        job.send(**fields)


def test_a_straggler_opens_an_incident_until_it_catches_up(job, recorded):
    keep(job, **SLOW_RANK)

    assert (job.answer.cause, job.answer.slow_ranks, job.answer.suspect_nodes) == ("straggler", (1,), ())
    assert job.incidents == [
        "Every step waits for rank 1 on gpu-2. The job was slowed down. "
        "Rank 1 on gpu-2 typically reached collectives 550 ms late."
    ]
    keep(job)
    assert job.incidents == []


def test_a_straggler_is_not_why_a_job_failed(job, recorded):
    keep(job, **SLOW_RANK)

    recorded("FAILED")

    assert (job.answer.sub_domain, job.answer.nodes, job.answer.slow_ranks) == ("unattributed", (), (1,))


def test_one_look_is_not_enough(job):
    job.send(**SLOW_RANK)
    keep(job)

    assert job.incidents == []


def test_a_stage_with_more_work_is_no_straggler(job):
    last_stage = {"role": "last", "samples": [[1.45, 0.05]] * 18}

    keep(job, samples=[[0.9, 0.6]] * 18, odd={2: last_stage, 3: last_stage})

    assert job.incidents == []


def test_slower_steps_on_all_ranks_open_an_incident_that_names_no_node(job, recorded):
    keep(job, 2)
    keep(job, samples=[[0.9, 0.6]] * 18)

    assert (job.answer.cause, job.answer.nodes) == ("step_time_degraded", ())
    assert (
        job.answer.summary
        == "A step takes 1.5 s instead of 1 s, mostly because the time spent waiting for other ranks grew."
    )
    keep(job)
    assert job.incidents == []


@pytest.mark.parametrize(("before", "after"), [([1000] * 18, [2000] * 18), ([], [])], ids=["measured", "unknown"])
def test_a_batch_that_grows_on_schedule_is_no_slowdown_and_sets_the_pace(job, recorded, before, after):
    keep(job, 2, sizes=before)
    keep(job, samples=[[1.8, 0.2]] * 18, sizes=after)
    assert job.incidents == []

    keep(job, samples=[[1.8, 1.2]] * 18, sizes=after)

    assert job.answer.summary.startswith("A step takes 3 s instead of 2 s")


def test_longer_work_on_a_batch_of_the_same_size_is_a_slowdown(job, recorded):
    keep(job, 2, sizes=[1000] * 18)
    keep(job, samples=[[1.8, 0.1]] * 18, sizes=[1010] * 18)

    assert job.incidents == ["A step takes 1.9 s instead of 1 s, mostly because the compute time grew."]


def test_a_job_that_is_only_slowed_is_charged_no_interruption(job, recorded):
    job.wait(3600)
    keep(job, **SLOW_RANK)

    incident = Incident.objects.live().get()
    assert (incident.cause, incident.is_failure, incident.loss_estimated) == ("straggler", False, True)
    assert 0 < incident.job_loss < 4 * 60 / 3600
    assert not Rollup.objects.filter(interruptions__gt=0).exists()


@pytest.mark.parametrize("catches_up", [False, True])
def test_the_cost_of_a_straggler_grows_while_it_lasts_and_stays_afterwards(job, recorded, cluster, catches_up):
    keep(job, 12, after=60, **SLOW_RANK)
    running = Incident.objects.live().get()
    if catches_up:
        keep(job, 3, after=60)
    recorded("COMPLETED")

    incident, per_minute = Incident.objects.live().get(), 4 * (0.55 / 1.5) / 60
    assert running.job_loss == pytest.approx(8 * per_minute, rel=0.01)
    assert (incident.pk, incident.job_loss) == (running.pk, pytest.approx(11 * per_minute, rel=0.01))
    assert (incident.faults.get().node.name, excluded_nodes(cluster)) == ("gpu-2", [])
