import pytest

from ingest.models import GpuLocation
from ingest.outbox.inline import run_due_tasks
from reliability.drains.exclusions import excluded_nodes
from reliability.fleet.comparison import review_findings
from reliability.models import AttemptError, AttemptFinding, Change, Incident, Verdict
from reliability.review.incident_edits import dismiss
from reliability.review.overrides import OverrideInput, confirm, override, withdraw
from reliability.review.undo import undo
from reliability.verdicts import update_verdicts
from tests.ingest.node_files import gpu_report
from tests.reliability.fleet.scenes import crash, good_jobs, three_owners
from tests.reliability.scenes import HOUR, at, attempt, grouped, incident_of, outage, xid
from tests.webapp.people import signed_in, with_token


def blamed():
    return sorted(Verdict.objects.filter(cause="weak_gpu").values_list("attempt__job", flat=True))


@pytest.fixture
def weak(cluster, send):
    send(cluster, good_jobs() | three_owners())


def test_three_owners_errors_on_one_gpu_become_one_hardware_incident(cluster, weak):
    api, pages, first = with_token("viewer"), signed_in("viewer"), attempt(1)

    served = api.get(f"/api/v1/attempts/{first.pk}/").json()
    page = pages.get(f"/jobs/{first.pk}/").text

    assert served["verdict"] == {
        "sub_domain": "hardware",
        "cause": "weak_gpu",
        "nodes": ["gpu-03"],
        "overridden": False,
    }
    assert (served["diagnosis"]["sub_domain"], first.diagnoses.count()) == ("application", 1)
    assert served["diagnosis"]["recovery"] == {"retry": True, "exclude": ["gpu-03"], "resume_from": None}
    assert served["diagnosis"]["action"].startswith("Drain gpu-03 and test GPU 5")
    assert [(one["job"], one["user"]) for one in served["finding"]["attempts"]] == [("2", "bob"), ("3", "cy")]
    assert api.get("/api/v1/attempts/?job=1").json()["results"] == [served]
    assert (grouped(), incident_of(1).title, incident_of(1).status) == ([["1", "2", "3"]], "Weak GPU on gpu-03", "open")
    assert api.get("/api/v1/clusters/alpha/exclusions/").json()["nodes"] == ["gpu-03"]
    (suspect,) = api.get("/api/v1/clusters/alpha/suspects/").json()["weak_gpus"]
    assert [suspect[name] for name in ("node", "gpu", "failures", "owners")] == ["gpu-03", "5", 3, 3]
    assert ("Suspect the GPU only" in page, f"/jobs/{attempt(2).pk}/" in page) == (False, True)
    history = api.get(f"/api/v1/nodes/{suspect['node_id']}/history/").json()
    assert [one["part"] for one in history["incidents"]] == ["at_fault"]


def test_a_limited_viewer_learns_that_other_jobs_failed_but_not_whose(weak):
    api, pages = with_token("viewer", slurm_users=["ann"]), signed_in("viewer", slurm_users=["ann"])
    first, incident = attempt(1).pk, incident_of(1).pk

    finding = api.get(f"/api/v1/attempts/{first}/").json()["finding"]
    texts = [pages.get(f"/jobs/{first}/").text, pages.get(f"/incidents/{incident}/").text]
    texts.append(api.get(f"/api/v1/incidents/{incident}/?format=markdown").text)

    assert (finding["failures"], finding["attempts"]) == (3, [])
    assert all("3 jobs of 3 different users" in text for text in texts)
    assert not any(word in text for text in texts for word in ("bob", "team-cy", f"/jobs/{attempt(2).pk}/"))


def test_the_order_of_the_files_makes_no_difference(cluster, send):
    files = three_owners()
    send(cluster, {path: text for path, text in files.items() if path.endswith(".out")})
    send(cluster, {path: text for path, text in files.items() if path.endswith(".txt")})
    assert blamed() == []  # so far, the node has done all the work

    send(cluster, good_jobs())

    assert (blamed(), grouped()) == (["1", "2", "3"], [["1", "2", "3"]])


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(crash(1, "ann") | crash(2, "bob", "gpu-04") | crash(3, "cy", "gpu-05"), id="three nodes"),
        pytest.param(crash(1, "ann") | crash(2, "ann") | crash(3, "ann"), id="one owner"),
        pytest.param(three_owners(rank=0), id="rank 0"),
        pytest.param(three_owners(error="KeyError: 'mask'"), id="no GPU can cause it"),
        pytest.param(three_owners() | good_jobs([3] * 11 + [4]), id="nearly all the work"),
    ],
)
def test_what_accuses_nothing(cluster, send, files):
    send(cluster, good_jobs() | files)

    assert (AttemptFinding.objects.count(), excluded_nodes(cluster)) == (0, [])


