from urllib.parse import urlencode

import pytest

from reliability.models import Incident
from tests.reliability.scenes import DAY, IMPORT_ERROR, incident_of, job, killed, outage
from tests.webapp.pages.test_csv_export import rows_of
from tests.webapp.people import person, signed_in


@pytest.fixture
def incidents(cluster, send):
    """By cost: the outage, the lost GPU, the import error."""
    theirs = job(2, DAY + 60, "gpu-02", user="bob", account="vision", name="unreleased", ran=6, error=IMPORT_ERROR)
    send(cluster, killed(1, 120) | theirs)
    down = outage(cluster, "gpu-09", 2 * DAY, 3 * DAY, reason="PSU")
    return {"down": down.incident, "gpu": incident_of(1), "import": incident_of(2)}


def listed(client, incidents, query):
    names = {incident.pk: name for name, incident in incidents.items()}
    return [names[each.pk] for each in client.get(f"/incidents/?{query}").context["page"].items]


def choice(*incidents):
    return [f"{incident.pk}:{incident.revision}" for incident in incidents]


def test_every_filter_is_in_the_address(viewer, incidents):
    Incident.objects.filter(pk=incidents["gpu"].pk).update(assignee=person("reviewer", "rita"), status="acknowledged")
    Incident.objects.filter(pk=incidents["down"].pk).update(status="resolved", follow_up="Order a spare")
    expected = {
        "": ["gpu", "import"],
        "cluster=alpha": ["down", "gpu", "import"],
        "order=newest": ["down", "import", "gpu"],
        "status=acknowledged": ["gpu"],
        "status=follow_up": ["down"],
        "sub_domain=hardware": ["gpu"],
        f"cause={incidents['import'].cause}": ["import"],
        "node=GPU-09": ["down"],
        "node=gpu-02": [],
        "account=vision&user=bob": ["import"],
        "account=vision&user=ann": [],
        "min_gpus=8&max_gpus=8": ["gpu", "import"],
        "min_gpus=9": [],
        "failures=true": ["down", "gpu"],
        "assignee=rita": ["gpu"],
        "assignee=(nobody)": ["down", "import"],
        "from=2026-03-03&to=2026-03-04": ["import"],
        "from=2026-03-04T01:00:00+01:00": ["down"],
        "q=flash_attn": ["import"],
        "q=fell+gpu-01": ["gpu"],
        urlencode({"q": f"#{incidents['down'].pk}"}): ["down"],
    }

    assert {query: listed(viewer, incidents, query) for query in expected} == expected


@pytest.mark.parametrize("query", ["from=soon", "to=0001-01-01", "status=x", "min_gpus=-1", "q=%00", "cluster=beta"])
def test_a_filter_that_cannot_be_read_is_named_and_lists_nothing(viewer, incidents, query):
    page = viewer.get(f"/incidents/?{query}")

    assert (page.context["page"].items, 'role="alert"' in page.text) == ([], True)


def test_pages_of_equal_costs_show_each_incident_once_in_both_directions(viewer, cluster):
    start = "2026-03-02T00:00Z"
    Incident.objects.bulk_create(
        Incident(cluster=cluster, start=start, sub_domain="hardware", gpu_hours_lost=n % 2 / 3) for n in range(120)
    )
    pages = [viewer.get("/incidents/").context["page"]]
    while pages[-1].older:
        pages.append(viewer.get(f"/incidents/?before={pages[-1].older}").context["page"])

    assert [one for page in pages for one in page.items] == list(Incident.objects.order_by("-gpu_hours_lost", "-pk"))
    assert viewer.get(f"/incidents/?after={pages[2].newer}").context["page"].items == pages[1].items


def test_the_csv_follows_the_filters_and_the_order(viewer, incidents):
    rows = rows_of(viewer.get("/incidents/?failures=true&format=csv"))

    assert [(row["nodes"], row["gpu_hours_lost"]) for row in rows] == [("gpu-09", "192.0"), ("gpu-01", "4.0")]


def test_a_limited_viewer_finds_only_what_struck_their_jobs(incidents):
    speech = signed_in("viewer", slurm_accounts=["speech"])
    signed_in("reviewer").post(
        "/incidents/change/merge/", {"incident": choice(incidents["import"]), "into": incidents["gpu"].pk}
    )

    assert listed(speech, incidents, "status=all") == ["gpu"]
    assert listed(speech, incidents, "q=unreleased") == listed(speech, incidents, "user=bob") == []
    assert "unreleased" not in speech.get(f"/incidents/{incidents['gpu'].pk}/").text
    assert speech.get(f"/incidents/{incidents['down'].pk}/").status_code == 404


def test_a_bulk_action_asks_for_what_it_needs_and_then_changes_all(admin, incidents):
    chosen = {"incident": choice(incidents["gpu"], incidents["down"]), "next": "/incidents/?status=all"}

    asked = admin.post("/incidents/change/resolve/", {**chosen, "ask": ""})
    assert ("What fixed it" in asked.text, Incident.objects.filter(status="resolved").count()) == (True, 0)
    done = admin.post("/incidents/change/resolve/", {**chosen, "fix": "reseated"})

    assert done.url == "/incidents/?status=all"
    assert list(Incident.objects.filter(status="resolved").values_list("fix", flat=True)) == ["reseated"] * 2


def test_a_bulk_action_that_is_refused_for_one_changes_none(admin, incidents):
    chosen = choice(incidents["import"], incidents["down"])

    refused = admin.post("/incidents/change/dismiss/", {"incident": chosen, "reason": "A drill"})

    assert (refused.status_code, "A drill</textarea>" in refused.text) == (400, True)
    assert not Incident.objects.filter(dismissed=True).exists()


@pytest.mark.parametrize("chosen", [[], ["x"], ["999999:1"], ["9" * 30 + ":1"]])
def test_an_empty_selection_is_explained_and_never_leads_off_the_site(admin, chosen):
    sent = {"incident": chosen, "next": "//example.org/"}
    page = admin.post("/incidents/change/acknowledge/", sent, follow=True)

    assert (page.redirect_chain[0][0], "Nothing was changed" in page.text) == ("/incidents/", True)
