import pytest

from attribution.enums import Outcome, SubDomain
from attribution.ranks.picture import RankProblem
from tests.attribution.job import diagnose_files
from tests.attribution.ranks.recorders import flight_files, inspector_files
from tests.attribution.ranks.simulator import Training

TIMED = {
    "durations": lambda job: flight_files(job, timing=True),
    "durations, batched": lambda job: flight_files(job, timing=True, batched=True),
    "Inspector": inspector_files,
    "Inspector at teardown": lambda job: inspector_files(job, at_teardown=True),
    "Inspector without sends": lambda job: inspector_files(job, transfers=False),
}
ALL = TIMED | {"issue times": flight_files}


def training(**shape):
    return Training(**{"tensor": 2, "data": 4, "steps": 12} | shape)


def completed(files):
    (diagnosis,) = diagnose_files(files, outcome=Outcome.COMPLETED)
    assert diagnosis.sub_domain is SubDomain.NONE
    return diagnosis


@pytest.mark.parametrize(("rank", "since"), [(3, 0), (12, 6)])
@pytest.mark.parametrize("source", ALL)
def test_a_slow_rank_is_named_and_those_that_it_delays_are_not(source, rank, since):
    diagnosis = completed(ALL[source](training().slows([rank], 3, since=since).run()))

    assert (diagnosis.slow_ranks, diagnosis.rank_picture.slowdown) == ((rank,), RankProblem.SLOW_COMPUTE)
    assert [bar.rank for bar in diagnosis.rank_picture.lateness if bar.slow] == [rank]


def test_lateness_is_what_the_others_wait_each_time():
    job = training(stages=1, data=1, tensor=4).slows([2], 5).run()

    bars = completed(flight_files(job, gloo=True)).rank_picture.lateness

    assert [bar.seconds for bar in bars] == pytest.approx([0, 0, 0.2, 0], abs=0.01)


@pytest.mark.parametrize("stage", [None, 0, 1])
@pytest.mark.parametrize("source", ALL)
def test_an_uneven_pipeline_stage_is_not_a_slow_rank(source, stage):
    job = training(data=2, stages=3)
    job.slows([rank for rank in range(job.world) if job.stage_of(rank) == stage], 3)

    assert completed(ALL[source](job.run())).rank_picture.slowdown is None


def test_all_the_gpus_of_one_node_can_be_slow():
    diagnosis = completed(inspector_files(training(stages=1).slows([4, 5], 3).run()))

    assert diagnosis.slow_ranks == (4, 5)
    assert "gpu-03" in diagnosis.action


@pytest.mark.parametrize("gloo", [False, True])
@pytest.mark.parametrize("skew", [0.3, -40])
def test_a_clock_that_is_off_is_not_lateness(skew, gloo):
    assert completed(flight_files(training(stages=1).run(), gloo=gloo, skews={3: skew})).rank_picture.slowdown is None


def test_a_slow_rank_is_found_although_another_has_the_clock_that_is_ahead():
    assert completed(flight_files(training().slows([6], 3).run(), skews={3: 5})).slow_ranks == (6,)


def test_one_long_pause_is_not_a_slowdown():
    job = training(stages=1)
    job.programs[0][40].compute = 30

    assert completed(flight_files(job.run())).rank_picture.slowdown is None


@pytest.mark.parametrize("source", TIMED)
def test_a_slow_transfer_is_narrowed_to_its_group(source):
    job = training()

    diagnosis = completed(TIMED[source](job.slows_link([job.group_of(1, "d")], 0.3).run()))

    picture = diagnosis.rank_picture
    assert (picture.slowdown, picture.group_only, diagnosis.slow_ranks) == (RankProblem.SLOW_COMMUNICATION, True, ())
    assert "ranks 1,3,5,7" in diagnosis.summary


def test_slow_groups_that_cross_at_one_rank_name_it():
    job = training()
    job.slows_link([job.group_of(5, kind) for kind in "td"], 0.2)

    diagnosis = completed(flight_files(job.run(), timing=True))

    assert (diagnosis.rank_picture.slowdown, diagnosis.slow_ranks) == (RankProblem.SLOW_COMMUNICATION, (5,))


def test_a_slow_rank_and_a_slow_transfer_are_mixed():
    job = training().slows([5], 3)

    diagnosis = completed(flight_files(job.slows_link([job.group_of(5, "d")], 0.2).run(), timing=True))

    assert (diagnosis.rank_picture.slowdown, diagnosis.slow_ranks) == (RankProblem.SLOW_MIXED, (5,))


def test_without_durations_a_pipeline_with_no_tensor_group_is_named_as_a_whole():
    diagnosis = completed(flight_files(training(tensor=1, stages=3, steps=20).slows([5], 4).run()))

    assert (diagnosis.rank_picture.group_only, diagnosis.slow_ranks) == (True, ())
    assert "ranks 1,5,9 as a group" in diagnosis.summary
