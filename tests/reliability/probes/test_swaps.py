from datetime import timedelta

import pytest

from ingest.clusters import delete_cluster
from ingest.models import Attempt
from reliability.drains.actions import drain_faulty_nodes
from reliability.drains.exclusions import excluded_nodes
from reliability.models import Incident, LedgerEntry, NodeAction, Swap
from reliability.runs.updates import rebuild_runs, update_runs
from tests.reliability.probes.conftest import Job
from tests.webapp.people import bearing, signed_in, with_token
from webapp.accounts.tokens import create_token


@pytest.fixture
def api(cluster, clock):
    client = with_token("viewer")
    day = timedelta(days=1)
    window = {"cluster": cluster.name, "from": (clock.now - day).isoformat(), "to": (clock.now + day).isoformat()}
    return lambda path: client.get(f"/api/v1/{path}/", {} if "/" in path else window).json()


def swap(clock, **fields):
    usual = {"rank": 1, "node": "gpu-2", "spare": "gpu-4", "cause": "died", "step": 12, "device": "GPU-1"}
    return usual | {"resumed_at": clock.now.timestamp(), "swap_seconds": 0.6, "lost_seconds": 9} | fields


def report(job, *swaps):
    answer = job.client.post("/api/v1/swaps/", {"swaps": list(swaps)}, content_type="application/json")
    job.wait(0)
    return answer


def train(job, clock, seconds):
    began, step = clock.now.timestamp(), job.step
    clock.advance(seconds)
    job.step += seconds
    marks = [{"kind": "step", "time": began + n, "step": step + n} for n in (1, seconds)]
    job.post([job.beat(0, phase="finished", marks=marks)])


def test_a_swap_is_an_incident_that_names_the_node_and_the_seconds_even_with_no_record(job, clock, cluster, api):
    for _ in range(2):
        assert report(job, swap(clock)).status_code == 204

    incident = Incident.objects.live().get()
    assert (incident.kind, incident.sub_domain) == ("swap", "ambiguous")
    assert incident.title == "A spare replaced a replica that died on gpu-2"
    assert incident.summary == (
        "Rank 1 on gpu-2 died at step 12. A spare on gpu-4 took over without a restart, and the job lost 9.0 seconds."
    )
    (listed,) = api(f"incidents/{incident.pk}")["swaps"]
    assert (listed["node"], listed["lost_seconds"], listed["gpu_hours_lost"]) == ("gpu-2", 9, None)
    assert excluded_nodes(cluster) == []
    page = signed_in().get(f"/incidents/{incident.pk}/").text
    assert ("9.0 seconds lost" in page, "from the records of gpu-2" in page) == (True, False)
    assert ("Replica replaced on" in page, "Fault recorded on" in page) == (True, False)


def test_goodput_the_losses_the_run_and_the_incident_count_a_swap_alike(job, clock, cluster, recorded, api):
    train(job, clock, 100)
    resumed = clock.now.timestamp() - 20
    # Two nodes are replaced in one pause, which counts once.
    report(job, *(swap(clock, rank=r, node=f"gpu-{1 + r // 2}", resumed_at=resumed) for r in range(3)))
    recorded("COMPLETED")
    cost = pytest.approx(9 * 4 / 3600, abs=1e-6)

    for _ in range(2):
        goodput, (loss,) = api("reliability")["goodput"], api("losses")["results"]
        attempt, incident = Attempt.objects.get(), Incident.objects.live().get(job_loss__gt=0)
        assert goodput["gpu_hours"]["recovery"] == cost
        assert goodput["ratio"] == pytest.approx(1 - 9 / 100, abs=0.01)
        assert (loss["gpu_hours"], loss["cause"], loss["job"]) == (cost, "replica_died", "7")
        assert (loss["incident"], incident.gpu_hours_lost) == (incident.pk, cost)
        assert api(f"attempts/{attempt.pk}")["gpu_hours_lost"] == cost
        assert api(f"runs/{attempt.pk}")["attempts"][0]["gpu_hours_lost"] == cost
        assert [one["ranks"] for one in api(f"attempts/{attempt.pk}/swaps")["swaps"]] == [[2], [0, 1]]
        rebuild_runs(cluster.pk)
        job.wait(0)

    for page in ("jobs", "runs"):
        assert "Ranks 0, 1 on gpu-1 died at step 12" in signed_in().get(f"/{page}/{attempt.pk}/").text
    delete_cluster(cluster)
    assert not Swap.objects.exists()


