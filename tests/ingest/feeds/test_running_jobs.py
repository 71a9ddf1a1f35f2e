from datetime import UTC, datetime, timedelta

import pytest

from ingest.collectors.messages import FollowedLog
from ingest.models import Attempt, Diagnosis
from reliability.models import Incident
from tests.ingest.collectors.wiring import reading

START = datetime(2026, 3, 2, 10, tzinfo=UTC)


class Job:
    def __init__(self, wire, timed):
        self.wire, self.timed, self.output, self.step = wire.at(START), timed, "", 0
        self.record("RUNNING")

    def record(self, state, start=START, end=None):
        row = f"7|{state}|alice|{start.isoformat()}|{start.isoformat()}|{end.isoformat() if end else ''}|gpu-[01-02]"
        table = f"JobID|State|User|Submit|Start|End|NodeList\n{row}\n"
        self.wire.run(lambda cycle: cycle.report(f"sacct-{state}.txt", table.encode()))

    def trains(self, steps, seconds_each=5):
        for _ in range(steps):
            self.step, self.wire.now = self.step + 1, self.wire.now + timedelta(seconds=seconds_each)
            stamp = f"[{self.wire.now:%Y-%m-%d %H:%M:%S}] " if self.timed else ""
            self.output += f"{stamp}iteration {self.step}/ 9000 | lm loss: 2.5 |\n"
        self.is_seen()

    def prints(self, text):
        self.output += text
        self.is_seen()

    def is_seen(self, after=0, listed_in="watching"):
        def collect(cycle):
            cycle.follow(FollowedLog("slurm-7.out", "7"), reading(self.output.encode()))
            getattr(cycle, listed_in).append("7")

        self.wire.now += timedelta(seconds=after)
        self.wire.run(collect)


@pytest.fixture(params=[True, False], ids=["timed steps", "untimed steps"])
def job(request, wire):
    job = Job(wire, request.param)
    job.trains(10)
    return job


def incidents():
    return list(Incident.objects.live().values_list("cause", "provisional"))


def test_a_stall_opens_a_provisional_incident_that_closes_when_training_goes_on(job):
    job.is_seen(after=590)
    assert incidents() == []

    job.is_seen(after=20)
    assert incidents() == [("hang", True)]
    assert "been stuck at step 10 for at least 10 min" in Attempt.objects.get().summary

    job.trains(1)
    assert (incidents(), Incident.objects.get().retracted) == ([], True)


def test_a_stall_that_lasts_adds_no_diagnoses(job):
    job.is_seen(after=700)
    count = Diagnosis.objects.count()

    job.is_seen(after=3000)

    assert Diagnosis.objects.count() == count


def test_a_fatal_line_opens_an_incident_at_once_and_training_on_closes_it(job):
    job.prints("[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n")
    assert [provisional for _, provisional in incidents()] == [True]

    job.trains(5)
    assert incidents() == []


def test_the_incident_stays_the_same_when_the_job_ends(job):
    job.prints("[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n")
    opened = Incident.objects.get()

    job.record("FAILED", end=job.wire.now)

    assert list(Incident.objects.live().values_list("pk", "provisional")) == [(opened.pk, False)]


def test_a_collector_that_is_away_or_cannot_read_the_log_does_not_make_a_job_look_stalled(job):
    job.wire.now += timedelta(hours=1)
    job.wire.run(lambda cycle: None)
    job.wire.up = False
    job.is_seen(after=10)
    job.wire.up = True
    job.trains(3)

    assert not Incident.objects.exists()


def test_a_suspended_job_has_not_stalled(job):
    job.is_seen(after=3000, listed_in="suspended")
    job.is_seen(after=10)

    assert incidents() == []


def test_a_job_that_has_finished_training_has_not_stalled(job):
    job.prints("[after training is done] datetime: 2026-03-02 10:01:00\n")
    job.is_seen(after=3000)

    assert incidents() == []


def test_the_start_up_after_a_requeue_is_no_stall(job):
    job.record("PREEMPTED", end=job.wire.now)
    job.record("RUNNING", start=job.wire.now + timedelta(minutes=5))

    job.is_seen(after=1200)

    assert incidents() == []


def test_a_job_is_given_the_pauses_that_it_has_taken_before(job):
    job.is_seen(after=500)
    job.trains(3)

    job.is_seen(after=1400)
    assert incidents() == []
    job.is_seen(after=1400)
    assert incidents() == [("hang", True)]


def test_a_job_that_logs_no_progress_never_stalls(wire):
    job = Job(wire, timed=False)
    job.prints("Jupyter is running\n")

    job.is_seen(after=86400)

    assert incidents() == []


def test_a_healthy_job_is_not_diagnosed_again_at_every_step(job):
    count = Diagnosis.objects.count()

    for _ in range(5):
        job.trains(1)

    assert Diagnosis.objects.count() == count
