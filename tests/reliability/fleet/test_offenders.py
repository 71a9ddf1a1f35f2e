import re
from datetime import timedelta

import pytest
from django.utils import timezone

from attribution.rule_schema import fill_template
from ingest.rules import current_rules
from reliability.drains.exclusions import excluded_nodes
from reliability.fleet.offenders import find_repeat_offenders
from reliability.fleet.recurrences import advice_on_recurrence
from reliability.models import Alert, AlertTarget, AuditEntry, Incident, RepeatOffender
from reliability.review.incident_edits import resolve
from tests.reliability.fleet.scenes import five_memory_errors
from tests.reliability.scenes import attempt, incident_of
from tests.webapp.people import signed_in, with_token
from webapp.notifications.content import _incident_alert

FILES = five_memory_errors()


@pytest.fixture
def node(cluster, send):
    send(cluster, FILES)
    return cluster.nodes.get(name="gpu-03")


def test_the_fifth_recurrence_is_not_told_to_wait_for_another(node):
    api, pages, fifth, incident = with_token("viewer"), signed_in("viewer"), attempt(5).pk, incident_of(5)

    texts = [
        pages.get(address).text for address in (f"/jobs/{fifth}/", f"/incidents/{incident.pk}/", f"/nodes/{node.pk}/")
    ]
    texts += [
        api.get(f"/api/v1/{call}").text for call in (f"attempts/{fifth}/", f"incidents/{incident.pk}/?format=jira")
    ]
    texts.append(repr(_incident_alert(incident, Alert(kind="incident", incident=incident, target=AlertTarget()))))

    assert [("5th time in 90 days" in text, "if this recurs" in text) for text in texts] == [(True, False)] * 6
    assert "and replace GPU 0000:4c:00." in texts[0]
    assert "if this recurs" in api.get(f"/api/v1/attempts/{attempt(1).pk}/").text


def test_no_built_in_advice_on_a_nodes_fault_waits_for_a_recurrence_once_there_is_one(db):
    actions = [fill_template(one.action, {}) for one in current_rules().symptoms.values() if one.suspects_node]

    reworded = [advice_on_recurrence(action, "gpu-01", 2) for action in actions]

    assert [text for text in reworded if re.search("recurs|happens again", text)] == []


def test_a_repeat_offender_is_excluded_until_a_person_clears_it(cluster, node, rita, monkeypatch):
    api, address = with_token("reviewer"), f"/api/v1/nodes/{node.pk}/clear/"
    resolve(rita, incident_of(5), Incident.Fix.RESET)
    in_200_days = (timezone.now() + timedelta(days=200)).timestamp()
    with monkeypatch.context() as later:
        later.setattr("time.time", lambda: in_200_days)
        find_repeat_offenders(cluster.pk)
    assert excluded_nodes(cluster) == ["gpu-03"]

    answers = [
        api.post(address, {"reason": reason}, "application/json").status_code for reason in ("", "New tray.", "x")
    ]
    find_repeat_offenders(cluster.pk)

    assert (answers, excluded_nodes(cluster)) == ([400, 204, 409], [])
    assert AuditEntry.objects.get(action="node.cleared", node=node).reason == "New tray."


def test_a_repeat_offender_whose_faults_were_false_alarms_is_withdrawn(cluster, node):
    assert RepeatOffender.objects.get().episodes == 5
    Incident.objects.update(dismissed=True)

    find_repeat_offenders(cluster.pk)

    assert not RepeatOffender.objects.exists()
