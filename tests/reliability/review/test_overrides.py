"""A person's answer stands until it is withdrawn."""

import pytest
from django.core.exceptions import ValidationError
from django.db import transaction

from ingest.models import Attempt
from ingest.outbox.inline import run_due_tasks
from ingest.signals import ImportedChanges, send_changes
from reliability.models import AuditEntry, Incident, Note, Override
from reliability.models.incidents import unresolved_faults
from reliability.review.notes import add_note
from reliability.review.overrides import (
    OverrideInput,
    confirm,
    override,
    override_incident,
    withdraw,
    withdraw_from_incident,
)
from reliability.review.validation import ConflictError
from tests.reliability.scenes import IMPORT_ERROR, attempt, grouped, incident_of, job, killed, xid
from tests.webapp.pages.evidence import traceback


def verdict(id):
    found = attempt(id).verdict
    return found.sub_domain, found.nodes, found.overridden, found.engine_changed


def test_it_flows_at_once_into_the_incident_and_the_nodes_history(send, cluster, rita):
    send(cluster, job(1, 100, on="gpu-[01-02]"))
    before = incident_of(1)

    override(rita, attempt(1), OverrideInput("hardware", "bad_riser", ["GPU-02.example.org"]), "The BMC log shows it.")

    incident = Incident.objects.failures().get()
    assert (incident, incident.title, incident.node_list) == (before, "Bad riser on gpu-02", "gpu-02")
    assert [node.name for node in attempt(1).verdict.at_fault.all()] == ["gpu-02"]
    assert [fault.node.name for fault in unresolved_faults()] == ["gpu-02"]
    assert attempt(1).diagnosis.answer.sub_domain == "unattributed"
    entry = AuditEntry.objects.get()
    assert (entry.actor, entry.reason, entry.incident) == ("rita", "The BMC log shows it.", incident)
    assert entry.changes["sub_domain"] == ["unattributed", "hardware"]


def test_it_survives_new_evidence_and_knows_that_the_engine_changed_its_answer(send, cluster, rita):
    send(cluster, job(1, 100))
    override(rita, attempt(1), OverrideInput("application"), "Her bug.")

    send(cluster, xid("gpu-01", 99))

    assert verdict(1) == ("application", [], True, True)
    assert attempt(1).diagnosis.answer.sub_domain == "hardware"


def test_a_confirmation_is_no_override_until_the_engine_changes_its_answer(send, cluster, rita):
    send(cluster, job(1, 100))
    confirm(rita, attempt(1))
    assert verdict(1) == ("unattributed", [], False, False)

    send(cluster, xid("gpu-01", 99))

    assert verdict(1) == ("unattributed", [], True, True)


def test_two_peoples_overrides_are_both_kept_and_withdrawing_uncovers_the_one_before(send, cluster, rita, omar):
    send(cluster, killed(1, 100))
    first = override(rita, attempt(1), OverrideInput("network"), "The cable.")
    second = override(omar, attempt(1), OverrideInput("storage"), "The disk.")

    withdraw(omar, second, "Wrong job.")
    assert verdict(1) == ("network", ["gpu-01"], True, False)
    withdraw(omar, first)
    assert verdict(1) == ("hardware", ["gpu-01"], False, False)
    assert (Override.objects.count(), grouped()) == (2, [["1"]])
    with pytest.raises(ConflictError, match="omar has already withdrawn"):
        withdraw(rita, first)


def test_an_incident_that_an_override_emptied_comes_back_when_that_is_withdrawn(send, cluster, rita):
    send(cluster, job(1, 100))
    incident = incident_of(1)
    made = override(rita, attempt(1), OverrideInput("none"), "It exits with 1 when it is done.")
    assert (incident_of(1), grouped()) == (None, [])

    withdraw(rita, made)

    assert Incident.objects.live().get() == incident


def test_the_node_of_a_users_exception_is_blamed_only_if_the_person_names_it(send, cluster, rita):
    send(cluster, job(1, 100, error=IMPORT_ERROR))

    override(rita, attempt(1), OverrideInput("hardware"), "Bit flips somewhere.")

    assert (attempt(1).verdict.nodes, attempt(1).verdict.cause, unresolved_faults().count()) == ([], "other", 0)


def test_all_attempts_of_an_incident_are_overridden_together_and_stay_together(send, cluster, rita):
    send(cluster, job(1, 100, error=IMPORT_ERROR) | job(2, 200, "gpu-02", error=IMPORT_ERROR))

    override_incident(rita, incident_of(1), OverrideInput("hardware", "bad_image_cache"), "Both nodes' disks.")

    assert (grouped(), incident_of(2).cause) == ([["1", "2"]], "bad_image_cache")
    assert withdraw_from_incident(rita, incident_of(1)) == 2
    assert (grouped(), incident_of(2).sub_domain) == ([["1", "2"]], "application")


@pytest.mark.parametrize(
    ("answer", "reason", "message"),
    [
        (OverrideInput("gremlins"), "Why", "not a sub-domain"),
        (OverrideInput("hardware"), "  ", "reason is empty"),
        (OverrideInput("hardware", nodes=["gpu-99"]), "Why", "no node gpu-99"),
        (OverrideInput("hardware", nodes=["gpu-[1-"]), "Why", "unmatched bracket"),
        (OverrideInput("hardware", "x" * 201), "Why", "at most 200"),
    ],
)
def test_bad_input_changes_nothing(send, cluster, rita, answer, reason, message):
    send(cluster, job(1, 100))

    with pytest.raises(ValidationError, match=message):
        override(rita, attempt(1), answer, reason)

    assert not Override.objects.exists()


def test_an_attempt_that_turns_out_to_be_another_passes_on_what_people_said(send, cluster, rita):
    send(cluster, {"slurm-16.out": traceback(IMPORT_ERROR)})
    send(cluster, job("15_1", 100))
    provisional = Attempt.objects.get(job="16")
    override(rita, provisional, OverrideInput("storage"), "The share was unmounted.")
    add_note(rita, provisional, "On the attempt")
    add_note(rita, incident_of(16), "On the incident")
    header, row = job("15_1", 100)["sacct-15_1.txt"].splitlines()

    send(cluster, {"raw.txt": f"{header}|JobIDRaw\n{row}|16\n"})

    target = Attempt.objects.get()
    assert (target.verdict.sub_domain, target.notes.count(), grouped()) == ("storage", 1, [["15_1"]])
    assert Note.objects.get(attempt=None).incident == target.verdict.incident


def test_an_attempt_merged_into_one_without_a_fault_leaves_no_incident_behind(send, cluster):
    send(cluster, job(1, 100) | job(2, 100, state="COMPLETED"))
    failed, clean, incident = attempt(1), attempt(2), incident_of(1)

    with transaction.atomic():
        send_changes(ImportedChanges(cluster.pk, merged={failed.pk: clean.pk}))
        failed.delete()
    run_due_tasks()

    incident.refresh_from_db()
    assert (incident.retracted, incident_of(2), grouped()) == (True, None, [])
