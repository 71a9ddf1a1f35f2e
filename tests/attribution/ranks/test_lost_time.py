import pytest

from attribution.enums import Outcome
from tests.attribution.job import diagnose_files
from tests.attribution.ranks.recorders import flight_files, inspector_files
from tests.attribution.ranks.simulator import Training
from tests.reliability.fleet.slowness import record, throttled, training


def slowdown_in(files):
    (diagnosis,) = diagnose_files(files, outcome=Outcome.COMPLETED)
    return diagnosis.slowdown


def seconds_lost(slowdown):
    return sum(period.share * (period.end - period.start).total_seconds() for period in slowdown.periods)


def length(job):
    times = [operation.finished for program in job.programs for operation in program]
    return max(times) - min(times)


@pytest.mark.parametrize(("ranks", "since"), [([3], 0), ([3], 12), ([4, 5], 0)])
@pytest.mark.parametrize("files", [flight_files, inspector_files])
def test_dumps_show_how_much_longer_the_job_took_than_without_its_slow_ranks(files, ranks, since):
    shape = {"tensor": 2, "data": 4, "stages": 1, "steps": 24}
    job = Training(**shape).slows(ranks, 3, since=since).run()

    lost = seconds_lost(slowdown_in(files(job)))

    assert lost == pytest.approx(length(job) - length(Training(**shape).run()), rel=0.15)


def test_a_slowdown_that_passed_is_measured_while_the_gpu_was_throttled():
    slowdown = slowdown_in(record() | training(1.25, slow=(30, 60)) | throttled("gpu-02", during=(30, 60)))

    assert (slowdown.sub_domain, slowdown.nodes, seconds_lost(slowdown)) == ("hardware", ("gpu-02",), 360)
    assert slowdown.summary == "A GPU of gpu-02 was throttled. For 30 minutes, the job lost 20% of its time."


def test_throttling_that_slowed_nothing_or_was_brief_is_no_slowdown():
    assert slowdown_in(record() | training(1) | throttled("gpu-02")) is None
    assert slowdown_in(record() | throttled("gpu-02", during=(60, 63))) is None


@pytest.mark.parametrize("metrics", [throttled("gpu-01", "gpu-02", "gpu-03"), throttled("gpu-02", during=(90, 100))])
def test_throttling_on_most_nodes_or_long_after_the_job_slowed_blames_no_node(metrics):
    slowdown = slowdown_in(record() | training(2) | metrics)

    assert (slowdown.sub_domain, slowdown.nodes, seconds_lost(slowdown)) == ("ambiguous", (), 1800)
