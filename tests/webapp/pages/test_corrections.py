"""A correction is visible and can be undone, and advice follows what has happened since."""

from html import unescape

import pytest

from attribution.ruleset import build_ruleset
from reliability.causes import cause_title
from reliability.incidents.faults import action_on_node
from reliability.models import Incident, Note, Outage
from reliability.review.incident_edits import edit, resolve
from reliability.review.notes import add_note
from tests.reliability.scenes import attempt, incident_of, killed, outage, still_down
from tests.webapp.api.test_incidents import API, post
from tests.webapp.pages.test_incident_page import judge, sent_again
from tests.webapp.people import person, signed_in, with_token


@pytest.fixture
def fault(cluster, send):
    send(cluster, killed(1, 120))
    return incident_of(1)


def text_of(client, address):
    return unescape(client.get(address).text)


def everywhere(client, incident):
    tickets = [f"{API}/incidents/{incident.pk}/?format={markup}" for markup in ("json", "markdown", "jira", "html")]
    pages = [f"/incidents/{incident.pk}/", f"/jobs/{attempt(1).pk}/", f"{API}/incidents/?node=gpu-01"]
    return [text_of(client, address) for address in (*tickets, *pages)]


def test_an_override_leads_to_the_job_and_links_both_incidents_for_those_who_may_see_them(admin, fault):
    here, job_page = f"/incidents/{fault.pk}/", f"/jobs/{attempt(1).pk}/"
    assert "still counts as a failure, because of the fault that gpu-01 logged" in text_of(admin, here)

    there = judge(admin, 1, "override", sub_domain="application", reason="Her bug", next=here).url

    assert there == f"/incidents/{incident_of(1).pk}/" != here
    assert attempt(1).verdict.nodes == []
    for address, link in [(here, there), (there, here), (job_page, here)]:
        assert f'href="{link}"' in text_of(admin, address)
        assert f"/verdicts/{attempt(1).pk}/withdraw/" in text_of(admin, address)
    ticket = text_of(admin, f"{API}{here}?format=markdown")
    assert f"moved job 1 out of incident {fault.pk}, into incident {incident_of(1).pk}." in ticket
    owner = signed_in("viewer", slurm_accounts=["speech"])
    assert not [address for address in (there, job_page) if here in text_of(owner, address)]
    assert owner.get(f"{API}{there}").json()["moves"] == []
    assert "<dt>Sub-domain</dt><dd>Hardware → Application</dd>" in text_of(admin, "/audit/")

    assert judge(admin, 1, "withdraw", next=there).url == here
    assert judge(admin, 1, "override", sub_domain="none", reason="It was done", next=here).url == job_page
    assert judge(admin, 1, "withdraw", next=job_page).url == job_page


def test_no_ticket_or_page_says_to_drain_a_node_that_is_repaired_resolved_or_dismissed(admin, cluster, fault):
    def says(words):
        texts = everywhere(admin, fault)
        return all(words in text for text in texts) and not any("Drain gpu-01" in text for text in texts)

    rita = person("reviewer")
    assert all("Drain gpu-01" in text for text in everywhere(admin, fault))

    answer = {"sub_domain": "application", "reason": "Her bug", "dismiss_fault": True}
    assert post(admin, f"attempts/{attempt(1).pk}/overrides", **answer).status_code == 201
    assert says("dismissed as a false alarm")
    assert post(admin, f"incidents/{fault.pk}/withdraw").status_code == 204
    assert Incident.objects.failures().get() == incident_of(1) == fault

    resolve(rita, fault, "reset")
    assert says("needs no more repair")

    edit(rita, fault, {"status": "open"})
    outage(cluster, "gpu-01", 125, 200)
    assert says("gpu-01 came back into service")
    assert "Drain gpu-01" in admin.get(f"{API}/attempts/{attempt(1).pk}/").json()["diagnosis"]["action"]


