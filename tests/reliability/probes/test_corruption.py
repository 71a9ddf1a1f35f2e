import pytest

from ingest.models import Attempt
from reliability.drains.exclusions import excluded_nodes
from reliability.models import NodeAction
from tests.reliability.probes.conftest import Job
from tests.webapp.people import signed_in


def check(job, kind="hashes", odd=None, usual="aa", **fields):
    """A round in which rank 0 saves, and every rank runs one check."""
    step = job.step + 10
    others = {rank: {kind: [[step, value]]} for rank, value in (odd or {}).items()}
    others[0] = {**others.get(0, {}), "checkpoints": [[step, f"/ckpt/{step}"]]}
    job.send(odd=others, **{kind: [[step, usual]]}, **fields)


def test_the_majority_names_rank_0_and_the_checkpoint_before(job, cluster):
    check(job)
    check(job)
    check(job, odd={0: "bb"})

    assert (job.answer.sub_domain, job.answer.cause, job.answer.ranks) == ("ambiguous", "suspected_corruption", (0,))
    assert "/ckpt/20 (step 20)" in job.answer.action
    assert job.status["suspects"] == [{"rank": 0, "node": "gpu-1", "device": "GPU-0", "repeated": False}]
    assert excluded_nodes(cluster) == []


def test_parameters_that_go_on_differing_are_no_repeat(job):
    check(job)
    for _ in range(3):
        check(job, odd={0: "bb"})

    assert (job.answer.cause, job.status["good_checkpoint"]["step"]) == ("suspected_corruption", 10)


def test_a_repeat_on_one_device_excludes_its_node_and_never_drains_it(job, cluster, clock, settings):
    settings.AUTO_DRAIN_CLUSTERS, settings.AUTO_DRAIN_PERCENT = ["alpha"], 100
    check(job, odd={2: "bb"})
    cluster.nodes.update(listed=True)
    later = Job(cluster, clock, "8")
    check(later)
    check(later, "canaries", odd={2: "bb"})
    later.wait(120)

    assert (later.answer.sub_domain, later.answer.suspect_nodes) == ("hardware", ("gpu-3",))
    assert (excluded_nodes(cluster), NodeAction.objects.count()) == (["gpu-3"], 0)


@pytest.mark.parametrize(("node", "excluded"), [("gpu-2", ["gpu-2"]), ("gpu-9", [])])
def test_a_job_can_exclude_only_a_node_that_the_scheduler_gave_it(job, cluster, recorded, node, excluded):
    for step in (10, 20, 30):
        job.send(canaries=[[step, "aa"]], odd={1: {"node": node, "canaries": [[step, "bb"]]}})
    job.wait(120)

    assert (excluded_nodes(cluster), list(job.answer.recovery.exclude)) == (excluded, excluded)


def test_the_same_step_again_after_a_restart_is_no_repeat(job):
    check(job, odd={2: "bb"})
    job.restart()
    job.send()
    assert (job.status["corruption"], job.answer.cause) == (False, "suspected_corruption")
    job.restart()

    check(job, odd={2: "bb"})

    assert [suspect["repeated"] for suspect in job.status["suspects"]] == [False]


def test_what_a_job_calls_its_checkpoint_stays_text_and_keeps_no_secret(job):
    name = "<script>alert(1)</script>\0 s3://me:letmein99@bucket"
    job.send(hashes=[[10, "aa"]], checkpoints=[[10, name]], device=name)
    job.send(hashes=[[20, "aa"]], odd={1: {"hashes": [[20, "bb"]]}}, device=name)

    attempt, viewer = Attempt.objects.get(), signed_in("viewer")
    pages = [f"/jobs/{attempt.pk}/", f"/incidents/{attempt.verdict.incident_id}/"]

    for text in (viewer.get(page).content.decode() for page in pages):
        assert "&lt;script&gt;alert(1)" in text
        assert "<script>alert" not in text
        assert "letmein99" not in text


def test_a_tie_names_nobody(job):
    check(job, odd={2: "bb", 3: "bb"})

    assert (job.answer.cause, job.answer.nodes, job.status["suspects"]) == ("suspected_corruption", (), [])
    assert "known to be good: none" in job.answer.action


def test_only_ranks_with_the_same_shard_or_hardware_are_compared(job):
    other = {"shard": "1", "hardware": "B", "hashes": [[10, "bb"]], "canaries": [[10, "dd"]]}

    job.send(hashes=[[10, "aa"]], canaries=[[10, "cc"]], odd={3: other})

    assert job.incidents == []


@pytest.mark.parametrize(
    ("norms", "ranks"), [({1: None}, [1]), ({1: 500}, [1]), ({1: 20}, []), ({1: None, 2: None}, [])]
)
def test_a_gradient_stands_out_only_if_it_is_wild_and_rare(job, norms, ranks):
    check(job, "norms", odd=norms, usual=1.0)

    assert [suspect["rank"] for suspect in job.status["suspects"]] == ranks


def test_a_checkpoint_is_not_good_until_every_check_has_passed_since(job):
    check(job, checks=["hash", "canary"])
    assert job.status["good_checkpoint"] is None

    job.send(checks=["hash", "canary"], hashes=[[10, "aa"]], canaries=[[20, "cc"]])

    assert job.status["good_checkpoint"] == {"step": 10, "name": "/ckpt/10"}


@pytest.mark.parametrize(("state", "cause"), [("CANCELLED", "suspected_corruption"), ("COMPLETED", "none")])
def test_the_finding_outlasts_the_job(job, recorded, state, cause):
    check(job, odd={2: "bb"})

    recorded(state)

    assert job.answer.cause == cause
    assert " ".join([job.answer.summary, *job.answer.notes]).count("Rank 2 on gpu-3 was the outlier at step 10") == 1
