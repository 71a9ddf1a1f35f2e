"""Dumps of simulated jobs, with each kind of fault at a rank and an operation chosen at random."""

import random

import pytest

from attribution.enums import Outcome, SubDomain
from attribution.ranks.picture import MAX_BARS, MAX_COLLECTIVES, MAX_LANES, CollectiveState, LaneRole, RankProblem
from tests.attribution.job import diagnose_files
from tests.attribution.ranks.recorders import as_json, flight_dump, flight_files
from tests.attribution.ranks.simulator import Training

RECORDINGS = {
    "whole": {},
    "wrapped": {"keep": 6},
    "unfinished only": {"only_active": True},
    "batched": {"batched": True, "timing": True},
    "batched, unfinished only": {"batched": True, "only_active": True},
}


def broken(fault, seed, kinds="tdpw", **shape):
    job = Training(**{"steps": 3, "seed": seed, "ahead": (0, 4, 30)[seed % 3]} | shape)
    rank = job.random.randrange(job.world)
    op = job.breaks(rank, fault, kinds=kinds)
    return job.run(), rank, op


def failed(files):
    (diagnosis,) = diagnose_files(files, outcome=Outcome.FAILED)
    return diagnosis


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("recording", RECORDINGS)
@pytest.mark.parametrize(
    ("fault", "kinds", "trouble"),
    [
        ("host", "tdpw", RankProblem.NOT_ENTERED),
        ("dead", "tdpw", RankProblem.NO_DUMP),
        ("device", "td", RankProblem.STALLED),
        ("operation", "tdw", RankProblem.INCONSISTENT),
        ("shape", "tdw", RankProblem.INCONSISTENT),
        ("type", "tdw", RankProblem.INCONSISTENT),
    ],
)
def test_the_culprit_is_named(fault, kinds, trouble, recording, seed):
    job, rank, _ = broken(fault, seed, kinds)

    diagnosis = failed(flight_files(job, **RECORDINGS[recording]))

    assert (diagnosis.ranks, diagnosis.rank_picture.hang) == ((rank,), trouble)
    assert not diagnosis.rank_picture.group_only


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fault", ["host", "dead", "shape"])
def test_gloo_lists_no_members_and_still_shows_the_culprit(fault, seed):
    job = Training(stages=1, steps=3, ahead=0, seed=seed)
    job.breaks(rank := job.random.randrange(job.world - 1), fault)

    assert failed(flight_files(job.run(), gloo=True)).ranks == (rank,)


def test_a_gloo_operation_that_timed_out_is_not_taken_for_finished():
    job, rank, _ = broken("host", 0, stages=1)
    dumps = [flight_dump(job, one, gloo=True) for one in range(job.world)]
    for entry in (entry for dump in dumps for entry in dump["entries"]):
        entry["retired"] = True

    assert failed({f"fr_{one}": as_json(dump) for one, dump in enumerate(dumps)}).ranks == (rank,)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("fault", "kinds"), [("device", "p"), ("order", "t"), ("order", "d")])
def test_of_ranks_that_wait_in_a_circle_the_odd_one_is_named(fault, kinds, seed):
    job, rank, _ = broken(fault, seed, kinds)

    assert failed(flight_files(job)).ranks == (rank,)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("fault", ["host", "dead", "device"])
def test_a_wait_that_was_pushed_out_of_the_ring_buffer_is_told_from_the_counters(fault, seed):
    job, rank, _ = broken(fault, seed, "t", stages=1, ahead=30)

    assert failed(flight_files(job, keep=2)).ranks == (rank,)


def test_two_ranks_that_hang_at_once_are_both_named():
    job = Training(steps=3)
    for rank in (1, 6):
        job.breaks(rank, "host", kinds="t")

    assert failed(flight_files(job.run())).ranks == (1, 6)


@pytest.mark.parametrize("kinds", "tdp")
def test_a_stuck_link_is_narrowed_to_its_group_and_no_further(kinds):
    job, rank, op = broken("link", 1, kinds)

    diagnosis = failed(flight_files(job))

    assert list(diagnosis.ranks) == sorted(job.members[op.group] if op.peer is None else (rank, op.peer))
    assert (diagnosis.sub_domain, diagnosis.rank_picture.group_only) == (SubDomain.AMBIGUOUS, True)
    assert "not to a single rank" in diagnosis.summary


