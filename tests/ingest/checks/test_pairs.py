from itertools import combinations, permutations

import pytest

from ingest.checks.pairs import PairTest, judge_pairs, narrow
from ingest.checks.results import CheckStatus
from reliability.drains.exclusions import excluded_nodes
from tests.ingest.checks.stand_ins import nccl

NODES = ["gpu-01", "gpu-02", "gpu-03", "gpu-04"]


def named(nodes, fails, missing=""):
    def test(pair):
        if set(pair) & set(missing):
            return PairTest(pair, CheckStatus.NOT_RUN)
        return PairTest(pair, CheckStatus.FAILED if fails(set(pair)) else CheckStatus.PASSED)

    return "".join(one.node for one in judge_pairs(narrow(nodes, test)) if one.status is CheckStatus.FAILED)


@pytest.mark.parametrize(("nodes", "count"), [("abc", 1), ("abcd", 1), ("abcde", 1), ("abcde", 2), ("abcdefgh", 2)])
def test_the_bad_nodes_are_found_wherever_they_stand(nodes, count):
    for bad in combinations(nodes, count):
        assert named(nodes, set(bad).intersection) == "".join(bad)


def test_nobody_is_named_for_a_bad_route_a_shared_fault_or_a_missing_program():
    assert named("ab", {"a"}.intersection) == ""
    assert named("abcdef", lambda pair: pair == {"a", "b"}) == ""
    assert named("abcdef", lambda pair: True) == ""
    assert named("abcdefgh", set("abc").intersection) == ""
    assert named("abcdef", lambda pair: False, missing="c") == ""


@pytest.fixture
def pairs(tools, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NODELIST", "gpu-[01-04]")
    tools.slurm({})
    return lambda output: tools.prints(
        "all_reduce_perf", {",".join(two): output(two) for two in permutations(NODES, 2)}
    )


def test_a_node_that_breaks_every_test_is_named_and_excluded(cluster, command, pairs):
    failure = "gpu-01: Test NCCL failure common.cu:1005 'remote process exited or there was a network error'\n"
    pairs(lambda two: nccl(",".join(two)).partition("# size")[0] + failure if "gpu-03" in two else nccl(",".join(two)))

    done = command("check", "pairs", "--gpus", 2)

    assert (done.exit_code, excluded_nodes(cluster), cluster.attempts.count()) == (0, ["gpu-03"], 0)
    assert "gpu-03 failed the tests in pairs. It failed with gpu-[02,04]" in done.stdout


def test_a_build_without_mpi_proves_nothing(command, pairs):
    pairs(lambda two: nccl(two[0]) + nccl(two[1]))

    done = command("check", "pairs", "--gpus", 2)

    assert (done.exit_code, "gpu-[01-04] could not run" in done.stdout, "MPI=1" in done.stdout) == (0, True, True)
