import pytest

from attribution.enums import SubDomain
from tests.attribution.job import OUTPUT, diagnose_files

LOGGER = "ERROR:megatron.core.rerun_state_machine:"
REJECTED = f"{LOGGER}Unexpected result nan on rank 5 at iteration #90 invocation #1 (message='found NaN in local loss')"
REPEATS = "First rerun: unexpected result is reproducible within the tolerance (nan = nan). Need to rerun."
DIFFERS_ELSEWHERE = "WARNING:megatron:Second rerun: unexpected result is not reproducible on a different GPU, therefore"
ASSERTION = "AssertionError: Parameter hashes not matching across DP replicas"


def said(node, message):
    return f"{LOGGER}Rank 5, node {node}, device 1, iteration #90: {message}!"


def exits(code):
    return (
        f"E0302 10:30:00.000000 2374 api.py:1002] failed (exitcode: {code}) local_rank: 1 (pid: 505) of binary: python"
    )


def place(diagnosis):
    return diagnosis.sub_domain, diagnosis.nodes, diagnosis.suspect_nodes


def test_a_gpu_that_gives_two_answers_is_suspect(job):
    job.on("gpu-[01-04]").trains(until=20)
    job.writes(REJECTED, said("gpu-03", "Possible transient error!"), exits(17))

    diagnosis = job.diagnose()

    assert place(diagnosis) == (SubDomain.HARDWARE, ("gpu-03",), ("gpu-03",))
    assert (diagnosis.ranks, diagnosis.confidence) == ((5,), "low")


def test_a_transient_error_that_training_outlived_is_not_the_root(job):
    job.on("gpu-[01-04]").trains(until=5).writes(REJECTED, said("gpu-03", "Possible transient error!"))
    job.trains(since=6, until=30).prints(rank=0, error="KeyError: 'labels'")

    assert place(job.diagnose()) == (SubDomain.APPLICATION, ("gpu-01",), ())


@pytest.mark.parametrize(
    "line", [said("gpu-03", REPEATS), "Got rescheduled on the same GPU. Need to resume (node: gpu-03, gpu: 1)"]
)
def test_a_result_that_repeats_on_one_gpu_is_undecided(job, line):
    job.on("gpu-[01-04]").trains(until=20).writes(REJECTED, line, exits(16))

    assert place(job.diagnose()) == (SubDomain.AMBIGUOUS, ("gpu-03",), ())


def test_the_node_that_prints_a_persistent_error_is_not_blamed(job):
    job.on("gpu-[01-04]").writes(DIFFERS_ELSEWHERE, said("gpu-03", "Possible persistent error!"), exits(17))

    diagnosis = job.diagnose()

    assert place(diagnosis) == (SubDomain.HARDWARE, (), ())
    assert "gpu-03" not in diagnosis.summary + diagnosis.action


def test_a_persistent_error_is_put_on_the_node_of_the_attempt_before():
    sacct = (
        "JobID|State|Submit|Start|End|NodeList\n"
        "4242|REQUEUED|2026-03-02T09:00:00|2026-03-02T09:00:00|2026-03-02T10:00:00|gpu-[01-04]\n"
        "4242|FAILED|2026-03-02T10:00:00|2026-03-02T10:10:00|2026-03-02T10:40:00|gpu-[05-08]\n"
    )
    lines = [
        f"2026-03-02 09:59:00 {said('gpu-03', REPEATS)}",
        f"2026-03-02 10:29:00 {DIFFERS_ELSEWHERE}",
        f"2026-03-02 10:29:00 {said('gpu-07', 'Possible persistent error!')}",
    ]

    _, second = diagnose_files({"sacct.txt": sacct, OUTPUT: "\n".join(lines)})

    assert place(second) == (SubDomain.HARDWARE, ("gpu-03",), ("gpu-03",))
    assert second.action.startswith("Drain gpu-03 and have GPU 1 tested")


def test_a_result_that_repeats_on_another_gpu_is_the_jobs_own(job):
    job.on("gpu-[01-04]").writes(said("gpu-09", REPEATS))
    job.writes(said("gpu-03", "Correct result (but possible Application error) (found NaN in local loss)"), exits(17))

    assert place(job.diagnose()) == (SubDomain.APPLICATION, (), ())


def test_with_reruns_off_a_node_is_named_but_not_suspected(job):
    error = "RuntimeError: Rank 5, node gpu-03, device 1, iteration 90: Unexpected result nan (message='NaN')"
    job.on("gpu-[01-04]").trains(until=20).prints(rank=5, error=error)

    assert place(job.diagnose()) == (SubDomain.APPLICATION, ("gpu-03",), ())


@pytest.mark.parametrize(
    ("complainers", "checked", "odd"),
    [
        ([5], [1, 3, 5, 7], (5,)),
        ([3, 5, 7], [1, 3, 5, 7], (1,)),
        ([1, 2, 3, 4, 5, 6, 7], [4], (0,)),
        ([2, 3], range(8), (2, 3)),
        ([1, 2, 3], range(8), ()),
        ([4], [0, 4], ()),
        ([], range(8), ()),
    ],
    ids=["one differs", "the first", "the first, killed early", "one node", "some", "two replicas", "nobody says"],
)
def test_the_odd_replica_is_told_from_who_complains(job, complainers, checked, odd):
    job.on("gpu-[01-04]").trains(until=20)
    for name in ("fc1", "fc2"):
        job.writes(*(f"INFO:utils:[Rank {r}] Hash not matching for {name}.weight in model chunk0" for r in complainers))
    for rank in checked:
        job.prints(rank=rank, error=ASSERTION)

    diagnosis = job.writes(exits(1)).diagnose()

    assert (diagnosis.cause, diagnosis.ranks, diagnosis.suspect_nodes) == ("replicas_differ", odd, ())
    assert diagnosis.nodes == tuple(sorted({job.nodes[rank // 2] for rank in odd}))
