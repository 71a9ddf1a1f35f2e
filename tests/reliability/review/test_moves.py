"""An override moves a job away from a fault, the fault keeps its incident, and withdrawing puts all back."""

import pytest
from django.core.exceptions import ValidationError

from ingest.outbox.entries import enqueue
from ingest.outbox.inline import run_due_tasks
from reliability.drains.exclusions import excluded_nodes
from reliability.incidents.moves import moves_of_incident
from reliability.models import Incident, IncidentAttempt, IncidentOutage, NodeFault, Outage, Override
from reliability.review.incident_edits import edit, merge, resolve
from reliability.review.notes import add_note
from reliability.review.overrides import OverrideInput, override, override_incident, withdraw, withdraw_from_incident
from tests.reliability.incidents.test_any_order import diagnose
from tests.reliability.scenes import attempt, grouped, incident_of, job, killed, outage, still_down

TICKET = "https://tickets.example.org/HPC-1"
APPLICATION = OverrideInput("application")
OTHER_NODE = OverrideInput("hardware", nodes=["gpu-02"])


def state(cluster):
    """All that people see of the incidents, after the workers have regrouped everything."""
    enqueue("reliability.tasks.group_nodes", cluster.pk, list(cluster.nodes.values_list("pk", flat=True)))
    run_due_tasks()
    fields = ("pk", "title", "node_list", "component", "ticket", "status", "resolved_at", "dismissed", "is_failure")
    members = [model.objects.exclude(incident=None).order_by("pk") for model in (IncidentAttempt, IncidentOutage)]
    return (
        list(Incident.objects.live().order_by("pk").values_list(*fields, "job_loss", "notes__text")),
        [list(rows.values_list("pk", "incident", "pinned")) for rows in members],
        sorted(NodeFault.objects.values_list("node", "incident", "pinned")),
        list(Outage.objects.order_by("pk").values_list("kind", flat=True)),
        excluded_nodes(cluster),
    )


def failures():
    return sorted(Incident.objects.failures().values_list("node_list", flat=True))


@pytest.mark.parametrize("outages", [{}, still_down("gpu-01")], ids=["logged", "down"])
def test_the_fault_keeps_its_incident_until_it_is_dismissed_and_withdrawing_restores_all(send, cluster, rita, outages):
    send(cluster, killed(1, 100, "gpu-01") | job(9, 50, "gpu-02", state="COMPLETED") | outages)
    fault = edit(rita, incident_of(1), {"ticket": TICKET, "status": "acknowledged"})
    add_note(rita, fault, "Vendor called")
    before = state(cluster)

    for answer, blamed in [(APPLICATION, []), (OTHER_NODE, ["gpu-02"]), (OverrideInput("none"), [])]:
        for dismiss in (False, True):
            made = override(rita, attempt(1), answer._replace(dismiss_fault=dismiss), "Looked again.")
            state(cluster)

            fault.refresh_from_db()
            expected = blamed if dismiss else ["gpu-01", *blamed]
            assert (failures(), excluded_nodes(cluster)) == (expected, expected)
            assert (fault.ticket, fault.notes.count(), fault.attempt_count, fault.dismissed) == (TICKET, 1, 0, dismiss)
            for side in filter(None, [fault, incident_of(1)]):
                assert [(move.source, move.target) for move in moves_of_incident(side)] == [(fault, incident_of(1))]

            withdraw(rita, made)
            assert (state(cluster), moves_of_incident(fault)) == (before, [])


def test_a_fault_that_a_job_is_still_blamed_on_cannot_be_dismissed(send, cluster, rita):
    send(cluster, killed(1, 100) | job(2, 100, user="bo"))

    for answer, message in [(OverrideInput("network"), "still blames gpu-01"), (APPLICATION, "Other jobs in")]:
        with pytest.raises(ValidationError, match=message):
            override(rita, attempt(1), answer._replace(dismiss_fault=True), "Why")

    assert not Override.objects.exists()


def test_attempts_leave_together_and_return_to_a_resolved_incident(send, cluster, rita):
    send(cluster, killed(1, 100) | job(2, 100, user="bo") | still_down("gpu-01"))
    fault = resolve(rita, incident_of(1), "reset")
    before = state(cluster)

    override_incident(rita, fault, APPLICATION._replace(dismiss_fault=True), "Both ran the same bad code.")
    state(cluster)
    assert (grouped(), failures(), incident_of(1) != fault) == ([[], ["1", "2"]], [], True)
    edit(rita, incident_of(1), {"assignee": rita})

    assert withdraw_from_incident(rita, fault) == 2
    assert state(cluster) == before


@pytest.mark.parametrize("dismiss", [False, True])
def test_a_shared_fault_stays_one_failure_without_its_job(send, cluster, rita, dismiss):
    send(cluster, still_down("gpu-01", "gpu-02"))
    diagnose(cluster, 1, 100, ("hardware", "component", "rack1"))
    fault, before = incident_of(1), state(cluster)
    assert grouped() == [["-gpu-01", "-gpu-02", "1"]]

    made = override(rita, attempt(1), APPLICATION._replace(dismiss_fault=dismiss), "It had crashed already.")
    state(cluster)
    shared = list(Incident.objects.failures().values_list("pk", "component", "outage_count", "node_list"))
    assert shared == ([] if dismiss else [(fault.pk, "rack1", 2, "")])

    withdraw(rita, made)
    assert state(cluster) == before


def test_a_job_leaves_a_merged_fault_and_is_pinned_to_it_again(send, cluster, rita):
    send(cluster, killed(1, 100) | killed(2, 900, "gpu-02"))
    merged = merge(rita, incident_of(1), [incident_of(2)])
    before = state(cluster)

    for answer in (APPLICATION, OverrideInput("none")):
        made = override(rita, attempt(2), answer, "Not this one.")
        assert (incident_of(1), incident_of(2) != merged) == (merged, True)
        withdraw(rita, made)
        assert state(cluster) == before


def test_a_job_that_joins_another_fault_gets_its_own_incident_back(send, cluster, rita):
    send(cluster, job(1, 100, "gpu-[01-02]"))
    other = outage(cluster, "gpu-02", 200).incident
    own = edit(rita, incident_of(1), {"ticket": TICKET})
    before = state(cluster)

    made = override(rita, attempt(1), OTHER_NODE, "It went down soon after.")
    assert (incident_of(1), incident_of(1).ticket, moves_of_incident(other)[0].source) == (other, "", own)

    withdraw(rita, made)
    assert state(cluster) == before
