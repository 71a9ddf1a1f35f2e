"""One fault is one incident."""

import re
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from ingest.clusters import delete_cluster
from ingest.outbox.entries import enqueue
from ingest.outbox.inline import run_due_tasks
from reliability.incidents.grouping import group_attempts, group_nodes
from reliability.models import (
    AuditEntry,
    Incident,
    IncidentAttempt,
    IncidentOutage,
    NodeFault,
    Note,
    Outage,
    Override,
    StoredGroupingKey,
    Verdict,
)
from reliability.models.incidents import unresolved_faults
from reliability.review.notes import add_note
from reliability.review.overrides import confirm
from reliability.verdicts import update_verdicts
from tests.ingest.sending import run_periodic_tasks
from tests.reliability.scenes import (
    DAY,
    HOUR,
    IMPORT_ERROR,
    at,
    attempt,
    grouped,
    incident_of,
    job,
    kernel,
    killed,
    outage,
    xid,
)

BLOCK = {"topology.conf": "BlockName=rack1 Nodes=gpu-[01-04]\n"}
NFS = "nfs: server fs1 not responding, still trying"


def suspects():
    return sorted({fault.node.name for fault in unresolved_faults()})


def rack_fault(minute=100):
    files = BLOCK | job(1, minute + 1, on="gpu-[01-04]")
    for number in range(1, 5):
        files |= xid(f"gpu-0{number}", minute, 74)
    return files


def test_a_dead_gpu_that_killed_three_jobs_is_one_incident(send, cluster):
    send(cluster, killed(1, 100) | killed(2, 300, user="bo") | killed(3, 500, user="cy") | killed(4, 100, "gpu-02"))

    incident = incident_of(1)
    assert grouped() == [["1", "2", "3"], ["4"]]
    assert (incident.kind, incident.sub_domain, incident.node_list) == ("node", "hardware", "gpu-01")
    assert (incident.start, incident.end, incident.primary_attempt) == (at(99), at(500), attempt(1))
    assert (incident.job_loss, incident.loss_estimated) == (3 * 0.5 * 8, True)
    assert Incident.objects.failures().count() == 2


def test_jobs_that_ended_well_or_by_the_scheduler_have_no_incident(send, cluster):
    send(cluster, job(1, 100, state="COMPLETED") | job(2, 100, state="PREEMPTED"))

    assert [(one.incident, one.gpu_hours_lost) for one in Verdict.objects.all()] == [(None, 0), (None, 0)]


def test_a_clean_attempts_verdict_is_the_same_whichever_way_it_is_written(send, cluster):
    send(cluster, job(1, 100, state="COMPLETED"))
    first = Verdict.objects.values().get()

    update_verdicts(cluster.pk, [attempt(1).pk])
    run_due_tasks()

    assert Verdict.objects.values().get() == first | {"version": 2}
    assert not IncidentAttempt.objects.exists()


def test_one_owners_same_error_in_a_row_is_one_incident(send, cluster):
    for task in range(3):
        send(cluster, job(f"7_{task}", 100 + task * 5 * HOUR, on=f"gpu-0{task}", error=IMPORT_ERROR))
    send(cluster, job(8, 100, error="KeyError: 'x'") | job(9, 100, user="bo", error=IMPORT_ERROR))
    send(cluster, job(10, 3 * DAY, error=IMPORT_ERROR))

    assert grouped() == [["10"], ["7_0", "7_1", "7_2"], ["8"], ["9"]]
    assert not Incident.objects.failures().exists()


def test_jobs_stalled_by_one_file_server_are_one_incident_and_blame_no_node(send, cluster):
    files = job(1, 100, on="gpu-[01-02]") | job(2, 101, on="gpu-[03-04]", user="bo") | job(3, 102, "gpu-05", "cy")
    for number in range(1, 6):
        files |= kernel(f"gpu-0{number}", 95, NFS)
    send(cluster, files)

    assert grouped() == [["1", "2", "3"]]
    assert (incident_of(1).kind, incident_of(1).component, incident_of(1).node_list) == ("shared", "fs1", "")
    assert not attempt(3).verdict.at_fault.exists()


def test_two_file_servers_that_stall_together_are_two_incidents(send, cluster):
    files = job(1, 100, on="gpu-[01-02]") | job(2, 101, on="gpu-[03-04]")
    for number in range(1, 5):
        files |= kernel(f"gpu-0{number}", 95, NFS.replace("fs1", "fs1" if number < 3 else "fs2"))
    send(cluster, files)

    assert grouped() == [["1"], ["2"]]


