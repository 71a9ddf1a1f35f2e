from pytest import approx  # noqa: PT013

from reliability.figures.node_advice import advise_on_nodes, nodes_needing_action
from reliability.metrics.intervals import Interval
from reliability.models import Incident
from tests.reliability.figures.test_query import fleet
from tests.reliability.scenes import DAY, HOUR, at, kernel, outage, xid


def advice(cluster, days=40, **options):
    return advise_on_nodes(cluster, Interval(at(0).timestamp(), at(days * DAY).timestamp()), **options)


def outages(node, *days):
    return [(node, day * DAY + node * 5, day * DAY + 2 * HOUR) for day in days]


def test_only_a_count_that_chance_cannot_explain_stands_out(cluster, send):
    send(cluster, fleet(20, *outages(1, 2, 6, 10, 14, 18, 22), *outages(2, 3, 9), *outages(3, 5)))

    worst, other = advice(cluster).offenders

    assert (worst.node, worst.episodes, worst.expected, worst.stands_out) == ("n1", 6, approx(9 / 20), True)
    assert (other.node, other.episodes, other.stands_out) == ("n2", 2, False)
    assert [one.node for one in advice(cluster, only=other.node_id).offenders] == ["n2"]

    Incident.objects.filter(start=at(18 * DAY + 5)).update(fix="part_replaced", resolved_at=at(19 * DAY))
    assert [one.node for one in advice(cluster).offenders] == ["n2"]


def test_a_relapse_is_one_episode_and_a_repair_that_did_not_hold(cluster, send):
    send(cluster, fleet(20, *outages(1, 2, 3, 4), *outages(2, 3)))

    found = advice(cluster)

    assert (found.offenders, found.repairs, found.repairs_not_held) == ([], 4, 2)
    assert (found.relapses[0].back_at, found.relapses[0].failed_at) == (at(3 * DAY + 2 * HOUR), at(4 * DAY + 5))


def test_probation_lasts_a_week_from_the_return(cluster, send):
    send(cluster, fleet(20, *outages(1, 1), *outages(2, 5), *outages(3, 9), *outages(4, 6), (4, 8 * DAY, None)))

    assert [(one.node, one.first_day) for one in advice(cluster, days=10).probation] == [("n3", True), ("n2", False)]


def test_a_faulty_node_on_standby_is_not_out_of_service(cluster, send):
    send(cluster, xid("gpu-01", 10) | xid("gpu-02", 500))
    outage(cluster, "gpu-01", 600, kind="neither", reason="Powered down")
    outage(cluster, "gpu-02", 501)

    found = nodes_needing_action(cluster, 10).nodes

    assert [(one.fault.node_name, one.down) for one in found] == [("gpu-01", False), ("gpu-02", True)]


def test_a_node_that_needs_action_shows_its_first_fault_and_not_what_followed(cluster, send):
    send(cluster, xid("gpu-01", 10))
    send(cluster, kernel("gpu-01", 18, "NVRM: Xid (PCI:0000:4c:00): 119, pid=71, Timeout waiting for RPC from GSP0!"))

    (node,) = nodes_needing_action(cluster, 10).nodes

    assert (Incident.objects.get().fault_count, node.fault.start) == (2, at(10))
