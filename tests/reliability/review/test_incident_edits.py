"""Status, assignee, ticket, fix; merging and splitting."""

import pytest
from django.core.exceptions import ValidationError

from ingest.models import Cluster
from reliability.models import Incident
from reliability.models.incidents import unresolved_faults
from reliability.review.incident_edits import dismiss, edit, merge, resolve, split
from reliability.review.notes import add_note
from reliability.review.validation import ConflictError
from tests.reliability.scenes import IMPORT_ERROR, at, attempt, grouped, incident_of, job, killed, outage, xid

TICKET = "https://tickets.example.org/HPC-1"


@pytest.fixture
def incident(send, cluster):
    send(cluster, killed(1, 100))
    return incident_of(1)


def test_two_people_who_save_different_fields_of_the_same_form_lose_nothing(incident, rita, omar):
    form = {"status": "open", "assignee": None, "ticket": "", "follow_up": ""}

    edit(rita, incident, form | {"assignee": rita, "status": "acknowledged"}, revision=1)
    saved = edit(omar, incident, form | {"ticket": TICKET}, revision=1)

    assert (saved.status, saved.assignee, saved.ticket, saved.revision) == ("acknowledged", rita, TICKET, 3)


def test_the_second_to_set_the_same_field_is_told_and_changes_nothing(incident, rita, omar):
    edit(rita, incident, {"assignee": rita}, revision=1)

    with pytest.raises(ConflictError, match=r"rita has meanwhile set the assignee .* to rita"):
        edit(omar, incident, {"assignee": omar, "ticket": TICKET}, revision=1)

    assert (incident_of(1).assignee, incident_of(1).ticket) == (rita, "")


def test_regrouping_keeps_what_people_set(incident, send, cluster, rita):
    edit(rita, incident, {"ticket": TICKET})

    send(cluster, killed(2, 300))

    assert (incident_of(2).ticket, incident_of(2).revision, incident_of(2).attempt_count) == (TICKET, 2, 2)


@pytest.mark.parametrize(
    "changes", [{"ticket": "javascript:alert(1)"}, {"status": "done"}, {"fix": "x"}, {"title": ""}]
)
def test_bad_values_are_refused(incident, rita, changes):
    with pytest.raises(ValidationError):
        edit(rita, incident, changes)


def test_resolving_records_the_fix_and_frees_the_node(incident, rita):
    resolved = resolve(rita, incident, "reseated", "Watch it for a week.")

    assert (resolved.status, resolved.fix, resolved.is_failure) == ("resolved", "reseated", True)
    assert not unresolved_faults().exists()
    assert resolved.audit.get().action == "incident.resolved"


def test_it_reopens_if_the_fault_comes_back_but_not_for_late_evidence(incident, send, cluster, rita):
    resolve(rita, incident, "reset")
    Incident.objects.update(resolved_at=at(200))

    send(cluster, killed(2, 150))
    assert incident_of(2).status == "resolved"
    send(cluster, killed(3, 320))
    assert (incident_of(3), incident_of(3).status) == (incident, "open")


def test_a_dismissed_fault_is_no_failure_until_it_turns_out_to_have_ended_a_job(send, cluster, rita):
    send(cluster, xid("gpu-01", 99))

    dismiss(rita, Incident.objects.get(), "We were testing the slot.")
    assert (Incident.objects.failures().count(), unresolved_faults().count()) == (0, 0)

    send(cluster, job(1, 100))
    assert Incident.objects.failures().get().status == "open"


def test_what_a_verdict_or_an_outage_stands_behind_cannot_be_dismissed(incident, cluster, rita):
    with pytest.raises(ValidationError, match="Override that verdict"):
        dismiss(rita, incident, "Noise")
    with pytest.raises(ValidationError, match="Reclassify the outage"):
        dismiss(rita, outage(cluster, "gpu-09", 0, 10).incident, "Noise")


def test_a_merge_sticks_and_carries_notes_ticket_and_address(incident, send, cluster, rita):
    send(cluster, killed(2, 500, "gpu-02") | killed(3, 900, "gpu-03"))
    second, third = incident_of(2), incident_of(3)
    outage(cluster, "gpu-01", 110, 200)
    outage(cluster, "gpu-02", 510, 520)
    add_note(rita, third, "Same power shelf")
    edit(rita, third, {"ticket": TICKET})

    merge(rita, second, [third])
    merged = merge(rita, incident, [third], "One power shelf.")
    send(cluster, killed(4, 1000, "gpu-03"))

    assert grouped() == [["-gpu-01", "-gpu-02", "1", "2", "3", "4"]]
    assert (merged.ticket, merged.notes.count(), merged.node_list) == (TICKET, 1, "gpu-[01-03]")
    assert set(Incident.objects.exclude(pk=merged.pk).values_list("merged_into", "is_failure")) == {(merged.pk, False)}


def test_incidents_of_two_clusters_do_not_merge(incident, rita):
    other = outage(Cluster.objects.create(name="beta"), "gpu-01", 0, 10).incident

    with pytest.raises(ValidationError, match="different clusters"):
        merge(rita, incident, [other])


def test_a_split_sticks_and_newcomers_join_their_nearest(send, cluster, rita):
    send(cluster, job(1, 100, error=IMPORT_ERROR) | job(2, 200, error=IMPORT_ERROR))
    old = incident_of(1)

    new = split(rita, old, attempt_ids=[attempt(2).pk], reason="Another environment.")
    send(cluster, job(3, 300, error=IMPORT_ERROR))

    assert (grouped(), incident_of(1), incident_of(3)) == ([["1"], ["2", "3"]], old, new)
    assert new.sub_domain == "application"


def test_a_split_must_take_something_and_leave_something(send, cluster, rita):
    send(cluster, job(1, 100) | job(2, 100, user="bo"))

    for ids, message in [([], "Nothing is chosen"), ([attempt(1).pk], "Leave something"), ([attempt(2).pk], "not in")]:
        with pytest.raises(ValidationError, match=message):
            split(rita, incident_of(1), attempt_ids=ids)

    assert Incident.objects.count() == 2
