import io
import zipfile

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from reliability.models import Incident
from tests.reliability.scenes import DAY, attempt, incident_of, job, killed, outage
from tests.webapp.people import person, with_token

API = "/api/v1"


def post(client, path, **body):
    return client.post(f"{API}/{path}/", body, "application/json")


def patch(client, incident, **body):
    return client.patch(f"{API}/incidents/{incident.pk}/", body, "application/json")


def listed(client, query=""):
    return [one["id"] for one in client.get(f"{API}/incidents/?{query}").json()["results"]]


def test_an_override_changes_the_verdict_the_filters_and_the_ticket_but_not_the_diagnosis(send, cluster, admin):
    send(cluster, killed(1, 100))
    path = f"attempts/{attempt(1).pk}"

    made = post(admin, f"{path}/overrides", sub_domain="network", cause="bad_cable", reason="Swapped it")

    shown = admin.get(f"{API}/{path}/").json()
    assert (made.status_code, shown["diagnosis"]["sub_domain"], shown["override"]) == (201, "hardware", made.json())
    assert shown["verdict"] == {"sub_domain": "network", "cause": "bad_cable", "nodes": ["gpu-01"], "overridden": True}
    found = [admin.get(f"{API}/attempts/?sub_domain={word}").json()["results"] for word in ("network", "hardware")]
    assert list(map(len, found)) == [1, 0]
    assert admin.get(f"{API}/incidents/{shown['incident']}/").json()["sub_domain"] == "network"
    assert "Swapped it" in admin.get(f"{API}/incidents/{shown['incident']}/?format=jira").text

    assert post(admin, f"overrides/{made.json()['id']}/withdraw").status_code == 200
    assert post(admin, f"overrides/{made.json()['id']}/withdraw").status_code == 409
    assert admin.get(f"{API}/{path}/").json()["verdict"]["sub_domain"] == "hardware"
    trail = admin.get(f"{API}/audit/?attempt={attempt(1).pk}").json()["results"]
    assert [entry["action"] for entry in trail] == ["attempt.overridden", "override.withdrawn"]


@pytest.mark.parametrize(
    "body",
    [
        {"sub_domain": "hardware"},
        {"sub_domain": "hardware", "reason": " "},
        {"sub_domain": "x", "reason": "r"},
        {"sub_domain": "hardware", "reason": "r", "nodes": "gpu-01"},
        {"sub_domain": "hardware", "reason": "r", "nodes": ["n[1-99999999]"]},
        {"sub_domain": "hardware", "reason": "\x00"},
        ["hardware"],
    ],
)
def test_a_bad_override_is_refused(send, cluster, admin, body):
    send(cluster, job(1, 100))

    assert admin.post(f"{API}/attempts/{attempt(1).pk}/overrides/", body, "application/json").status_code == 400


def test_the_list_is_costliest_first_and_pages_through_ties_in_a_fixed_number_of_queries(cluster, admin):
    made = [outage(cluster, f"gpu-{n}", 0, 600 if n == 2 else 60).incident_id for n in range(5)]
    seen, counts, address = [], set(), f"{API}/incidents/?limit=2"

    while address:
        with CaptureQueriesContext(connection) as queries:
            page = admin.get(address).json()
        counts.add(sum("reliability_" in query["sql"] for query in queries))
        seen, address = seen + [one["id"] for one in page["results"]], page["next"]

    assert (seen, counts) == ([made[2], made[4], made[3], made[1], made[0]], {4})
    assert [one["id"] for one in admin.get(page["previous"]).json()["results"]] == seen[2:4]
    assert admin.get(f"{API}/incidents/?cursor=before:nan_1").status_code == 404


def test_filters_search_and_similar_incidents(send, cluster, admin):
    send(
        cluster,
        killed(1, 100) | killed(2, 3 * DAY, "gpu-02") | killed(3, 6 * DAY) | job(4, 100, "gpu-04", name="llama"),
    )
    one, two, three, four = (incident_of(n).pk for n in range(1, 5))

    assert listed(admin, "node=gpu-01&ordering=-start") == [three, one]
    assert listed(admin, "q=llama") == listed(admin, "sub_domain=unattributed") == [four]
    assert listed(admin, "failures=true&from=2026-03-03T00:00Z&to=2026-03-06T00:00Z") == [two]
    similar = admin.get(f"{API}/incidents/{three}/similar/").json()
    assert [(s["incident"]["id"], s["likeness"]) for s in similar] == [
        (one, "Same node and cause"),
        (two, "Same cause"),
    ]


def test_editing_tells_of_a_conflict_and_a_bulk_change_is_all_or_nothing(send, cluster, admin):
    send(cluster, job(1, 100) | killed(2, 100, "gpu-02"))
    one, two = incident_of(1), incident_of(2)
    person("reviewer", "rita")

    assert patch(admin, one, assignee="rita", status="acknowledged", revision=1).json()["assignee"] == "rita"
    assert patch(admin, one, status="resolved", revision=1).status_code == 409
    assert [patch(admin, one, **bad).status_code for bad in ({"assignee": "who"}, {"title": "x"})] == [400, 400]
    assert post(admin, "incidents/bulk", incidents=[one.pk, two.pk], dismissed=True, reason="Noise").status_code == 400
    assert not Incident.objects.filter(dismissed=True).exists()
    done = post(admin, "incidents/bulk", incidents=[one.pk, two.pk], status="resolved", fix="reset").json()
    assert [(incident["status"], incident["fix"]) for incident in done] == [("resolved", "reset")] * 2


