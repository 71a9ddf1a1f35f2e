from ingest.outbox.inline import run_due_tasks
from reliability.models import Outage, ReasonPattern
from tests.reliability.outages.given import at, outages, table
from tests.reliability.scenes import incident_of, job
from tests.webapp.api.test_incidents import API, listed, patch, post
from tests.webapp.people import with_token

HEADER = "Firstfault-Change"


def undo(client, answer, **body):
    return post(client, f"changes/{answer[HEADER]}/undo", **body)


def test_a_change_to_incidents_is_named_in_its_answer_and_can_be_undone_once(send, cluster, admin):
    send(cluster, job(1, 100) | job(2, 100, user="bo"))
    one, two = incident_of(1), incident_of(2)
    patch(admin, two, fix="reseated")
    assert HEADER not in patch(admin, two, fix="reseated")

    resolving = post(admin, "incidents/bulk", incidents=[one.pk, two.pk], status="resolved", fix="reset")
    assert [incident["fix"] for incident in resolving.json()] == ["reset", "reseated"]
    merging = post(admin, f"incidents/{one.pk}/merge", incidents=[two.pk])
    refused = undo(admin, resolving)
    assert (refused.status_code, f"part of incident {one.pk}" in refused.text) == (409, True)
    assert admin.get(f"{API}/changes/{resolving[HEADER]}/").json()["obstacle"] == refused.json()["detail"]

    splitting = post(admin, f"incidents/{one.pk}/split", incident=two.pk)
    assert (splitting.json()["id"], splitting.json()["fix"]) == (two.pk, "reseated")
    assert undo(with_token("viewer"), splitting).status_code == 403
    assert [undo(admin, each).status_code for each in (splitting, merging, resolving, resolving)] == [200] * 3 + [409]

    assert sorted(listed(admin, "status=open")) == [one.pk, two.pk]
    entries = admin.get(f"{API}/audit/?change={resolving[HEADER]}").json()["results"]
    assert [(entry["incident"], bool(entry["undone_at"])) for entry in entries] == [(one.pk, True), (two.pk, True)]


def test_outages_and_patterns_are_changed_previewed_and_undone(send, cluster, admin):
    send(cluster, {"outages.csv": table((1, 2, "CHG-1"), (4, 5, "Fan"))})
    before, ids = outages(), list(Outage.objects.order_by("start").values_list("pk", flat=True))
    pattern = {"cluster": "alpha", "pattern": "^chg", "kind": "planned"}

    def previewed(**body):
        found = post(admin, "reason-patterns/preview", **body).json()["outages"]
        return [(one["before"]["id"], one["before"]["kind"], one["after"]["kind"]) for one in found]

    assert (previewed(**pattern), ReasonPattern.objects.count()) == ([(ids[0], "fault", "planned")], 0)
    answers = [post(admin, "reason-patterns", **pattern)]
    run_due_tasks()
    pk = answers[0].json()["id"]
    assert previewed(cluster="alpha", id=pk, kind="neither") == [(ids[0], "planned", "neither")]
    assert previewed(cluster="alpha", id=pk, delete=True) == [(ids[0], "planned", "fault")]
    for bad in ({}, {"delete": True}, {"pattern": "(", "kind": "fault"}, {"id": pk, "kind": "luck"}):
        assert post(admin, "reason-patterns/preview", cluster="alpha", **bad).status_code == 400
    answers += [
        admin.patch(f"{API}/reason-patterns/{pk}/", {"kind": "neither"}, "application/json"),
        admin.delete(f"{API}/reason-patterns/{pk}/"),
        post(admin, "outages", cluster="alpha", nodes="gpu-01", start=at(9), reason="PDU"),
        post(admin, "outages/reclassify", ids=ids, kind="planned", reason="A drill"),
        post(admin, "outages/correct", ids=ids[1:], end=at(6), reason="Late"),
        post(admin, "outages/withdraw", ids=ids, reason="Wrong"),
    ]

    assert {undo(admin, answer, reason="A slip").status_code for answer in reversed(answers)} == {200}
    run_due_tasks()
    assert (outages(), ReasonPattern.objects.count()) == (before, 0)
