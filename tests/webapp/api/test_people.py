import pytest

from tests.webapp.people import bearing, follow_link, person, with_token
from webapp.accounts.models import Token, User

pytestmark = pytest.mark.django_db

PEOPLE, TOKENS = "/api/v1/people/", "/api/v1/tokens/"
JSON = "application/json"


@pytest.fixture
def admin():
    return with_token("admin")


@pytest.mark.parametrize("address", [PEOPLE, TOKENS])
def test_only_an_admin_sees_people_and_tokens(address, client, cluster, admin):
    others = [with_token("viewer"), with_token("reviewer"), with_token("ingest", cluster)]

    assert [each.get(address).status_code for each in (client, *others, admin)] == [401, 403, 403, 403, 200]


def test_a_token_is_shown_once_and_stored_only_as_a_hash(admin):
    secret = admin.post(TOKENS, {"name": "ci", "role": "admin"}, JSON).json()["token"]

    listed = bearing(secret).get(TOKENS)

    assert listed.status_code == 200
    assert secret not in listed.text + str(list(Token.objects.values()))
    assert Token.objects.get(name="ci").last_used_at is not None


def test_a_revoked_token_stops_working_and_frees_its_name(admin):
    made = admin.post(TOKENS, {"name": "ci", "role": "admin"}, JSON).json()

    admin.delete(f"{TOKENS}{made['id']}/")

    assert "unknown or revoked" in bearing(made["token"]).get(TOKENS).json()["detail"]
    assert admin.post(TOKENS, {"name": "ci", "role": "viewer"}, JSON).status_code == 201


@pytest.mark.parametrize(
    ("wanted", "complaint"),
    [
        ({"name": "ci", "role": "ingest"}, "writes to one cluster"),
        ({"name": "ci", "role": "viewer", "cluster": "alpha"}, "Only an ingest token"),
        ({"name": "ci", "role": "reviewer", "slurm_users": ["u1"]}, "Only a viewer"),
        ({"name": "a-admin", "role": "viewer"}, "name"),
        ({"name": "ci"}, "required"),
    ],
)
def test_a_token_that_makes_no_sense_is_refused_with_the_reason(admin, cluster, wanted, complaint):
    response = admin.post(TOKENS, wanted, JSON)

    assert response.status_code == 400
    assert complaint in response.text


def test_an_admin_adds_a_person_and_gets_a_link_for_them(admin, client):
    added = admin.post(PEOPLE, {"username": "vision-lead", "slurm_accounts": ["vision"]}, JSON).json()

    follow_link(client, admin.post(f"{PEOPLE}{added['id']}/sign-in-link/").json()["link"])

    user = client.get("/jobs/").context["user"]
    assert (user.username, user.role, user.slurm_accounts) == ("vision-lead", "viewer", ["vision"])


def test_changing_a_role_does_not_enable_a_disabled_person(admin):
    user = person("viewer", is_active=False)

    admin.patch(f"{PEOPLE}{user.pk}/", {"role": "reviewer"}, JSON)

    assert User.objects.values_list("role", "is_active").get() == ("reviewer", False)


@pytest.mark.parametrize("change", [{"role": "viewer"}, {"is_active": False}])
def test_the_last_admin_cannot_step_down(admin, change):
    response = admin.patch(f"{PEOPLE}{person('admin').pk}/", change, JSON)

    assert response.status_code == 400
    assert "the only admin" in response.text


def test_links_use_the_sites_public_address(admin, settings):
    settings.BASE_URL = "https://firstfault.example"

    link = admin.post(f"{PEOPLE}{person().pk}/sign-in-link/").json()["link"]

    assert link.startswith("https://firstfault.example/sign-in/")


def test_people_are_paged_like_every_other_list():
    person("viewer")
    person("viewer")

    page = with_token("admin").get("/api/v1/people/?limit=1").json()

    assert (len(page["results"]), bool(page["next"])) == (1, True)
