"""What was long over when it was imported does not wait in the queue."""

from datetime import timedelta

import pytest
from django.utils import timezone

from reliability.drains.exclusions import excluded_nodes
from reliability.incidents.advice import update_actions
from reliability.incidents.grouping import resolve_history
from reliability.models import Incident
from reliability.review.incident_edits import edit, resolve
from reliability.review.overrides import OverrideInput, override, withdraw
from tests.reliability.scenes import DAY, IMPORT_ERROR, at, attempt, incident_of, job, killed, outage, xid

REPAIRED, WORKED_AGAIN, NEVER_SEEN_AGAIN, STILL_DOWN, OLD_BUG, LAST_BUG = range(1, 7)
FAILURES = (
    killed(REPAIRED, 100, "gpu-01")
    | killed(WORKED_AGAIN, 300, "gpu-02")
    | killed(NEVER_SEEN_AGAIN, 500, "gpu-03")
    | killed(STILL_DOWN, 700, "gpu-04")
    | job(OLD_BUG, 900, "gpu-05", error=IMPORT_ERROR)
    | job(LAST_BUG, 20 * DAY, "gpu-05", error=IMPORT_ERROR)
)
OUTAGES = {
    "outages.csv": "node,start,end,reason\n"
    "gpu-01,2026-03-02T01:45:00,2026-03-02T09:00:00,Xid 79\ngpu-04,2026-03-02T11:45:00,,Xid 79\n"
}
LATER_JOBS = (
    job(11, 25 * DAY, "gpu-[02,04]", state="COMPLETED")
    | job(12, 200, "gpu-03", state="COMPLETED")
    | job(13, 25 * DAY, "gpu-03", state="CANCELLED")
)


def resolution(job_id):
    incident = incident_of(job_id)
    assert (incident.status == "resolved") == bool(incident.resolved_at)
    return incident.status, incident.auto_resolution


@pytest.mark.parametrize("files", [(FAILURES, LATER_JOBS, OUTAGES), (OUTAGES, LATER_JOBS, FAILURES)])
def test_only_what_may_still_need_somebody_stays_open_in_any_order(send, cluster, files):
    for some in files:
        send(cluster, some)
        resolve_history(cluster.pk)

    assert [resolution(number) for number in range(1, 7)] == [
        ("resolved", "repaired"),
        ("resolved", "node_worked"),
        ("open", ""),
        ("open", ""),
        ("resolved", "no_node"),
        ("open", ""),
    ]
    assert excluded_nodes(cluster) == ["gpu-03", "gpu-04"]
    assert (Incident.objects.failures().count(), cluster.audit.count()) == (4, 0)
    update_actions([incident := incident_of(REPAIRED)])
    assert "resolved automatically: it ended more than 14 days before it was imported" in incident.action
    assert incident.resolved_at == at(9 * 60)


def test_an_incident_that_was_imported_in_time_waits_for_a_person_however_old_it_gets(send, cluster):
    send(cluster, killed(1, 100))
    Incident.objects.update(created_at=at(101))

    outage(cluster, "gpu-01", 110, 200, backfilled=True)
    resolve_history(cluster.pk)

    assert resolution(1) == ("open", "")


def test_a_persons_choice_stands(send, cluster, rita):
    send(cluster, killed(1, 100) | killed(2, 300, "gpu-02") | killed(3, 500, "gpu-03"))
    edit(rita, incident_of(1), {"status": "acknowledged"})
    for number, node in enumerate(["gpu-01", "gpu-02", "gpu-03"]):
        outage(cluster, node, 110 + 200 * number, 600, backfilled=True)
    assert [resolution(number)[0] for number in (1, 2, 3)] == ["acknowledged", "resolved", "resolved"]

    made = override(rita, attempt(3), OverrideInput("network"), "The cable.")
    assert resolution(3) == ("open", "")
    withdraw(rita, made)
    assert resolution(3) == ("resolved", "repaired")

    edit(rita, incident_of(2), {"status": "open"})
    resolve(rita, incident_of(3), "reseated")
    send(cluster, xid("gpu-02", 305) | xid("gpu-03", 505))
    resolve_history(cluster.pk)

    assert [resolution(2), resolution(3)] == [("open", ""), ("resolved", "")]
    assert timezone.now() - incident_of(3).resolved_at < timedelta(minutes=1)
