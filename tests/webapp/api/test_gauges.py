from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from ingest.collectors.messages import FeedStatus
from ingest.feeds.health import record_contact
from tests.deploy.scene import minutes_ago, troubled_morning
from tests.reliability.figures.training import record
from tests.reliability.scenes import job, xid
from tests.webapp.people import with_token


@pytest.fixture
def viewer(db):
    return with_token("viewer")


def scrape(client):
    return [
        sample for family in text_string_to_metric_families(client.get("/metrics").text) for sample in family.samples
    ]


def values(samples, name, *by, window="7d"):
    return {
        " ".join(one.labels[label] for label in by): one.value
        for one in samples
        if one.name == f"firstfault_{name}" and one.labels.get("window", window) == window
    }


def test_teams_have_the_apis_figures_and_nodes_have_their_state(cluster, send, viewer):
    troubled_morning(cluster, send)

    samples = scrape(viewer)

    ann, bob = viewer.get("/api/v1/reliability/", {"cluster": "alpha", "by": "account"}).json()["groups"]
    for window in ("7d", "28d"):
        assert values(samples, "team_goodput_ratio", "account", window=window) == {"ann-lab": ann["goodput"]["ratio"]}
    assert values(samples, "team_allocated_gpu_seconds", "account")[bob["name"]] == 8 * 3600
    lost = values(samples, "team_loss_gpu_seconds", "account", "sub_domain")
    assert lost == {"ann-lab hardware": pytest.approx(ann["gpu_hours_lost"] * 3600)}
    assert values(samples, "team_interruptions", "account", "kind")["ann-lab infrastructure"] == 1
    assert values(samples, "node_needs_action", "node", "state") == {"gpu-05 in_service": 1, "gpu-11 out_of_service": 1}
    assert values(samples, "nodes_needing_action") == values(samples, "excluded_nodes") == {"": 2}


@pytest.mark.parametrize("limit", [{"slurm_accounts": ["bob-lab"]}, {"slurm_users": ["bob"]}])
def test_a_limited_viewer_gets_nothing_of_other_teams_nodes_or_feeds(cluster, send, limit):
    troubled_morning(cluster, send)

    samples = scrape(with_token("viewer", **limit))

    assert values(samples, "team_allocated_gpu_seconds", "account") == {"bob-lab": 8 * 3600}
    assert {one.labels["account"] for one in samples if "account" in one.labels} == {"bob-lab"}
    assert not [one for one in samples if any(word in one.name for word in ("node", "feed", "loss", "availability"))]


def test_labels_and_queries_do_not_grow_with_the_cluster(cluster, send, viewer, monkeypatch):
    monkeypatch.setattr("webapp.api.gauges.MAX_TEAMS", 2)
    monkeypatch.setattr("webapp.api.gauges.MAX_NODES", 2)
    queries = []
    for numbers in ((1, 2), (3, 4, 5)):
        files = {}
        for n in numbers:
            start = minutes_ago(200 * n)
            files |= record(n, start, start + 60, "NODE_FAIL", user=f"u{n}", gpus=n, on=f"gpu-{n}")
            files |= xid(f"gpu-{n}", start + 59)
            record_contact(cluster.pk, f"feed-{n}", FeedStatus(f"kind-{n}", errors=["It broke."] * (n == 1)))
        send(cluster, files)
        viewer.get("/metrics")
        with CaptureQueriesContext(connection) as captured:
            samples = scrape(viewer)
        queries.append(len(captured))
    cluster.feeds.filter(name="feed-2").update(quiet_at=timezone.now() - timedelta(seconds=1))

    used = values(samples, "team_allocated_gpu_seconds", "account")
    assert used == {"u5-lab": 5 * 3600, "u4-lab": 4 * 3600, "(other)": 6 * 3600}
    assert values(samples, "team_interruptions", "account", "kind")["(other) infrastructure"] == 3
    lost = values(samples, "team_loss_gpu_seconds", "account")
    assert sum(lost.values()) == pytest.approx(values(samples, "job_loss_gpu_seconds")[""])
    assert (len(values(samples, "node_needs_action", "node")), values(samples, "nodes_needing_action")) == (2, {"": 5})
    feeds = values(scrape(viewer), "feeds", "kind", "state")
    assert feeds == {"(other) ok": 3, "(other) quiet": 1, "(other) failing": 1}
    assert queries[0] == queries[1]


def test_an_accounts_name_stays_text_and_is_masked(cluster, send, viewer):
    names = ['a"} 1 \\n', "", "hf_" + "a1B2" * 8 + "cd", "hf_" + "e3F4" * 8 + "gh"]
    jobs = [job(id, minutes_ago(10), account=name, state="COMPLETED") for id, name in enumerate(names, 1)]
    send(cluster, {path: text for files in jobs for path, text in files.items()})

    used = values(scrape(viewer), "team_allocated_gpu_seconds", "account")

    assert (used.pop(names[0]), used.pop("(none)")) == (8 * 3600, 8 * 3600)
    assert sum(used.values()) == 16 * 3600
    assert not [name for name in used if "a1B2" in name or "e3F4" in name]