def test_a_blocks_fault_is_one_incident_with_all_its_outages_and_no_suspect(send, cluster):
    send(cluster, rack_fault())
    for node in ("gpu-01", "gpu-02", "gpu-09"):
        outage(cluster, node, 110, 200)

    assert grouped() == [["-gpu-01", "-gpu-02", "1"], ["-gpu-09"]]
    assert (incident_of(1).component, suspects()) == ("rack1", [])


def test_a_trays_own_fault_hours_after_its_blocks_is_another_incident(send, cluster):
    send(cluster, rack_fault() | killed(2, 400, "gpu-02"))

    assert (grouped(), suspects()) == ([["1"], ["2"]], ["gpu-02"])


def test_a_fault_on_an_idle_node_opens_its_own_incident(send, cluster):
    send(cluster, xid("gpu-07", 100) | xid("gpu-07", 130) | xid("gpu-08", 100, code=13))

    incident = Incident.objects.failures().get()
    assert (incident.node_list, incident.start, incident.attempt_count, incident.fault_count) == (
        "gpu-07",
        at(100),
        0,
        1,
    )
    assert "gpu-07" in incident.action
    assert suspects() == ["gpu-07"]


@pytest.mark.parametrize(
    "lines",
    [
        ["NVRM: Xid (PCI:0000:cb:00): 149, NETIR_BER_EVENT  Nonfatal   XC0 i0 Link 08 (0x00002013 0x00000001)"],
        ["NVRM: Xid (PCI:0000:cb:00): 31, pid=7, MMU Fault", "NVRM: Xid (PCI:0000:cb:00): 109, CTX SWITCH TIMEOUT"],
        ["Linux version 5.15.0-91-generic (buildd@lcy02) (gcc 11.4.0) #101-Ubuntu SMP"],
    ],
)
def test_what_is_harmless_or_a_programs_doing_or_a_boot_opens_none(send, cluster, lines):
    for minute, line in enumerate(lines):
        send(cluster, kernel("gpu-01", minute, line))

    assert cluster.nodes.get().events.count() == len(lines)
    assert grouped() == []


def test_a_failed_health_check_of_an_idle_node_opens_an_incident(send, cluster):
    lost = (
        "Unable to determine the device handle for GPU0000:4C:00.0: GPU is lost. Reboot the system to recover this GPU"
    )
    send(cluster, {"gpu-03/nvidia-smi.txt": lost + "\n"})

    assert suspects() == ["gpu-03"]


def test_the_same_fault_on_many_idle_nodes_at_once_is_one_shared_incident(send, cluster):
    for number in range(1, 4):
        send(cluster, xid(f"gpu-0{number}", 100, 74))

    assert (Incident.objects.live().get().kind, suspects()) == ("shared", [])


def test_a_fault_beside_the_one_that_ended_the_job_has_an_incident_of_its_own(send, cluster):
    send(cluster, job(1, 100, state="COMPLETED") | xid("gpu-01", 100))

    assert Incident.objects.failures().get().node_list == "gpu-01"
    assert (incident_of(1), attempt(1).node_faults.get().node.name) == (None, "gpu-01")


@pytest.mark.parametrize("order", [list, reversed])
def test_a_line_without_a_year_takes_that_of_the_job_that_it_ended(send, cluster, order):
    years = -3 * 365 * DAY - DAY
    syslog = {
        "messages": "Mar  2 01:39:00 gpu-01 kernel: NVRM: Xid (PCI:0000:4c:00): 79, GPU has fallen off the bus.\n"
    }
    for files in order([syslog, job(1, years + 100)]):
        send(cluster, files)

    assert Incident.objects.live().get().start == at(years + 99)


def test_an_outage_joins_the_incident_that_led_to_it(send, cluster):
    send(cluster, killed(1, 100))
    outage(cluster, "gpu-01", 160, 160 + 2 * HOUR)

    incident = Incident.objects.live().get()
    assert (incident.job_loss, incident.capacity_loss, incident.gpu_hours_lost) == (4, 16, 20)


def test_an_outage_places_a_job_that_lost_an_unnamed_node(send, cluster):
    send(cluster, job(1, 100, on="gpu-[01-04]", state="NODE_FAIL") | job(2, 100, on="gpu-[05-06]", state="NODE_FAIL"))
    outage(cluster, "gpu-03", 100, 200)

    assert grouped() == [["-gpu-03", "1"], ["2"]]
    assert incident_of(1).node_list == "gpu-03"


