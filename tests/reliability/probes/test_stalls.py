import pytest

from ingest.models import OutboxEntry, Stream
from reliability.models import Heartbeat, ProbedJob
from tests.ingest.sending import run_periodic_tasks
from tests.reliability.probes.conftest import Job

BEHIND = {2: {"counters": {"0": 9}, "phase": "between"}}


@pytest.fixture(autouse=True)
def _a_short_threshold(settings):
    settings.PROBE_STALL_SECONDS, settings.PROBE_LONG_STALL_SECONDS = 50, 100


def test_a_hang_opens_an_incident_with_its_rank_and_progress_closes_it(job, recorded):
    job.send()
    job.stand(4, odd=BEHIND)
    assert job.incidents == []

    job.stand(odd=BEHIND)

    assert (job.answer.outcome, job.answer.cause, job.answer.ranks) == ("running", "hang_not_entered", (2,))
    assert job.incidents == ["Rank 2 on gpu-3 never joined collective #10 of the default process group."]
    assert (job.answer.evidence[0].line, Heartbeat.objects.count()) == (4, 4)
    job.stand(2, odd=BEHIND)
    assert Stream.objects.filter(path__startswith="probe/").count() == 1
    job.send()
    assert (job.answer.sub_domain, job.incidents) == ("none", [])


def test_a_hung_job_that_is_cancelled_keeps_its_cause(job, recorded):
    job.send()
    job.stand(6, odd=BEHIND)

    recorded("CANCELLED")

    assert (job.answer.outcome, job.answer.cause, job.answer.nodes) == ("cancelled", "hang_not_entered", ("gpu-3",))


def test_an_xid_on_that_node_explains_the_hang(job, recorded, cluster, clock, send):
    job.send()
    xid = f"{clock.now:%Y-%m-%dT%H:%M:%S}+00:00 gpu-3 kernel: NVRM: Xid (PCI:0000:4c:00): 79, fallen off the bus\n"
    job.stand(5, odd=BEHIND)

    send(cluster, {"syslog/gpu-3.log": xid})

    assert (job.answer.sub_domain, job.answer.nodes, job.answer.ranks) == ("hardware", ("gpu-3",), (2,))


def test_a_stall_that_leads_to_no_rank_blames_none(job):
    job.send()
    job.stand(5, phase="between")

    assert (job.answer.cause, job.answer.nodes, job.answer.ranks) == ("hang", (), ())
    assert job.answer.summary == "Training has been stuck at step 10 for at least 50 seconds."


@pytest.mark.parametrize("phase", ["startup", "saving", "evaluating"])
def test_some_phases_get_longer(job, phase):
    job.send()
    job.stand(9, odd={0: {"phase": phase}})
    assert job.incidents == []

    job.stand(odd={0: {"phase": phase}})

    assert len(job.incidents) == 1


def test_a_job_with_long_steps_gets_three_of_them(job):
    job.send()
    job.stand(6, samples=[[25, 1]])

    assert job.incidents == []


def test_a_rank_that_went_silent_as_the_job_stopped_is_named(job):
    job.send()
    job.stand(5, silent=[1])

    assert (job.answer.cause, job.answer.ranks) == ("hang_dead_process", (1,))


def test_a_rank_that_the_job_went_on_without_is_not_called_dead(job):
    job.send()
    for _ in range(5):
        job.send(silent=[1])
    job.stand(5, silent=[1], odd=BEHIND)

    assert (len(job.incidents), job.answer.cause != "hang_dead_process") == (1, True)


def test_a_server_that_was_away_sees_no_stall(job):
    job.send()
    job.wait(3600)
    job.send(silent=[1, 2, 3])
    job.send()

    assert (job.incidents, Stream.objects.count()) == ([], 0)


def test_back_from_an_absence_it_waits_for_every_rank_before_it_blames_the_silent(job):
    job.send()
    job.wait(3600)
    job.stand(silent=[1])
    assert job.incidents == []

    job.stand(odd=BEHIND)

    assert job.answer.ranks == (2,)


def test_ranks_that_a_launcher_killed_after_one_failed_are_not_blamed(job):
    job.send()
    job.stand(silent=[2, 3], odd={0: {"phase": "cut_off"}, 1: {"phase": "failed"}})
    job.wait(40)

    assert job.incidents == []


@pytest.mark.parametrize(("state", "ranks"), [("FAILED", (3,)), ("CANCELLED", ())])
def test_the_one_rank_that_all_others_lost_is_named_unless_the_job_was_told_to_stop(job, recorded, state, ranks):
    job.send()
    job.stand(silent=[3], phase="cut_off")

    recorded(state)
    job.wait(40)

    assert (job.answer.ranks, len(job.incidents)) == (ranks, len(ranks))


def test_one_rank_that_writes_results_after_the_others_left_is_no_hang(job):
    job.send()
    job.stand(phase="finished", odd={0: {"phase": "between"}})
    job.stand(6, silent=[1, 2, 3], phase="between")

    assert job.incidents == []


def stay_silent(job, seconds=60):
    for _ in range(seconds // 5):
        job.wait(5)


def test_ranks_that_all_fall_silent_open_an_incident_that_blames_nobody_until_they_are_heard(job, recorded):
    job.send()
    stay_silent(job, 40)
    assert job.incidents == []

    stay_silent(job)

    assert job.incidents == ["All ranks stopped sending heartbeats at step 10, at least 50 seconds ago."]
    assert (job.answer.cause, job.answer.nodes, job.answer.ranks, job.answer.suspect_nodes) == ("hang", (), (), ())
    assert list(OutboxEntry.objects.filter(task__endswith="watch_probes")) == []
    job.send()
    assert job.incidents == []


@pytest.mark.parametrize("state", ["CANCELLED", "COMPLETED"])
def test_the_silence_of_a_job_that_has_ended_is_no_alarm(job, recorded, state):
    job.send()
    recorded(state)

    stay_silent(job)

    assert (job.incidents, Stream.objects.filter(path__startswith="probe/").count()) == ([], 0)


def test_jobs_that_all_fall_silent_at_once_have_only_lost_the_server(job, cluster, clock):
    other = Job(cluster, clock, "8")
    job.send()
    other.send()

    stay_silent(job)

    assert job.incidents == []


def test_a_job_that_falls_silent_while_another_is_heard_is_an_alarm(job, cluster, clock):
    other = Job(cluster, clock, "8")
    job.send()

    for _ in range(7):
        other.send()

    assert len(job.incidents) == 1


def test_a_job_that_has_gone_is_no_longer_looked_at_and_then_forgotten(job):
    job.send(phase="finished")
    job.wait(100)
    run_periodic_tasks(3600)
    assert (OutboxEntry.objects.count(), ProbedJob.objects.count()) == (0, 1)

    job.wait(8 * 86400)
    run_periodic_tasks(3600)

    assert (ProbedJob.objects.count(), Heartbeat.objects.count()) == (0, 0)