def test_its_author_or_an_admin_edits_a_note_and_a_limited_viewer_sees_only_what_it_now_says(admin, viewer, fault):
    rita, omar = signed_in("reviewer", name="rita"), signed_in("reviewer", name="omar")
    rita.post(f"/notes/attempt/{attempt(1).pk}/", {"text": "Ask zelda"})
    address, job_page = f"/notes/{Note.objects.get().pk}/edit/", f"/jobs/{attempt(1).pk}/"
    assert [address in text_of(client, job_page) for client in (rita, omar, viewer)] == [True, False, False]
    assert omar.post(address, {"text": "Mine", "version": 1}).status_code == 403

    admin.post(address, {"text": "Ask the other team", "version": 1})
    refused = rita.post(address, {"text": "Asked", "version": 1})
    assert (refused.status_code, "Ask the other team" in refused.text, "Asked</textarea>" in refused.text) == (
        409,
        True,
        True,
    )
    sent_again(rita, refused)
    sent_again(rita, refused)

    assert all(words in text_of(viewer, job_page) for words in ("Asked", "2 earlier versions", "Ask zelda"))
    owner = signed_in("viewer", slurm_accounts=["speech"])
    seen = "".join(text_of(owner, one) for one in (job_page, "/audit/", f"{API}/notes/", f"{API}/audit/"))
    assert ("Asked" in seen, "zelda" in seen) == (True, False)


def test_a_note_is_edited_through_the_api(fault):
    address, admin = f"{API}/notes/{add_note(person('reviewer', 'rita'), fault, 'First').pk}/", with_token("admin")

    def patch(client, **body):
        return client.patch(address, body, "application/json")

    edited = patch(admin, text="token=abcdef123", version=1).json()

    assert (edited["text"], edited["author"], edited["version"]) == ("token=[masked]", "rita", 2)
    assert [(one["text"], one["author"]) for one in edited["earlier_versions"]] == [("First", "rita")]
    refused = [patch(admin, text="Late", version=1), patch(admin, text=" "), patch(with_token("reviewer"), text="Mine")]
    assert [answer.status_code for answer in refused] == [409, 400, 403]


def test_a_link_that_names_a_cause_fills_the_filter_with_its_title(viewer, fault):
    title = cause_title(fault.cause)

    for address in ("/jobs/", "/incidents/"):
        by_link, by_title = (viewer.get(address, {"cause": cause}) for cause in (fault.cause, title))

        assert f'name="cause" value="{title}"' in by_link.text
        assert len(by_link.context["page"].items) == len(by_title.context["page"].items) == 1


def test_no_ticket_or_page_says_to_drain_a_node_that_is_out_of_service(admin, cluster, fault):
    outage(cluster, "gpu-01", 125, None)

    for text in (*everywhere(admin, fault), text_of(admin, f"/nodes/{fault.nodes.get().pk}/")):
        assert "Keep gpu-01 out of service and power-cycle it." in text
        assert "Drain gpu-01 and" not in text


def test_the_advice_for_a_nodes_own_fault_does_not_speak_of_a_job():
    symptoms = build_ruleset([]).symptoms
    # Only a job's own rerun reports a persistent corruption.
    of_nodes = [one for one in symptoms.values() if one.suspects_node and one.id != "corruption.persistent"]
    actions = [action_on_node(one, "gpu-01", {}).lower() for one in of_nodes]

    assert [action for action in actions if "resubmit" in action or "resume from" in action] == []
    assert action_on_node(symptoms["xid.79"], "gpu-01", {"device": "00000000:4C:00.0"}) == (
        "Drain gpu-01 and power-cycle it. If it happens again, reseat or replace GPU 0000:4c:00."
    )


def test_blaming_a_dismissed_fault_again_takes_the_whole_dismissal_back_as_the_dialog_says(admin, cluster, send):
    send(cluster, killed(1, 100) | still_down("gpu-01"))
    fault = edit(person("reviewer"), incident_of(1), {"status": "acknowledged"})
    judge(admin, 1, "override", sub_domain="application", reason="Her bug", dismiss_fault="on")
    judge(admin, 1, "override", sub_domain="storage", no_node="on", reason="Or the file server")
    assert (Incident.objects.get(pk=fault.pk).dismissed, Outage.objects.get().kind) == (True, "neither")
    assert "dismissed the fault of gpu-01 as a false alarm. If" in text_of(admin, f"/jobs/{attempt(1).pk}/")

    judge(admin, 1, "override", sub_domain="hardware", reason="It was the GPU after all")

    again = Incident.objects.failures().get()
    assert (again, again.status, again.outages.get().kind) == (incident_of(1), "acknowledged", "fault")
    assert again == fault
    assert "An earlier override dismissed" not in text_of(admin, f"/jobs/{attempt(1).pk}/")
