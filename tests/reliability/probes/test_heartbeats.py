from io import BytesIO

import msgspec
import pytest

from ingest.models import Cluster, Node, Stream
from ingest.readers.detection import read_file
from ingest.readers.ranks.heartbeats import ReceivedHeartbeat
from ingest.readers.results import UnreadableError
from ingest.rules import rules_for_tasks
from ingest.store.segments import read_all
from reliability.drains.actions import request_action
from reliability.models import Heartbeat, NodeAction
from tests.webapp.crawling import PARAMETER, ROUTES
from tests.webapp.people import bearing, person, with_token
from webapp.accounts.models import Token
from webapp.accounts.tokens import issue_probe_token


def ask(client, cluster="alpha", job="7"):
    return client.post(f"/api/v1/clusters/{cluster}/probe-tokens/", {"job": job}, content_type="application/json")


def test_each_nodes_prolog_gets_the_same_token_for_a_job(cluster):
    prolog = with_token("ingest", cluster)
    Cluster.objects.create(name="beta")

    first, again, other = (ask(prolog, job=job).json()["token"] for job in ("7", "7", "8"))

    assert first == again != other
    assert bearing(first).get("/api/v1/heartbeats/").status_code == 200
    assert [ask(prolog, "beta").status_code, ask(with_token("viewer")).status_code] == [403, 403]
    assert ask(prolog, job="7; reboot").status_code == 400


def test_an_issued_token_goes_after_a_week_without_use(cluster, clock):
    issue_probe_token(cluster, "7")
    clock.advance(8 * 86400)

    issue_probe_token(cluster, "8")

    assert list(Token.objects.values_list("job", flat=True)) == ["8"]


def test_a_probe_token_can_do_nothing_else(job):
    own = ("/api/v1/heartbeats/", "/api/v1/recovery/", "/api/v1/swaps/")
    calls = [route for route in ROUTES if route.startswith("/api/v1/") and route not in own]
    addresses = [PARAMETER.sub("1", route).replace("clusters/1/", "clusters/alpha/") for route in calls]

    answers = {method(address).status_code for address in addresses for method in (job.client.get, job.client.post)}

    assert 403 in answers
    assert answers <= {403, 404}


def test_other_tokens_are_told_how_to_get_one(db):
    answer = with_token("admin").post("/api/v1/heartbeats/", {}, content_type="application/json")

    assert (answer.status_code, "probe-tokens" in answer.json()["detail"]) == (403, True)


@pytest.mark.parametrize("bad", [{"rank": 4}, {"idle": -1}, {"node": "a\0b"}, {"members": {"1": [[0, 999, 1]]}}])
def test_a_bad_heartbeat_is_refused(job, bad):
    assert (job.post([job.beat(0) | bad]).status_code, Heartbeat.objects.count()) == (400, 0)


def test_a_heartbeat_that_was_overtaken_changes_nothing(job):
    earlier, last = job.beat(0), job.beat(0, phase="finished")

    job.post([last])
    job.post([earlier])

    assert msgspec.msgpack.decode(Heartbeat.objects.get().payload, type=ReceivedHeartbeat).beat.phase == "finished"


def test_a_nodes_heartbeats_take_a_fixed_number_of_queries(job, django_assert_max_num_queries):
    job.send()

    with django_assert_max_num_queries(6):
        job.post([job.beat(rank) for rank in range(4)])


def test_only_a_drain_of_its_own_nodes_asks_a_job_to_save(job, recorded, cluster, send, clock):
    send(cluster, {"nodes.csv": "node,gpus\ngpu-2,8\ngpu-9,8\n"})
    job.send()
    drains = [request_action(Node.objects.get(name=n), "drain", "Fan", person()) for n in ("gpu-2", "gpu-9")]
    NodeAction.objects.update(created_at=clock.now)

    job.send()
    assert job.status["drain"] == drains[0].pk

    job.restart()
    job.send()
    assert job.status["drain"] == 0


def test_its_marks_make_goodput_exact(job, recorded, clock):
    start = clock.now.timestamp()
    made = [("started", 0, 1, None), ("step", 10, 1, None), ("step", 600, 60, None), ("saving", 600, 60, None)]
    made += [("saved", 660, 60, 60), ("step", 960, 90, None)]
    marks = [{"kind": kind, "time": start + at, "step": step, "seconds": took} for kind, at, step, took in made]
    clock.advance(950)
    job.send(odd={0: {"marks": marks}})

    recorded("COMPLETED")

    window = {"cluster": "alpha", "from": "2020-01-01", "to": f"{clock.now.year + 1}-01-02"}
    clock.advance(60)
    goodput = with_token("viewer").get("/api/v1/reliability/", window).json()["goodput"]
    assert goodput["ratio"] == pytest.approx(900 / 960, abs=0.005)


def test_a_snapshot_that_is_cut_off_says_so(job, cluster):
    job.send(hashes=[[10, "aa"]], odd={1: {"hashes": [[10, "bb"]]}})
    whole = b"".join(read_all(Stream.objects.get()))

    with pytest.raises(UnreadableError, match="cut off or damaged") as refusal:
        read_file("a.jsonl", BytesIO(whole[:-20]), rules_for_tasks(), cluster.zone)

    assert refusal.value.line == 5
