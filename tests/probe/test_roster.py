"""The supervisor's decisions, on made-up rounds. They need no PyTorch."""

import importlib
import math
import sys
from types import SimpleNamespace

import pytest

from tests.probe.conftest import ROOT


@pytest.fixture
def job(monkeypatch):
    # The packages' own modules import PyTorch, so only their folders are given.
    for name in ("firstfault_probe", "firstfault_probe.spares"):
        folder = ROOT.joinpath("probe", *name.split("."))
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(__path__=[str(folder)], __spec__=None))
    return lambda **limits: Job(importlib.import_module("firstfault_probe.spares.roster"), **limits)


class Job:
    """Process p is on node-p, unless `nodes` says otherwise."""

    def __init__(self, module, replicas=3, spares=2, processes=None, nodes=()):
        self.roster, self.now, self._report = module.Roster(module.Limits(replicas, spares), "", 0), 0, module.Report
        self._nodes = {str(p): f"node-{p}" for p in range(processes or replicas + spares)} | dict(nodes)
        self.round()
        self.round()

    def round(self, after=1, phase="voted", absent="", **odd):
        """Replicas vote alike. `p1={...}` gives other fields to process 1."""
        self.now, plan = self.now + after, self.roster.plan
        usual = {"phase": phase, "trial": plan.trial, "hash": "a", "canary": "c", "norm": 1.0}
        reports = {
            name: self._report(int(name), node, step=plan.committed + 1)._replace(
                **(usual if name in plan.ranks else {}) | odd.get(f"p{name}", {})
            )
            for name, node in self._nodes.items()
            if name not in (*absent, *plan.evicted)
        }
        self.roster.hear(reports, self.now)
        return self.roster.plan


def test_a_spare_takes_the_dead_replicas_rank_and_the_swap_costs_the_time_beyond_a_usual_step(job):
    job = job()
    assert job.round(phase="cut_off", absent="0").evicted == ()

    plan = job.round(2, phase="cut_off", absent="0")
    assert (plan.ranks, plan.donor, plan.newcomers, plan.committed) == (["3", "1", "2"], 1, [0], 1)
    assert job.roster.swaps == []

    assert job.round().committed == 2
    ((gone, resumed, lost),) = job.roster.swaps
    assert (gone.node, gone.cause, gone.spare, resumed - gone.detected, lost) == ("node-0", "died", "node-3", 1, 3)


def test_a_replica_that_misses_a_few_rounds_stays(job):
    job = job()
    for _ in range(3):
        job.round(30, phase="exchanging", absent="1")
        plan = job.round()

    assert (plan.evicted, plan.committed) == ((), 4)


@pytest.mark.parametrize(
    ("phases", "evicted"),
    [
        (["exchanging", "working", "exchanging"], ["1"]),
        (["exchanging", "paused", "exchanging"], ()),
        (["exchanging", "starting", "exchanging"], ()),
        (["exchanging", "working", "working"], ()),
    ],
)
def test_a_replica_hangs_only_if_most_wait_for_it_and_it_has_no_reason(job, phases, evicted):
    job = job()
    for _ in range(4):
        plan = job.round(20, **{f"p{p}": {"phase": phase} for p, phase in enumerate(phases)})

    assert plan.evicted == evicted


@pytest.mark.parametrize("odd", [{"hash": "b"}, {"canary": "d"}])
def test_a_corrupted_rank_0_goes_and_its_step_does_not_count(job, odd):
    plan = job().round(p0=odd)

    assert (plan.evicted, plan.committed, plan.donor) == (["0"], 1, 1)


@pytest.mark.parametrize(("again", "evicted", "committed"), [(math.inf, (), 2), (1.0, ["2"], 1)])
def test_a_wild_gradient_is_computed_again_to_tell_a_bad_batch_from_a_bad_device(job, again, evicted, committed):
    job = job()
    assert job.round(p2={"norm": math.inf}).committed == 1

    plan = job.round(p2={"norm": again})

    assert (plan.evicted, plan.committed) == (evicted, committed)


def test_two_replicas_that_disagree_stop_and_neither_is_blamed(job):
    plan = job(replicas=2).round(p1={"hash": "b"})

    assert ("no majority" in plan.stopped, plan.evicted, plan.committed) == (True, (), 1)


def test_a_step_that_fails_on_the_spare_too_stops_the_job_and_blames_no_node(job):
    job = job()
    job.round(p1={"phase": "crashed"})

    plan = job.round(p3={"phase": "crashed"})

    assert (plan.stopped, job.roster.swaps) == (
        "Rank 1 failed at step 2 on a spare too, so the cause may be in the job",
        [],
    )


def test_swaps_end_at_the_cap_though_more_processes_wait(job):
    job = job(spares=1, processes=6)
    job.round(p1={"hash": "b"})
    job.round()

    assert (
        job.round(p2={"hash": "b"}).stopped
        == "Rank 2 on node-2 computed a wrong result at step 3, and no spare is left"
    )


def test_a_spare_on_another_node_is_preferred(job):
    assert job(nodes={"3": "node-1"}).round(p1={"hash": "b"}).ranks == ["0", "4", "2"]


def test_replicas_that_cannot_reach_each_other_try_again_and_then_stop(job):
    job = job()
    for _ in range(8):
        plan = job.round(2, phase="cut_off")

    assert (plan.group, plan.evicted, "cannot reach" in plan.stopped) == (4, (), True)