def test_each_team_counts_and_sees_its_own_swaps_in_an_incident_that_it_shares(clock, cluster, send):
    start = f"{clock.now - timedelta(seconds=5):%Y-%m-%dT%H:%M:%S}"
    for number, team, seconds in ((21, "speech", 9), (22, "vision", 18)):
        record = f"{number}|{team}|RUNNING|{start}|gpu-[1-4]|gres/gpu=4"
        send(cluster, {f"{team}.txt": f"JobID|Account|State|Start|NodeList|AllocTRES\n{record}\n"})
        train(job := Job(cluster, clock, str(number)), clock, 100)
        report(job, swap(clock, lost_seconds=seconds, step=number))
    incident, cost = Incident.objects.live().get(), pytest.approx(9 * 4 / 3600, abs=1e-6)
    window = {"cluster": cluster.name, "from": start[:10], "to": (clock.now + timedelta(days=1)).isoformat()}
    everyone, limited = with_token("admin"), with_token("viewer", slurm_accounts=["speech"])

    for client, team in ((everyone, {"account": "speech"}), (limited, {})):
        (cause,) = client.get("/api/v1/reliability/", window | team).json()["causes"]
        assert (cause["cause"], cause["incidents"], cause["gpu_hours_lost"]) == ("replica_died", 1, cost)
        assert [one["id"] for one in client.get("/api/v1/incidents/", team).json()["results"]] == [incident.pk]
    assert everyone.get("/api/v1/reliability/", window | {"account": "other"}).json()["causes"] == []

    address = f"/api/v1/incidents/{incident.pk}/"
    own = limited.get(address).json()
    assert (own["gpu_hours_lost"], [one["job"] for one in own["swaps"]]) == (cost, ["21"])
    for text in (str(own), signed_in("viewer", slurm_accounts=["speech"]).get(f"/incidents/{incident.pk}/").text):
        assert ("at step 21" in text, "at step 22" in text) == (True, False)
    assert bearing(create_token("other", "viewer", slurm_accounts=["other"])[1]).get(address).status_code == 404


def test_a_swaps_cost_leaves_the_ledger_with_its_attempt(job, clock, cluster, recorded):
    train(job, clock, 100)
    report(job, swap(clock))
    attempt = Attempt.objects.get().pk
    assert LedgerEntry.objects.count() == 2

    Attempt.objects.all().delete()
    update_runs(cluster.pk, [attempt])

    assert not LedgerEntry.objects.exists()


def test_only_repeated_corruption_excludes_a_node_and_nothing_drains_it(job, clock, cluster, send, recorded, settings):
    settings.AUTO_DRAIN_CLUSTERS, settings.AUTO_DRAIN_PERCENT = [cluster.name], 100
    send(cluster, {"nodes.csv": "node,gpus\ngpu-2,8\ngpu-3,8\n"})
    for number, cause in enumerate(["died", "died", "hung", "corrupted"]):
        report(Job(cluster, clock, str(20 + number)), swap(clock, cause=cause, step=number))
    assert excluded_nodes(cluster) == []

    train(job, clock, 100)
    report(job, swap(clock, cause="corrupted", step=50))
    job.wait(600)
    drain_faulty_nodes(cluster.pk)

    incident = Incident.objects.live().get()
    assert (incident.sub_domain, incident.cause, incident.node_list) == ("hardware", "silent_data_corruption", "gpu-2")
    assert (excluded_nodes(cluster), NodeAction.objects.count()) == (["gpu-2"], 0)


@pytest.mark.parametrize(("seconds_ago", "incidents"), [(20, 0), (86400, 1)])
def test_a_job_cannot_exclude_a_node_that_it_never_held(job, clock, cluster, recorded, seconds_ago, incidents):
    train(job, clock, 100)
    then = clock.now.timestamp() - seconds_ago
    report(job, *(swap(clock, node="gpu-9", cause="corrupted", step=n, resumed_at=then - n) for n in (1, 15)))
    job.wait(600)

    assert (excluded_nodes(cluster), Incident.objects.live().count()) == ([], incidents)
    assert not Incident.objects.live().filter(sub_domain="hardware").exists()


def test_a_swap_joins_the_fault_that_its_node_logged(job, clock, cluster, send):
    report(job, swap(clock))
    line = f"{clock.now.isoformat()} gpu-2 kernel: NVRM: Xid (PCI:0000:09:00): 79, GPU has fallen off the bus.\n"
    send(cluster, {"syslog/gpu-2.log": line})

    incident = Incident.objects.live().get()
    assert (incident.sub_domain, incident.fault_count, "bus" in incident.title) == ("hardware", 2, True)


@pytest.mark.parametrize(
    ("fields", "named"),
    [({"cause": "bored"}, "cause"), ({"lost_seconds": -1}, "lost_seconds"), ({"resumed_at": 10**10}, "resumed_at")],
)
def test_a_bad_report_is_refused_with_its_field(job, clock, fields, named):
    answer = report(job, swap(clock), swap(clock, **fields))

    assert (answer.status_code, named in answer.text, Swap.objects.count()) == (400, True, 0)
