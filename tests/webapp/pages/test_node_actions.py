import pytest

from ingest.collectors.loop import Collector
from ingest.models import Node
from reliability.models import NodeAction
from tests.webapp.people import signed_in


@pytest.fixture
def address(cluster, send):
    send(cluster, {"sinfo.txt": "NODELIST|STATE|REASON\ngpu-01|idle|none\n"})
    return f"/nodes/{Node.objects.get().pk}/"


def test_a_reviewer_drains_a_node_sees_the_result_and_is_offered_its_return(address, wire):
    reviewer = signed_in("reviewer")
    assert "--allow-actions" in reviewer.get(address).text

    asked = reviewer.post(f"{address}drain/", {"reason": "<b>Fan</b>"}, follow=True).text
    wire.run(Collector("slurm", lambda _: None, handle_action=lambda order: f"Drained {order.node}."))
    done = reviewer.get(address).text

    assert "Waiting for a collector" in asked
    assert "<b>Fan" not in asked
    assert ("Drained gpu-01." in done, "Return to service" in done, "--allow-actions" in done) == (True, True, False)


def test_a_request_is_withdrawn_on_the_page_and_a_viewer_only_sees_it(address):
    reviewer = signed_in("reviewer")
    assert "Give a reason" in reviewer.post(f"{address}drain/", follow=True).text
    reviewer.post(f"{address}drain/", {"reason": "Fan"})
    seen = signed_in("viewer").get(address).text

    reviewer.post(f"/actions/{NodeAction.objects.get().pk}/withdraw/")

    assert ("Waiting for a collector" in seen, "Withdraw" in seen) == (True, False)
    assert NodeAction.objects.get().status == "withdrawn"
