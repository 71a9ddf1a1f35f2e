import pytest

from ingest.outbox.inline import run_due_tasks
from reliability.drains.exclusions import excluded_nodes
from reliability.models import Incident, LedgerEntry, Run
from reliability.runs.updates import rebuild_runs
from tests.attribution.ranks.recorders import inspector_files
from tests.attribution.ranks.simulator import Training
from tests.reliability.fleet.slowness import record, throttled, training
from tests.reliability.scenes import attempt
from tests.webapp.pages.evidence import HEADER, traceback
from tests.webapp.people import signed_in, with_token
from webapp.accounts.models import Token

DAY = "cluster=alpha&from=2026-03-02&to=2026-03-03"


def get(address):
    client = with_token("viewer")
    answer = client.get(f"/api/v1/{address}").json()
    Token.objects.all().delete()
    return answer


def losses(window=DAY):
    return {row["cause"]: (row["gpu_hours"], row["incident"]) for row in get(f"losses/?{window}")["results"]}


def override(**answer):
    address = f"/api/v1/attempts/{attempt(7).pk}/overrides/"
    with_token("reviewer").post(address, answer | {"reason": "Checked."}, content_type="application/json")
    run_due_tasks()


@pytest.fixture
def overheated(send, cluster):
    """For its second hour, a job on 32 GPUs runs at 80% of its pace."""
    send(cluster, record() | training(1.25) | throttled("gpu-02"))
    return Incident.objects.live().get()


def test_a_throttled_gpu_opens_an_incident_with_what_it_cost(overheated, cluster):
    ticket, node = get(f"incidents/{overheated.pk}/"), cluster.nodes.get(name="gpu-02")

    assert (ticket["sub_domain"], ticket["cause"], ticket["nodes"]) == ("hardware", "straggler", ["gpu-02"])
    assert (ticket["gpu_hours_lost"], ticket["loss_estimated"]) == (pytest.approx(6.4), False)
    assert (attempt(7).verdict.sub_domain, attempt(7).verdict.incident) == ("none", overheated)
    assert excluded_nodes(cluster) == ["gpu-02"]
    assert get(f"nodes/{node.pk}/history/")["slowdowns"] == ticket["slowdowns"] != []
    browser = signed_in()
    for address in (f"/incidents/{overheated.pk}/", f"/nodes/{node.pk}/", f"/jobs/{attempt(7).pk}/"):
        assert "6.4 GPU-hours lost" in browser.get(address).text


def test_the_lost_hours_leave_productive_time_and_interrupt_nothing(overheated, cluster):
    figures = get(f"reliability/?{DAY}")

    assert figures["gpu_hours_lost"]["jobs_by_sub_domain"] == {"hardware": pytest.approx(6.4)}
    assert losses() == {"straggler": (pytest.approx(6.4), overheated.pk)}
    assert losses("cluster=alpha&from=2026-03-02&to=2026-03-02T01:15:00Z")["straggler"][0] == pytest.approx(1.6)
    assert figures["goodput"]["gpu_hours"]["productive"] == pytest.approx(64 - 6.4, abs=0.02)
    assert figures["goodput"]["ratio"] == pytest.approx(Run.objects.get().goodput) == pytest.approx(0.9, abs=0.001)
    assert (figures["failures"], figures["interruptions"]["infrastructure"]) == (1, 0)
    rebuild_runs(cluster.pk)
    run_due_tasks()
    assert get(f"reliability/?{DAY}")["goodput"] == figures["goodput"]


def test_a_reviewer_can_give_the_slowdown_to_the_job(overheated, cluster):
    override(sub_domain="application")

    assert get(f"reliability/?{DAY}")["gpu_hours_lost"]["jobs_by_sub_domain"] == {"application": pytest.approx(6.4)}
    assert (excluded_nodes(cluster), attempt(7).verdict.incident.gpu_hours_lost) == ([], pytest.approx(6.4))