def test_errors_on_several_gpus_accuse_the_node_and_days_apart_they_are_still_one_incident(cluster, send):
    send(cluster, good_jobs() | crash(1, "ann", rank=1) | crash(50, "bob", rank=2) | crash(99, "cy", rank=3))

    assert (grouped(), attempt(1).verdict.finding.place) == ([["1", "50", "99"]], "gpu-03")


def test_an_error_that_follows_its_job_stays_its_owners_even_on_a_weak_gpu(cluster, send, weak):
    send(cluster, crash(4, "dee") | crash(5, "dee", "gpu-04") | crash(6, "dee", "gpu-05"))

    served = with_token("viewer").get(f"/api/v1/attempts/{attempt(4).pk}/").json()

    assert (blamed(), served["verdict"]["sub_domain"]) == (["1", "2", "3"], "application")
    assert served["finding"]["other_nodes"] == ["gpu-04", "gpu-05"]
    assert "stronger evidence against the code" in served["finding"]["summary"]
    assert served["diagnosis"]["recovery"]["retry"] is False


def test_an_override_takes_the_findings_support_away_and_its_withdrawal_brings_it_back(cluster, weak, rita):
    made = override(rita, attempt(2), OverrideInput("application"), "I found my bug.")
    run_due_tasks()
    assert (blamed(), excluded_nodes(cluster), made.cause) == ([], [], "cuda_illegal_access")
    assert grouped() == [["1"], ["2"], ["3"]]

    withdraw(rita, made)
    run_due_tasks()

    assert (blamed(), excluded_nodes(cluster)) == (["1", "2", "3"], ["gpu-03"])


def test_a_confirmation_is_of_the_verdict_that_was_shown(cluster, send, weak, rita):
    confirm(rita, attempt(1))
    run_due_tasks()
    assert (blamed(), attempt(1).verdict.overridden, grouped()) == (["1", "2", "3"], False, [["1", "2", "3"]])

    send(cluster, xid("gpu-03", 2 * HOUR - 1))  # job 2 turns out to have had another cause

    assert (blamed(), attempt(1).verdict.engine_changed) == (["1"], True)


def test_a_dismissal_gives_the_jobs_their_diagnoses_back_until_it_is_undone(cluster, weak, rita):
    incident = incident_of(1)

    dismiss(rita, incident, "They share a broken kernel.")
    run_due_tasks()
    assert (blamed(), excluded_nodes(cluster), grouped()) == ([], [], [["1"], ["2"], ["3"]])
    assert list(Incident.objects.filter(dismissed=True, attempt_count=0)) == [incident]

    undo(rita, Change.objects.get())
    run_due_tasks()

    assert (grouped(), incident_of(1), excluded_nodes(cluster)) == ([["1", "2", "3"]], incident, ["gpu-03"])


def test_a_repair_starts_the_count_again(cluster, weak):
    outage(cluster, "gpu-03", 2 * HOUR + 5, 2 * HOUR + 20)

    assert blamed() == []


def test_a_new_gpu_starts_the_count_again(cluster, send, weak):
    old, new = (gpu_report(at(minute), f"GPU-{digit * 8}-0000") for minute, digit in ((0, "a"), (2 * HOUR + 9, "b")))

    send(cluster, {"1/gpu-03/nvidia-smi.txt": old, "2/gpu-03/nvidia-smi.txt": new})
    assert GpuLocation.objects.filter(node__name="gpu-03").count() == 2

    assert blamed() == []


def test_errors_that_an_earlier_release_diagnosed_are_compared_too(cluster, weak):
    AttemptFinding.objects.all().delete()
    update_verdicts(cluster.pk, [attempt(id).pk for id in (1, 2, 3)])
    AttemptError.objects.all().delete()
    assert blamed() == []

    review_findings(cluster.pk)
    run_due_tasks()

    assert blamed() == ["1", "2", "3"]
