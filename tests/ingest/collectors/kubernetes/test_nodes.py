import pytest

from ingest.collectors.kubernetes.api import KubernetesError
from ingest.collectors.kubernetes.collector import KubernetesCollector
from ingest.collectors.kubernetes.nodes import set_cordon
from ingest.collectors.loop import ActionError
from ingest.collectors.messages import ActionOrder
from ingest.collectors.poll_cycle import PollCycle
from ingest.models import Node
from reliability.models import Outage
from tests.ingest.collectors.kubernetes.pretend import at, said
from tests.ingest.collectors.wiring import Wire


@pytest.fixture
def look(k8s, cluster, tmp_path):
    wire = Wire(cluster, tmp_path)

    def look(seconds, *conditions, gpus="8", there=True, **spec):
        metadata = {"name": "gpu-1", "uid": "n", "creationTimestamp": at(0)}
        status = {"capacity": {"nvidia.com/gpu": gpus}, "conditions": conditions}
        k8s.objects["nodes"] = {"n": {"metadata": metadata, "spec": spec, "status": status}} if there else {}
        wire.now = at(seconds)
        assert wire.run(KubernetesCollector(k8s)).errors == []
        return list(Outage.objects.order_by("start").values_list("start", "end"))

    return look


def test_an_outage_runs_between_the_conditions_own_times(look):
    assert look(1100, said("Ready", 1000, status="Unknown")) == [(at(1000), None)]
    assert look(1200, said("Ready", 1150, status="False"), gpus="0") == [(at(1000), None)]
    assert look(1300, said("Ready", 1250)) == [(at(1000), at(1250))]
    assert (Outage.objects.get().kind, Node.objects.get().gpus) == ("fault", 8)


def test_a_node_that_joins_or_is_scaled_away_has_no_outage(look):
    look(30, said("Ready", 1, status="False"))
    look(900, said("Ready", 60), unschedulable=True, taints=[{"key": "ToBeDeletedByClusterAutoscaler"}])

    assert look(1000, there=False) == []
    assert Node.objects.get().retired_at == at(1000)


def test_a_cordon_lasts_until_the_node_is_deleted(look):
    look(900, unschedulable=True)

    assert look(1000, there=False) == [(at(900), at(1000))]


@pytest.mark.parametrize("name", ["", "a/../../secrets", "a?dryRun=All", ".."])
def test_only_a_nodes_name_can_be_cordoned(name):
    with pytest.raises(KubernetesError, match="not the name"):
        set_cordon(None, name, True)


def test_an_order_reaches_the_node_under_its_full_name_and_a_refusal_says_what_to_do(k8s):
    k8s.objects["nodes"]["n"] = {"metadata": {"name": "ip-10-0-0-1.ec2.internal", "uid": "n"}}
    collector = KubernetesCollector(k8s)
    collector(PollCycle(k8s.state, at(0)))

    for kind in ("drain", "return"):
        collector.handle_action(ActionOrder(1, kind, "ip-10-0-0-1", "Xid 79"))
    assert k8s.patches == [("/api/v1/nodes/ip-10-0-0-1.ec2.internal", cordoned) for cordoned in (True, False)]

    k8s.refusal = KubernetesError("Forbidden.", 403)
    for node, told in (("ip-10-0-0-1", "allow-actions.yaml"), ("other", "no node named other")):
        with pytest.raises(ActionError, match=told):
            collector.handle_action(ActionOrder(2, "drain", node, ""))


def test_a_nodes_versions_are_sent_when_they_change(k8s, cluster, tmp_path):
    wire = Wire(cluster, tmp_path)
    for seconds, driver in ((100, "570.86.15"), (200, "570.86.15"), (300, "580.65.06")):
        metadata = {"name": "gpu-1", "uid": "n", "labels": {"nvidia.com/cuda.driver-version.full": driver}}
        k8s.objects["nodes"] = {"n": {"metadata": metadata, "status": {"nodeInfo": {"kernelVersion": "6.8.0"}}}}
        wire.now = at(seconds)
        wire.run(KubernetesCollector(k8s))

    assert set(cluster.version_periods.values_list("value", "start")) == {
        *(("6.8.0", at(100)), ("570.86.15", at(100)), ("580.65.06", at(300)))
    }