def test_each_fault_outage_is_a_failure_of_its_own_and_others_are_none(cluster):
    for node, start, kind in [("a", 0, "fault"), ("b", 0, "fault"), ("a", 11, "fault"), ("c", 0, "planned")]:
        outage(cluster, node, start, start + 10, kind)

    assert grouped() == [["-a"], ["-a"], ["-b"]]
    assert Incident.objects.failures().count() == 3


def test_an_outage_does_not_join_a_users_bug(send, cluster):
    send(cluster, job(1, 100, error=IMPORT_ERROR))
    outage(cluster, "gpu-01", 101, 200)

    assert grouped() == [["-gpu-01"], ["1"]]


def test_a_fault_after_the_repair_is_a_new_failure(send, cluster):
    send(cluster, killed(1, 100) | killed(2, 600))
    first = incident_of(1)

    repair = outage(cluster, "gpu-01", 110, 300)

    assert (grouped(), incident_of(1)) == ([["-gpu-01", "1"], ["2"]], first)
    repair.delete()
    enqueue("reliability.tasks.group_nodes", cluster.pk, [repair.node_id])
    run_due_tasks()
    assert (grouped(), incident_of(2)) == ([["1", "2"]], first)


def test_an_open_outage_costs_more_as_it_ages(cluster, monkeypatch):
    before = outage(cluster, "gpu-01", 0).incident
    later = timezone.now() + timedelta(hours=1)
    monkeypatch.setattr(timezone, "now", lambda: later)

    run_periodic_tasks(900)

    assert before.end is None
    assert Incident.objects.get().capacity_loss == pytest.approx(before.capacity_loss + 8, abs=0.1)


def test_when_late_evidence_joins_two_incidents_the_notes_move_and_the_address_redirects(send, cluster, rita):
    send(cluster, job(1, 100) | killed(2, 300, user="bo"))
    one, other = incident_of(1), incident_of(2)
    for incident in (one, other):
        add_note(rita, incident, f"About {incident.pk}")

    send(cluster, xid("gpu-01", 99))

    kept = Incident.objects.live().get()
    assert kept in (one, other)
    assert kept.notes.count() == 2
    assert Incident.objects.get(pk=one.pk + other.pk - kept.pk).merged_into == kept


def test_a_running_jobs_incident_is_provisional_until_the_job_ends(send, cluster):
    send(cluster, job(1, 100, state="RUNNING", error=IMPORT_ERROR))
    incident = incident_of(1)
    assert (incident.provisional, incident.end) == (True, None)

    send(cluster, {"later.txt": job(1, 100)["sacct-1.txt"]})

    assert (incident_of(1), incident_of(1).provisional) == (incident, False)


def test_removing_a_cluster_removes_all_its_judgements(send, cluster, rita):
    send(cluster, killed(1, 100) | job(2, 100, "gpu-02", error=IMPORT_ERROR))
    outage(cluster, "gpu-01", 110)
    confirm(rita, attempt(1))
    add_note(rita, incident_of(1), "Seen")

    delete_cluster(cluster)

    for model in (
        AuditEntry,
        Incident,
        IncidentAttempt,
        IncidentOutage,
        NodeFault,
        Note,
        Outage,
        Override,
        StoredGroupingKey,
        Verdict,
    ):
        assert not model.objects.exists()


def test_grouping_writes_neither_verdicts_nor_outages(send, cluster):
    send(cluster, killed(1, 100))
    made = outage(cluster, "gpu-01", 101, 200)
    Incident.objects.all().delete()
    StoredGroupingKey.objects.all().delete()
    NodeFault.objects.all().delete()
    statements = []

    def note(execute, sql, *rest):
        statements.append(sql)
        return execute(sql, *rest)

    with connection.execute_wrapper(note):
        group_attempts(cluster.pk, [attempt(1).pk])
        group_nodes(cluster.pk, [made.node_id])

    written = set(re.findall(r'(?:UPDATE|INTO|DELETE FROM) "?reliability_(\w+)', " ".join(statements)))
    assert grouped() == [["-gpu-01", "1"]]
    assert {"incidentattempt", "incidentoutage"} <= written
    assert not {"verdict", "outage"} & written
