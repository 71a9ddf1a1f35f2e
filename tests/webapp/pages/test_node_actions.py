from datetime import timedelta

import pytest
from django.utils import timezone

from ingest.collectors.loop import Collector
from ingest.models import Feed, Node
from reliability.models import NodeAction
from tests.ingest.node_files import sinfo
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

    assert ("Waiting for a collector" in seen, "Cancel the drain" in seen) == (True, False)
    assert NodeAction.objects.get().status == "withdrawn"


def tones(page):
    return [message.level_tag for message in page.context["messages"]]


def test_only_a_change_is_announced_as_a_success(address):
    reviewer = signed_in("reviewer")

    def post(path):
        return tones(reviewer.post(path, {"reason": "Fan"}, follow=True))

    requests = [post(f"{address}{kind}/") for kind in ("return", "drain", "drain")]
    cancels = [post(f"/actions/{NodeAction.objects.get().pk}/withdraw/") for _ in range(2)]

    assert (requests, cancels) == ([["info"], ["success"], ["error"]], [["success"], ["error"]])


def test_a_dead_collectors_drain_is_listed_and_cancelled_and_shows_if_it_was_done(address, wire, cluster, send):
    reviewer, pending = signed_in("reviewer"), "/nodes/actions/?status=pending"
    assert "No drain or return has been requested here" in reviewer.get(pending).text
    reviewer.post(f"{address}drain/", {"reason": "Fan"})
    wire.run(Collector("slurm", lambda _: None, handle_action=lambda _: None))
    Feed.objects.update(host="login-7", quiet_at=timezone.now())
    action = NodeAction.objects.get()

    assert all("On login-7, check" in reviewer.get(page).text for page in (address, pending))
    assert all("1 request to drain" in reviewer.get(page).text for page in ("/nodes/", "/nodes/map/"))
    after = reviewer.post(f"/actions/{action.pk}/withdraw/", {"next": pending}, follow=True)
    assert (after.context["page"].items, "Return to service" in reviewer.get(address).text) == ([], False)

    shown = {"reason": action.signed_reason, "since": f"{action.created_at:%FT%T}"}
    send(cluster, {"s.txt": sinfo(timezone.now() + timedelta(seconds=2), "drained", **shown)})
    assert all(words in reviewer.get(address).text for words in ("drained the node all the same", "Return to service"))


def test_the_page_is_sent_again_only_when_it_has_changed(address, wire):
    reviewer = signed_in("reviewer")
    shown = {"X-Shown-Version": reviewer.post(f"{address}drain/", {"reason": "Fan"}, follow=True).context["version"]}
    assert reviewer.get(address, headers=shown).status_code == 204

    wire.run(Collector("slurm", lambda _: None, handle_action=lambda _: "Done."))

    assert "Just drained" in reviewer.get(address, headers=shown).text
