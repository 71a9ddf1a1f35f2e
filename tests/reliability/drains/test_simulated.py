from datetime import timedelta

from django.utils import timezone

from ingest.models import Cluster, Feed
from reliability.models import Outage
from tests.ingest.node_files import sinfo
from tests.ingest.sending import run_periodic_tasks
from tests.reliability.drains.test_actions import ask
from tests.webapp.people import signed_in


def small_demo(cluster, send):
    """Loaded two days ago, with a week of jobs before that, and gpu-250 down."""
    loaded = timezone.now() - timedelta(2)
    Cluster.objects.update(simulated=True, created_at=loaded)
    days = [f"{loaded - timedelta(day):%FT%T}" for day in range(9)]
    jobs = "".join(f"{n}|COMPLETED|{days[n + 1]}|{days[n]}|gpu-249|gres/gpu=4\n" for n in range(8))
    files = {
        "nodes.csv": "node,gpus\ngpu-[249-250],4\n",
        "sacct.txt": f"JobID|State|Start|End|NodeList|AllocTRES\n{jobs}",
        "a/sinfo.txt": sinfo(loaded, "allocated", "gpu-249"),
        "b/sinfo.txt": sinfo(loaded, "drained", "gpu-250", "GPU lost", days[-1]),
    }
    send(cluster, files)
    run_periodic_tasks()


def states():
    return {feed.name: feed.state for feed in Feed.objects.all() if feed.name in ("slurm", "gpu-250")}


def test_a_real_cluster_gets_no_simulated_feed(cluster):
    run_periodic_tasks()

    assert states() == {}


def test_the_demo_has_live_and_quiet_feeds_and_carries_out_drains_and_returns(cluster, send, later):
    small_demo(cluster, send)
    visitor = signed_in("reviewer")
    assert states() == {"slurm": "ok", "gpu-250": "quiet"}
    assert "Simulated" in visitor.get("/feeds/").text

    def statuses_after(*requests):
        assert {ask(visitor, *request).status_code for request in requests} == {201}
        later(seconds=3)
        return [node["status"] for node in visitor.get("/api/v1/nodes/").json()["results"]]

    assert statuses_after(("drain", "gpu-249", "Fan | PSU"), ("return", "gpu-250")) == ["fault", "up"]
    assert Outage.objects.get(end=None).reason.startswith("Fan | PSU (Firstfault")
    assert statuses_after(("return", "gpu-249")) == ["up", "up"]
    assert states() == {"slurm": "ok", "gpu-250": "ok"}


def test_the_demos_figures_are_complete_days_after_it_was_loaded(cluster, send):
    small_demo(cluster, send)

    viewer = signed_in("viewer")
    overview, until_today = viewer.get("/"), viewer.get("/api/v1/reliability/").json()

    assert (overview.context["gaps"], "Incomplete" in overview.text) == ([], False)
    assert until_today["coverage"]["incomplete"] == []
    assert "Check that gpu-250 is up" in overview.text
