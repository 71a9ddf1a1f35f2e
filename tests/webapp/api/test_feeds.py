import gzip
import json
from datetime import timedelta

import pytest
from django.utils import timezone

from ingest.collectors.messages import FeedStatus
from ingest.feeds.health import record_contact
from ingest.models import Cluster, Feed
from tests.webapp.people import signed_in, with_token

ADDRESS = "/api/v1/clusters/alpha/feeds/slurm/"
PIECE = {
    "key": "k",
    "log": {"path": "a.out", "job": "7"},
    "offset": 0,
    "data": "aGkK",
    "read_at": "2026-03-02T10:00:00Z",
}


def post(client, address=ADDRESS, load=None, **status):
    return client.post(address, {"status": {"kind": "slurm", **status}, "load": load or {}}, "application/json")


@pytest.fixture
def collector(cluster):
    return with_token("ingest", cluster)


def test_a_feed_shows_its_contact_backlog_and_masked_errors(collector, admin):
    post(collector, load={"pieces": [PIECE]}, backlog_bytes=9, errors=["https://me:hunter22@db failed\x00"])

    [feed] = admin.get("/api/v1/feeds/?cluster=alpha").json()["results"]

    assert (feed["state"], feed["backlog_bytes"], feed["unfiled_bytes"] > 0) == ("failing", 9, True)
    assert "failed" in feed["errors"][0]
    assert "hunter22" not in json.dumps(feed)
    assert admin.delete(f"/api/v1/feeds/{feed['id']}/").status_code == 409


def test_a_feed_is_quiet_after_three_missed_contacts_and_can_then_be_removed(collector, admin, monkeypatch):
    post(collector, next_contact_seconds=60)
    address, now = f"/api/v1/feeds/{Feed.objects.get().pk}/", timezone.now()
    states = []
    for seconds in (170, 190):
        monkeypatch.setattr(timezone, "now", lambda seconds=seconds: now + timedelta(seconds=seconds))
        states.append(admin.get(address).json()["state"])

    assert states == ["ok", "quiet"]
    assert admin.delete(address).status_code == 204


def test_a_piece_that_would_leave_a_hole_is_answered_with_the_offset(collector):
    answer = post(collector, load={"pieces": [PIECE, PIECE | {"offset": 9}]})

    assert (answer.status_code, answer.json()) == (202, {"offsets": {"k": 3}, "busy": False})


def test_the_server_says_when_it_is_behind(collector):
    answers = [post(collector, load={"pieces": [PIECE | {"key": key}]}).json()["busy"] for key in "abc"]

    assert answers == [False, False, True]


def test_only_a_token_of_the_cluster_may_send(collector):
    Cluster.objects.create(name="beta")

    assert post(collector, "/api/v1/clusters/beta/feeds/slurm/").status_code == 403
    assert post(with_token("viewer")).status_code == 403


@pytest.mark.parametrize(
    ("body", "encoding", "status"),
    [
        (b"", "identity", 400),
        (b'{"status": {"kind": 1}}', "identity", 400),
        (b'{"x":' + b"[" * 100_000, "identity", 400),
        (gzip.compress(b"{}")[:-9], "gzip", 400),
        (b"{}", "br", 415),
    ],
    ids=["empty", "wrong type", "deep", "cut off", "unknown packing"],
)
def test_a_bad_body_is_refused_with_its_cause(collector, body, encoding, status):
    answer = collector.post(ADDRESS, body, "application/json", headers={"Content-Encoding": encoding})

    assert (answer.status_code, "The body" in answer.json()["detail"]) == (status, True)


def test_a_new_cluster_takes_the_zone_of_its_first_collector(collector, cluster):
    post(collector, timezone="Europe/Berlin")
    post(collector, timezone="Asia/Tokyo")

    assert Cluster.objects.get().timezone == "Europe/Berlin"


def test_the_page_puts_trouble_first_in_a_fixed_number_of_queries(cluster, django_assert_num_queries):
    viewer = signed_in("viewer")
    assert "No cluster is connected" in viewer.get("/feeds/").text
    for number in range(60):
        record_contact(cluster.pk, f"gpu-{number:02}", FeedStatus("node", errors=["<b>lost</b>"] * (number == 59)))
    record_contact(cluster.pk, "slurm", FeedStatus("slurm"))

    with django_assert_num_queries(8):
        page = viewer.get("/feeds/")

    assert [row.feed.name for row in page.context["rows"][:3]] == ["gpu-59", "slurm", "gpu-00"]
    assert "&lt;b&gt;lost" in page.text
    assert signed_in("viewer", slurm_users=["bob"]).get("/feeds/").context["rows"] == []


def test_each_kind_of_feed_says_what_to_check_and_on_which_host(cluster, admin):
    kinds = {
        "slurm": "systemctl status firstfault-slurm",
        "node": "systemctl status firstfault-node",
        "kubernetes": "kubectl -n firstfault logs",
        "lines": "Vector or Fluent Bit",
        "prometheus": "Prometheus on",
        "loki": "Loki on",
        "home-made": "the sending program",
    }
    for kind in kinds:
        Feed.objects.create(cluster=cluster, name=kind, kind=kind, host=f"{kind}-{{host}}<i>", quiet_at=timezone.now())
    Feed.objects.create(cluster=cluster, name="well", kind="slurm")

    advice = {feed["name"]: feed["advice"] for feed in admin.get("/api/v1/feeds/").json()["results"]}
    page, overview = (signed_in(role).get(path).text for role, path in (("viewer", "/feeds/"), ("reviewer", "/")))

    assert advice["well"] == ""
    for kind, words in kinds.items():
        assert (words in advice[kind], f"{kind}-{{host}}<i>" in advice[kind]) == (True, True)
        assert (words in page, f"{kind}-{{host}}&lt;i&gt;" in page, "<i>" in page) == (True, True, False)
    assert "On slurm-{host}&lt;i&gt;, check" in overview.partition('class="tiles')[0]