def test_timing_shows_whose_device_never_began():
    job, rank, op = broken("kernel", 1, "t")

    assert list(failed(flight_files(job)).ranks) == job.members[op.group]
    assert failed(flight_files(job, timing=True)).ranks == (rank,)


@pytest.mark.parametrize("seed", range(8))
def test_a_victim_whose_dump_is_lost_is_not_blamed(seed):
    job, rank, _ = broken("host", seed)
    job.dead.add(lost := job.random.choice([one for one in range(job.world) if one != rank]))

    diagnosis = failed(flight_files(job))

    assert diagnosis.ranks == (rank,)
    assert f"There is no dump from rank {lost}." in diagnosis.coverage[-1].detail


def test_nobody_is_named_while_most_dumps_are_missing():
    job, rank, _ = broken("host", 0, "w")
    job.dead = set(range(job.world)[3:]) | {rank}

    diagnosis = failed(flight_files(job))

    assert (diagnosis.sub_domain, diagnosis.ranks) == (SubDomain.UNATTRIBUTED, ())


@pytest.mark.parametrize("recording", RECORDINGS)
@pytest.mark.parametrize("outcome", [None, Outcome.FAILED])
def test_dumps_of_a_run_that_ended_well_raise_no_alarm_even_with_one_missing(recording, outcome):
    job = Training(steps=3, dead={5}).run()

    (diagnosis,) = diagnose_files(flight_files(job, **RECORDINGS[recording]), outcome=outcome)

    assert (diagnosis.ranks, diagnosis.slow_ranks, diagnosis.rank_picture.hang) == ((), (), None)


@pytest.mark.parametrize("gloo", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_dumps_taken_at_different_moments_of_a_healthy_run_raise_no_alarm(seed, gloo):
    job = Training(stages=1 if gloo else 2, steps=4, seed=seed).run()
    middle = job.programs[0][len(job.programs[0]) // 2].issued
    for program in job.programs:
        moment = middle + job.random.uniform(0, 0.3)
        for op in program:
            op.issued, op.finished = (time if time <= moment else None for time in (op.issued, op.finished))

    (diagnosis,) = diagnose_files(flight_files(job, gloo=gloo))

    assert (diagnosis.sub_domain, diagnosis.rank_picture.hang) == (SubDomain.NONE, None)


def test_all_to_all_sizes_may_differ():
    job, rank, _ = broken("host", 0)
    dumps = [flight_dump(job, one) for one in range(job.world)]
    for one, dump in enumerate(dumps):
        for entry in (entry for entry in dump["entries"] if not entry["is_p2p"]):
            entry |= {"profiling_name": "nccl:all_to_all", "input_sizes": [[100 + one]]}

    assert failed({f"fr_{one}": as_json(dump) for one, dump in enumerate(dumps)}).ranks == (rank,)


def test_the_order_of_the_files_does_not_matter():
    files = list(flight_files(broken("device", 1, "t")[0]).items())

    assert failed(dict(files)) == failed(dict(random.Random(0).sample(files, len(files))))


def test_the_picture_of_four_ranks_has_a_lane_each_and_the_collectives_before():
    job, rank, op = broken("host", 0, "t", data=1, stages=1)

    picture = failed(flight_files(job)).rank_picture

    culprit, *others = picture.lanes
    assert [one.sequence for one in picture.collectives] == list(range(op.sequence - 3, op.sequence + 1))
    assert (culprit.ranks, culprit.part, culprit.cells) == (
        str(rank),
        LaneRole.CULPRIT,
        (*[CollectiveState.DONE] * 3, CollectiveState.ABSENT),
    )
    assert {(lane.cells[-1], lane.waits_in, lane.waits_for, lane.depth) for lane in others} == {
        (CollectiveState.WAITING, 3, (0,), 1)
    }


def test_the_picture_of_a_long_pipeline_is_bounded_and_counts_every_rank():
    job, rank, _ = broken("host", 0, "t", tensor=2, data=2, stages=40, steps=2)

    picture = failed(flight_files(job)).rank_picture

    assert (picture.lanes[0].ranks, sum(lane.count for lane in picture.lanes)) == (str(rank), 160)
    assert len(picture.lanes) <= MAX_LANES
    assert len(picture.collectives) <= MAX_COLLECTIVES
    assert len(picture.lateness) <= MAX_BARS
