from collections import Counter

from reliability.drains.exclusions import excluded_nodes
from reliability.fleet.hangs import Outcomes, UnexplainedJob, rank_likely_causes
from reliability.fleet.likely_nodes import likely_nodes
from tests.reliability.fleet.scenes import good_jobs, hangs
from tests.reliability.scenes import HOUR, attempt, outage
from tests.webapp.people import signed_in, with_token


def ranked(jobs, good_on_each=0, others_unexplained=0):
    """Each job is its owner and its nodes, on a cluster of 50 nodes that has also run 200 good jobs of that size."""
    rows = [UnexplainedJob(number, owner, frozenset(nodes)) for number, (owner, *nodes) in enumerate(jobs)]
    by_node = {node: [row for row in rows if node in row.nodes] for row in rows for node in row.nodes}
    totals = Outcomes(Counter({0: len(rows) + others_unexplained}), Counter({0: 200}))
    good = {node: Counter({0: good_on_each}) for node in by_node}
    return [cause.nodes for cause in rank_likely_causes(by_node, good, totals, 50)]


def test_only_a_node_with_few_good_jobs_among_others_that_do_better_is_ranked():
    jobs = [(owner, 1, partner) for partner, owner in enumerate("abcd", 2)]

    assert (ranked(jobs), ranked(jobs, good_on_each=30), ranked(jobs, others_unexplained=150)) == ([[1]], [], [])


def test_one_owners_retries_on_the_same_nodes_count_once():
    assert ranked([("a", 1, 2)] * 9) == []


def test_nodes_that_ran_just_the_same_jobs_are_ranked_together():
    assert ranked([(owner, 1, 2) for owner in "abcd"]) == [[1, 2]]


def test_the_node_in_every_unexplained_job_is_shown_with_its_counts_until_it_is_repaired(cluster, send):
    send(cluster, good_jobs() | hangs())
    first, pages = attempt(1), signed_in("viewer")

    (found,) = (
        with_token("viewer", slurm_users=["ann"]).get(f"/api/v1/attempts/{first.pk}/likely-nodes/").json()["results"]
    )

    assert [found[name] for name in ("node", "unexplained", "good", "attempts")] == ["gpu-09", 4, 0, [first.pk]]
    for address in (f"/jobs/{first.pk}/", f"/nodes/{found['node_id']}/", "/nodes/suspects/"):
        assert "It was in 4 hung or unexplained jobs and in 0 good ones" in pages.get(address).text
    assert (first.verdict.sub_domain, excluded_nodes(cluster)) == ("unattributed", [])

    outage(cluster, "gpu-09", HOUR + 10, HOUR + 20)
    assert likely_nodes(cluster.pk) == []
