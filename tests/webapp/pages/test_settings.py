from django.contrib.auth import get_user

from ingest.models import Cluster
from tests.webapp.pages.evidence import record, sacct
from tests.webapp.people import bearing, person
from webapp.accounts.models import Token, User


def test_a_new_person_gets_a_link_that_is_shown_once(admin, client):
    added = admin.post("/settings/people/", {"username": "lead", "role": "viewer", "slurm_accounts": "vision, speech"})
    link = added.context["secret"].value

    client.post(link.partition("#")[0], {"link": link})

    assert get_user(client).slurm_accounts == ["vision", "speech"]
    assert link not in admin.get("/settings/people/").text


def test_a_person_can_be_given_another_role_and_disabled(admin):
    user = person("viewer")

    admin.post(f"/settings/people/{user.pk}/", {"role": "reviewer"})

    assert User.objects.values_list("role", "is_active").get(pk=user.pk) == ("reviewer", False)


def test_the_only_admin_cannot_step_down(admin):
    response = admin.post(f"/settings/people/{get_user(admin).pk}/", {"role": "viewer", "is_active": "on"})

    assert "is the only admin" in response.text
    assert get_user(admin).is_admin


def test_a_token_made_here_works_until_it_is_revoked(admin):
    secret = admin.post("/settings/tokens/", {"name": "ci", "role": "admin"}).context["secret"].value
    assert bearing(secret).get("/api/v1/tokens/").status_code == 200
    assert secret not in admin.get("/settings/tokens/").text

    admin.post(f"/settings/tokens/{Token.objects.get().pk}/revoke/")

    assert bearing(secret).get("/api/v1/tokens/").status_code == 401


def test_an_ingest_token_without_a_cluster_is_explained(admin):
    assert "writes to one cluster" in admin.post("/settings/tokens/", {"name": "ci", "role": "ingest"}).text


def test_a_cluster_with_a_history_gets_another_zone_and_name_and_is_deleted_by_that_name(admin, cluster, send):
    send(cluster, {"sacct.txt": sacct(record())})
    address = f"/settings/clusters/{cluster.pk}"

    moved = admin.post(f"{address}/zone/", {"timezone": "Asia/Tokyo"}, follow=True)
    admin.post(f"{address}/name/", {"name": "east"})
    admin.post(f"{address}/delete/", {"confirm": "alpha"})

    assert "are being recalculated." in moved.text
    assert list(Cluster.objects.values_list("name", "timezone")) == [("east", "Asia/Tokyo")]
    assert admin.get("/jobs/?cluster=EAST").text.count("4242")
    admin.post(f"{address}/delete/", {"confirm": "east"})
    assert not Cluster.objects.exists()


def test_the_demo_is_marked_as_simulated_and_removing_it_spares_real_clusters(admin, cluster):
    assert "is simulated" in admin.post("/settings/clusters/demo/", follow=True).text

    admin.post("/settings/clusters/demo/remove/")

    assert list(Cluster.objects.all()) == [cluster]


def test_changes_to_people_and_tokens_are_audited_for_admins_eyes(admin, viewer):
    admin.post("/settings/people/", {"username": "ann", "role": "viewer", "slurm_accounts": "speech"})
    admin.post("/api/v1/tokens/", {"name": "dashboards", "role": "viewer"})

    trail = admin.get("/audit/").text

    assert "Added ann (viewer, limited to speech)." in trail
    assert "Added token dashboards (viewer)." in trail
    assert viewer.get("/audit/").context["page"].items == []


def test_a_change_of_price_is_audited_from_the_page_and_from_the_api(admin, cluster):
    admin.post(f"/settings/clusters/{cluster.pk}/price/", {"gpu_hour_price": "2.5", "currency": "EUR"})
    admin.patch(f"/api/v1/clusters/{cluster.name}/", {"gpu_hour_price": None}, "application/json")

    assert [entry.changes for entry in cluster.audit.order_by("pk")] == [
        {"gpu_hour_price": [None, 2.5], "currency": ["USD", "EUR"]},
        {"gpu_hour_price": [2.5, None]},
    ]
    assert "<dt>Price of a GPU-hour</dt><dd>2.5 → Not set</dd>" in admin.get("/audit/").text
