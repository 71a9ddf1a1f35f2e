from datetime import timedelta
from importlib import import_module
from ipaddress import ip_network

import pytest
from axes.models import AccessAttempt
from click.testing import CliRunner
from django.apps import apps
from django.utils import timezone

from tests.reliability.scenes import job
from tests.webapp.people import bearing, jobs_seen, person, signed_in, with_token
from webapp.accounts.access import record_access_change
from webapp.accounts.models import GroupMapping, User
from webapp.accounts.proxy import client_address
from webapp.cli.main import main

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


@pytest.fixture
def jobs_of(visit, client, settings, cluster, send):
    settings.SSO_ROLE, settings.SSO_DOMAIN, settings.SSO_GROUPS_HEADER = "viewer", "example.org", "X-Forwarded-Groups"
    send(cluster, job(1, 60) | job(2, 60, user="bob", account="vision"))

    def jobs_of(name, groups=""):
        headers = {"X-Forwarded-Email": name, "X-Forwarded-Groups": groups}
        return jobs_seen(client, headers=headers, REMOTE_ADDR=PROXY)

    return jobs_of


def test_a_newcomer_sees_only_their_own_jobs_and_a_namesake_from_elsewhere_sees_none(jobs_of):
    assert jobs_of("Ann@Example.org") == ["1"]
    assert jobs_of("ann@elsewhere.org") == []
    assert jobs_of("bob", "unmapped") == ["2"]


def test_the_proxys_groups_count_for_as_long_as_it_sends_them(jobs_of):
    GroupMapping.objects.create(group="vision", slurm_accounts=["vision"])

    assert jobs_of("ann", "other, vision") == ["1", "2"]
    assert jobs_of("ann", "other") == ["1"]


def test_groups_are_not_taken_from_someone_who_goes_round_the_proxy(jobs_of, client):
    GroupMapping.objects.create(group="ops", role="admin")
    jobs_of("ann", "ops")
    client.force_login(User.objects.get(username="ann"), "django.contrib.auth.backends.ModelBackend")

    assert jobs_seen(client, headers={"X-Forwarded-Groups": "ops"}) == ["1"]


def test_a_token_keeps_its_owners_groups_for_a_day_after_the_proxy_last_named_them(jobs_of):
    GroupMapping.objects.create(group="ops", role="admin")
    jobs_of("ann", "ops")
    token = with_token("admin", maker=User.objects.get(username="ann"))

    assert jobs_seen(token) == ["1", "2"]
    User.objects.update(groups_seen_at=timezone.now() - timedelta(hours=25))
    assert (jobs_seen(token), token.get("/api/v1/people/").status_code) == (["1"], 403)


def test_a_site_can_make_everyone_a_reviewer_and_take_that_back(jobs_of, settings):
    settings.SSO_ROLE = "reviewer"
    assert jobs_of("ann") == ["1", "2"]
    settings.SSO_ROLE = "viewer"
    assert jobs_of("ann") == ["1"]


def test_an_admins_choice_takes_the_place_of_sign_on_until_they_hand_it_back(jobs_of):
    jobs_of("ann")
    admin, address = with_token("admin"), f"/api/v1/people/{User.objects.get(username='ann').pk}/"

    raised = admin.patch(address, {"role": "reviewer"}, "application/json").json()
    assert (raised["access"], jobs_of("ann")) == ([{"access": "All jobs", "origin": "set by an admin"}], ["1", "2"])
    admin.patch(address, {"follows_sign_on": True, "slurm_name": "bob"}, "application/json")
    assert jobs_of("ann") == ["2"]


def test_the_upgrade_limits_those_whom_the_header_created_and_nobody_whom_an_admin_chose(db):
    for name, role, verb in [("added", "viewer", "added"), ("raised", "reviewer", "changed")]:
        record_access_change(None, verb, person(role, name))
    record_access_change(None, "changed", person("viewer", "paused", is_active=False))
    person("viewer", "came", password="set by themselves"), person("viewer", "added-2"), person("admin", "admin")
    person("viewer", "limited", slurm_accounts=["speech"])

    import_module("webapp.accounts.migrations.0007_limit_proxy_people").limit_proxy_people(apps, None)

    following = User.objects.filter(follows_sign_on=True)
    assert {one.username: one.is_limited for one in following} == {"paused": True, "came": True, "added-2": True}


def test_saving_a_person_on_the_page_takes_over_their_access_only_if_it_is_changed(jobs_of):
    jobs_of("ann")
    admin, address = signed_in(), f"/settings/people/{User.objects.get(username='ann').pk}/"
    form = {"role": "viewer", "slurm_users": "ann", "is_active": "on", "follows_sign_on": "on"}

    admin.post(address, form | {"slurm_name": "bob"})
    assert jobs_of("ann") == ["2"]
    page = admin.post(address, form | {"role": "reviewer", "slurm_users": "bob"}, follow=True)
    assert ("Their groups and associations no longer count." in page.text, jobs_of("ann")) == (True, ["1", "2"])


def test_a_token_that_a_command_makes_for_a_person_stops_when_they_are_disabled(jobs_of):
    jobs_of("ann")
    made = CliRunner().invoke(main, ["token", "create", "script", "--role", "admin", "--owner", "ann"])
    token = bearing(made.stdout.strip())

    assert jobs_seen(token) == ["1"]
    User.objects.update(is_active=False)
    assert "belongs to ann, who is disabled" in token.get("/api/v1/attempts/").text


def test_a_name_with_an_empty_domain_is_not_the_slurm_user_before_it(jobs_of, settings):
    settings.SSO_DOMAIN = ""

    assert (jobs_of("ann"), jobs_of("ann@")) == (["1"], [])
