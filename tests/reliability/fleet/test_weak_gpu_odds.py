from types import SimpleNamespace

import pytest

from reliability.fleet.errors import GpuError
from reliability.fleet.findings import weak_gpu_findings
from reliability.fleet.weak_gpus import JobOnNode, Work, find_weak_gpus

OWNERS = ("ann", "bob", "cy")


def errors_at(times, gpus="555", nodes_in_job=1):
    return [
        GpuError(pk, time, "gpu-03", gpus[pk % 3], False, OWNERS[pk % 3], "", "cuda_error", nodes_in_job, 8)
        for pk, time in enumerate(times)
    ]


def found_among(errors, good_jobs_elsewhere):
    """The node ran only the failed jobs, and the owners did equal parts of the work."""

    def work(period, owner=None):
        totals = len(errors) + good_jobs_elsewhere, len(errors) * errors[0].nodes_in_job + good_jobs_elsewhere
        return Work(*(total // (3 if owner else 1) for total in (*totals, len(errors))))

    jobs = [JobOnNode(error.time, error.attempt, error.owner, error.nodes_in_job) for error in errors]
    return list(find_weak_gpus(errors, SimpleNamespace(work=work, jobs_on=lambda node, period: jobs)))


@pytest.mark.parametrize(
    ("gpus", "nodes_in_job", "accused"),
    [
        pytest.param("555", 2, ["5"], id="half the work, and one GPU"),
        pytest.param("356", 2, [], id="half the work, and three GPUs"),
        pytest.param("555", 1, [], id="all the work, and one GPU"),
    ],
)
def test_three_owners_errors_with_no_other_jobs_known(gpus, nodes_in_job, accused):
    assert [weak.gpu for weak in found_among(errors_at([1, 2, 3], gpus, nodes_in_job), 0)] == accused


def test_a_gpu_that_swallows_thousands_of_tasks_is_blamed_for_all_and_each_cites_the_nearest():
    errors = errors_at([pk // 50 if pk < 1500 else pk for pk in range(3000)])  # half of them end in bursts

    (weak,) = found_among(errors, 30_000)
    findings = weak_gpu_findings(weak)

    assert (weak.gpu, weak.errors, len(findings)) == ("5", errors, 3000)
    assert {(one.failures, one.owners, one.jobs) for one in findings.values()} == {(3000, 3, 3000)}
    for pk in (0, 49, 777, 1499, 1500, 2000, 2999):
        nearest = sorted((abs(one.time - errors[pk].time), one.attempt) for one in errors if one.attempt != pk)
        assert findings[pk].attempts == tuple(attempt for _, attempt in nearest[:20])


def test_thousands_of_errors_on_a_node_that_runs_nearly_all_the_work_accuse_nothing():
    assert found_among(errors_at(range(2000)), 90) == []
