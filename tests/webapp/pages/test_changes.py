"""Previews, Undo, and messages that say what really changed."""

from reliability.models import Change, Incident, Outage, ReasonPattern
from reliability.review.incident_edits import edit, resolve
from tests.reliability.outages.given import table
from tests.reliability.scenes import incident_of, job
from tests.webapp.pages.test_incident_queue import choice
from tests.webapp.people import person

NOTHING = ("info", "Nothing was changed, because it was already as you asked.")


def told(client, address, **fields):
    """The level and the words of the message on the next page."""
    (message,) = client.post(address, fields, follow=True).context["messages"]
    assert bool(message.extra_tags) == (message.level_tag == "success" and "undo" not in address)
    return message.level_tag, message.message


def sent_on(client, page, **changes):
    form = page.context["form"]
    return client.post(form.address, dict(form.data.lists()) | changes)


def test_messages_count_the_incidents_that_changed_and_bulk_resolve_keeps_fixes(admin, viewer, cluster, send):
    send(cluster, job(1, 100) | job(2, 100, user="bo") | job(3, 100, user="cy"))
    rita, (one, two, three) = person("reviewer", "rita"), map(incident_of, (1, 2, 3))
    resolve(rita, one, "reset")
    edit(rita, two, {"fix": "reseated"})

    def change(verb, **fields):
        return told(admin, f"/incidents/change/{verb}/", incident=choice(*Incident.objects.all()), **fields)

    assert change("acknowledge") == ("success", "Acknowledged 2 incidents. 1 needed no change.")
    assert change("acknowledge") == change("assign") == change("ticket") == NOTHING
    assert change("resolve", fix="other")[1] == (
        "Resolved 2 incidents. 1 kept the fix that was already recorded. 1 needed no change."
    )
    assert [incident_of(n).fix for n in (1, 2, 3)] == ["reset", "reseated", "other"]
    assert change("resolve") == NOTHING

    address = f"/changes/{Change.objects.latest('pk').pk}/"
    assert [address in client.get(f"/incidents/{three.pk}/").text for client in (admin, viewer)] == [True, False]
    edit(rita, three, {"fix": "reset"})
    refused = admin.post(f"{address}undo/")
    assert (refused.status_code, "rita has since changed" in refused.text) == (409, True)
    edit(rita, three, {"fix": "other"})
    assert told(admin, f"{address}undo/") == ("success", "Undid the change to 2 incidents.")
    assert [incident_of(n).status for n in (1, 2, 3)] == ["resolved", "acknowledged", "acknowledged"]


def test_a_merge_is_saved_only_for_the_target_that_was_shown(admin, cluster, send):
    send(cluster, job(1, 100) | job(2, 100, user="bo") | job(3, 100, user="cy"))
    one, two, three = map(incident_of, (1, 2, 3))
    asked = {"incident": choice(three), "previewed": ""}

    for into, words in ((10**9, "There is no incident"), (three.pk, "nothing to merge")):
        assert words in admin.post("/incidents/change/merge/", asked | {"into": into}).text
    shown = admin.post("/incidents/change/merge/", asked | {"into": one.pk})
    shown_again = sent_on(admin, shown, into=two.pk)
    assert (f"Merge into incident {two.pk}<" in shown_again.text, incident_of(3)) == (True, three)

    assert (sent_on(admin, shown_again).url, incident_of(3)) == (f"/incidents/{two.pk}/", two)


def test_messages_count_the_outages_that_changed_and_a_pattern_is_saved_as_previewed(admin, cluster, send):
    send(cluster, {"outages.csv": table((1, 2, "CHG-1"), (4, 5, "Planned work"))})
    picked = {"outage": list(Outage.objects.values_list("pk", flat=True)), "reason": "Why", "next": "/outages/"}

    def change(verb, **fields):
        return told(admin, f"/outages/change/{verb}/", **picked, **fields)

    assert change("withdraw") == NOTHING
    assert change("reclassify", kind="planned") == ("success", "Reclassified 1 outage. 1 needed no change.")
    assert change("reclassify", kind="planned") == NOTHING
    assert change("withdraw")[1] == "Withdrew the changes to 1 outage. 1 needed no change."

    pattern = {"pattern": "nowhere", "kind": "planned", "previewed": ""}
    shown = admin.post(f"/outages/patterns/add/{cluster.pk}/", pattern)
    shown_again = sent_on(admin, shown, pattern="^chg")
    assert ("No outage would change" in shown.text, "1 outage would change" in shown_again.text) == (True, True)
    assert not ReasonPattern.objects.exists()
    assert "Added the pattern. 1 outage is being reclassified." in admin.get(sent_on(admin, shown_again).url).text
    address = f"/outages/patterns/{ReasonPattern.objects.get().pk}/"
    assert told(admin, address, pattern="^chg", kind="planned") == NOTHING


def test_undoing_an_added_outage_from_its_own_page_leads_to_the_list(admin, cluster, send):
    send(cluster, {"nodes.csv": "node,gpus\ngpu-01,8\n"})
    added = {"nodes": "gpu-01", "start": "2026-03-01T10:00", "kind": "fault", "reason": "PDU"}
    assert told(admin, f"/outages/add/{cluster.pk}/", **added) == ("success", "Added 1 outage.")
    address = f"/changes/{Change.objects.get().pk}/"

    assert admin.post(f"{address}undo/", {"next": admin.get(address).context["back"]}).url == "/outages/"
    assert ("has been undone" in admin.get(address).text, Outage.objects.exists()) == (True, False)
