from ipaddress import ip_network

import pytest
from axes.models import AccessAttempt

from webapp.accounts.models import User
from webapp.accounts.proxy import client_address

pytestmark = pytest.mark.django_db
PROXY = "10.0.0.5"


@pytest.fixture
def visit(client, settings):
    settings.SSO_HEADER, settings.TRUSTED_PROXIES = "X-Forwarded-Email", [ip_network("10.0.0.0/24")]
    User.objects.create(username="u1@example.org", role="reviewer")
    return lambda name, address=PROXY: client.get("/jobs/", headers={"X-Forwarded-Email": name}, REMOTE_ADDR=address)


def test_the_proxy_signs_a_known_person_in_and_another_after_them(visit):
    User.objects.create(username="u2@example.org")

    assert visit("u1@example.org").context["user"].role == "reviewer"
    assert visit("u2@example.org").context["user"].role == "viewer"


def test_the_header_is_ignored_from_any_other_address_and_by_default(visit, settings):
    assert visit("u1@example.org", "10.0.1.5").status_code == 302
    settings.SSO_HEADER = ""
    assert visit("u1@example.org").status_code == 302


def test_the_session_ends_when_the_proxy_stops_naming_its_holder(visit):
    visit("u1@example.org")

    assert visit("").status_code == 302


def test_a_newcomer_gets_in_only_if_a_role_is_set_for_them(visit, settings):
    assert visit("u3@example.org").status_code == 403
    settings.SSO_ROLE = "viewer"
    assert visit("u3@example.org").context["user"].role == "viewer"
    assert visit("<no name>").status_code == 403


def test_single_sign_on_neither_counts_as_guessing_nor_is_locked_out(visit, client):
    visit("stranger@example.org")
    assert not AccessAttempt.objects.exists()

    for number in range(50):
        client.post("/sign-in/", {"username": f"name-{number}", "password": "a wrong guess"}, REMOTE_ADDR=PROXY)
    assert visit("u1@example.org").status_code == 200


def test_a_disabled_person_stays_out(visit, settings):
    settings.SSO_ROLE = "viewer"
    visit("u1@example.org")
    User.objects.update(is_active=False)

    assert visit("u1@example.org").status_code == 403


@pytest.mark.parametrize(("peer", "sender"), [(PROXY, "192.0.2.7"), ("192.0.2.9", "192.0.2.9")])
def test_only_a_trusted_proxy_can_say_where_a_request_came_from(rf, visit, peer, sender):
    request = rf.get("/", headers={"X-Forwarded-For": "203.0.113.1, 192.0.2.7"}, REMOTE_ADDR=peer)

    assert client_address(request) == sender