def test_work_that_a_crash_then_threw_away_is_counted_once_and_for_the_crash(send, cluster):
    log = training(1.25, saved_at=90, ending=traceback("KeyError: 'mask'"))

    send(cluster, record("FAILED") | log | throttled("gpu-02"))

    slowdown, crash = Incident.objects.live().get(cause="straggler"), attempt(7).verdict.incident
    assert (slowdown.gpu_hours_lost, crash.sub_domain) == (pytest.approx(3.2, abs=0.05), "application")
    assert sorted(losses().values()) == [(pytest.approx(one.gpu_hours_lost), one.pk) for one in (slowdown, crash)]
    assert attempt(7).verdict.gpu_hours_lost == pytest.approx(slowdown.gpu_hours_lost + crash.gpu_hours_lost)


def test_a_slowdown_that_no_node_explains_keeps_its_own_incident_when_the_job_fails(send, cluster):
    send(cluster, record("FAILED") | training(2, saved_at=90, ending=traceback("KeyError: 'mask'")))

    slowdown, crash = Incident.objects.live().get(kind="slowdown"), attempt(7).verdict.incident
    assert (slowdown.gpu_hours_lost, crash.sub_domain) == (pytest.approx(8, abs=0.05), "application")
    assert sorted(losses().values()) == [(pytest.approx(one.gpu_hours_lost), one.pk) for one in (slowdown, crash)]
    assert (slowdown.node_list, slowdown.is_failure, excluded_nodes(cluster)) == ("", False, [])
    ticket = get(f"incidents/{slowdown.pk}/")
    assert (ticket["faults"], [one["job"] for one in ticket["slowdowns"]]) == ([], ["7"])
    assert "8.0 GPU-hours lost" in signed_in().get(f"/incidents/{slowdown.pk}/").text

    send(cluster, throttled("gpu-02", during=(60, 62)))

    placed = Incident.objects.live().exclude(pk=crash.pk).get()
    assert (placed.pk, placed.node_list, placed.gpu_hours_lost) == (slowdown.pk, "gpu-02", slowdown.gpu_hours_lost)


def test_a_time_limit_is_no_part_of_the_slowdowns_incident(send, cluster):
    send(cluster, record("TIMEOUT") | training(1.25, saved_at=90) | throttled("gpu-02"))

    incident = Incident.objects.live().get()
    assert sorted(losses().values()) == [
        (pytest.approx(incident.gpu_hours_lost), incident.pk),
        (pytest.approx(16.5, abs=0.1), None),
    ]


def test_slower_steps_alone_name_no_node_until_the_metrics_come(send, cluster):
    send(cluster, record() | training(2))
    before = Incident.objects.live().get()
    assert (before.cause, before.is_failure, before.gpu_hours_lost) == ("step_time_degraded", False, pytest.approx(16))

    send(cluster, throttled("gpu-02", during=(60, 62)))

    after = Incident.objects.live().get()
    assert (after.pk, after.node_list, after.gpu_hours_lost) == (before.pk, "gpu-02", pytest.approx(16))


def test_throttling_without_step_times_has_no_cost_and_excludes_nothing(send, cluster):
    send(cluster, record() | throttled("gpu-02"))

    incident = Incident.objects.live().get()
    assert (incident.gpu_hours_lost, incident.is_failure, excluded_nodes(cluster)) == (0, False, [])
    assert get(f"incidents/{incident.pk}/")["slowdowns"][0]["gpu_hours_lost"] is None


def test_a_rank_that_may_only_have_more_work_costs_an_estimate_and_blames_no_node(send, cluster):
    job = Training(tensor=2, data=4, stages=1, steps=12).slows([0], 3).run()
    row = "7|train|ann|speech|COMPLETED|0:0|2026-03-02T00:00:00|2026-03-02T00:00:00|2026-03-03T00:00:00|gpu-[01-04]"
    send(cluster, {"sacct.txt": f"{HEADER}\n{row}|gres/gpu=8\n"} | inspector_files(job))

    incident, node = attempt(7).verdict.incident, cluster.nodes.get(name="gpu-01")
    assert (incident.kind, incident.is_failure, incident.loss_estimated) == ("slowdown", False, True)
    assert incident.gpu_hours_lost == pytest.approx(LedgerEntry.objects.get(pk__lt=0).loss, abs=1e-6) != 0
    assert (excluded_nodes(cluster), incident.node_list) == ([], "")
    assert [one["part"] for one in get(f"nodes/{node.pk}/history/")["incidents"]] == ["slow"]