def test_a_form_encoded_change_leaves_the_flags_that_it_does_not_name(send, cluster, admin):
    send(cluster, job(1, 100))
    patch(admin, incident_of(1), dismissed=True, reason="Noise")

    answer = admin.patch(f"{API}/incidents/{incident_of(1).pk}/", "fix=other", "application/x-www-form-urlencoded")

    assert (answer.json()["fix"], answer.json()["dismissed"]) == ("other", True)


def test_merging_redirects_and_splitting_makes_a_new_incident(send, cluster, admin):
    send(cluster, job(1, 100) | job(2, 100, user="bo"))
    one, two = incident_of(1), incident_of(2)

    assert post(admin, f"incidents/{one.pk}/merge", incidents=[two.pk]).json()["attempt_count"] == 2
    assert f"Incident {one.pk}:" in admin.get(f"{API}/incidents/{two.pk}/?format=markdown", follow=True).text
    assert len(post(admin, f"incidents/{two.pk}/confirm").json()) == 2
    new = post(admin, f"incidents/{one.pk}/split", attempts=[attempt(2).pk])
    assert (new.status_code, set(listed(admin))) == (201, {one.pk, new.json()["id"]})


def test_notes_go_on_four_kinds_of_thing_and_only_their_author_or_an_admin_removes_them(send, cluster, admin):
    send(cluster, killed(1, 100))
    log = attempt(1).diagnosis.cited_files.get(file__contains="messages").stream_id
    subjects = [{"incident": incident_of(1).pk}, {"attempt": attempt(1).pk}, {"cluster": "alpha", "node": "gpu-01"}]

    made = [post(admin, "notes", text="token=abcdef123", **on) for on in (*subjects, {"log": log, "line": 1})]

    assert {(note.status_code, note.json()["text"]) for note in made} == {(201, "token=[masked]")}
    assert admin.get(f"{API}/notes/?node=gpu-01").json()["results"] == [made[2].json()]
    for bad in ({}, {"log": log}, {"log": log, "line": 9}, {"attempt": 10**9}, subjects[0] | subjects[1]):
        assert post(admin, "notes", text="x", **bad).status_code == 400
    address = f"{API}/notes/{made[0].json()['id']}/"
    assert [client.delete(address).status_code for client in (with_token("reviewer"), admin)] == [403, 204]


def test_a_viewer_changes_nothing(send, cluster):
    send(cluster, job(1, 100))
    viewer, incident = with_token("viewer"), incident_of(1)
    paths = [f"incidents/{incident.pk}/{verb}" for verb in ("merge", "split", "overrides", "confirm", "withdraw")]
    paths += ["incidents/bulk", "notes", "overrides/1/withdraw"]
    paths += [f"attempts/{attempt(1).pk}/{verb}" for verb in ("overrides", "confirm")]

    assert {post(viewer, path).status_code for path in paths} | {patch(viewer, incident).status_code} == {403}


def test_a_limited_viewer_learns_nothing_of_other_teams_jobs(send, cluster, admin):
    theirs = {"user": "zelda", "account": "robotics", "name": "moonshot"}
    send(cluster, killed(777001, 100, **theirs) | killed(2, 300) | job(777003, 100, "gpu-09", **theirs))
    outage(cluster, "gpu-01", 310, 400, reason="killed moonshot")
    shared = incident_of(2)
    post(admin, "notes", incident=shared.pk, text="Told zelda")
    post(admin, f"attempts/{attempt(777001).pk}/overrides", sub_domain="hardware", cause="moonshot", reason="zelda")
    patch(admin, shared, follow_up="Tell zelda")
    viewer = with_token("viewer", slurm_accounts=["speech"])
    paths = ["incidents/", "notes/", "audit/", "attempts/", f"incidents/{shared.pk}/similar/"]
    paths += [f"incidents/{shared.pk}/?format={markup}" for markup in ("json", "markdown", "jira")]

    answers = [viewer.get(f"{API}/{path}") for path in paths]

    assert {answer.status_code for answer in answers} == {200}
    assert not [word for word in ("777001", *theirs.values()) for answer in answers if word in answer.text]
    assert [(one["attempt_count"], one["job_loss"]) for one in answers[0].json()["results"]] == [(1, 4)]
    assert listed(viewer, "user=zelda") == listed(viewer, "q=777001") == listed(viewer, "q=moonshot") == []
    assert viewer.get(f"{API}/incidents/{incident_of(777003).pk}/").status_code == 404
    assert viewer.get(f"{API}/incidents/{shared.pk}/bundle/").status_code == 403


def test_the_bundle_is_a_download_and_an_unknown_format_is_refused(send, cluster, admin):
    send(cluster, killed(1, 100))
    address = f"{API}/incidents/{incident_of(1).pk}/"

    answer = admin.get(f"{address}bundle/", headers={"Accept": "application/zip"})

    assert zipfile.ZipFile(io.BytesIO(b"".join(answer.streaming_content))).testzip() is None
    assert admin.get(f"{address}?format=pdf").json() == {"format": ["Use json, markdown, jira or html."]}
