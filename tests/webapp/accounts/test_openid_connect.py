import base64
import hashlib
import logging
import socket
from concurrent.futures import ThreadPoolExecutor
from html import unescape

import pytest
from django.db import connection
from django.test import Client

from reliability.models import OwnerAddress
from reliability.owners.addresses import address_of, set_address
from tests.reliability.scenes import job
from tests.webapp.accounts.provider import minutes_pass, running
from tests.webapp.people import PASSWORD, bearing, jobs_seen, person, signed_in, with_token
from webapp.accounts.links import first_sign_in_link
from webapp.accounts.models import GroupMapping, Identity, User

pytestmark = pytest.mark.processes


@pytest.fixture(scope="module")
def running_provider():
    with running() as provider:
        yield provider


@pytest.fixture
def provider(running_provider, settings, db):
    return running_provider.serve(settings)


@pytest.fixture
def _jobs(cluster, send):
    send(cluster, job(1, 60) | job(2, 60, user="bob", account="vision") | job(3, 60, user="cy", account="llm"))
    GroupMapping.objects.create(group="vision", slurm_accounts=["vision"])
    GroupMapping.objects.create(group="ops", role="admin")


def told(client, address):
    return unescape(client.get(address, follow=True).text)


def token_made_by(client, role="admin", **fields):
    made = client.post("/api/v1/tokens/", {"name": role, "role": role, **fields}, "application/json")
    return bearing(made.json()["token"])


def test_the_flow_has_pkce_state_and_nonce_and_leads_back_to_the_page(provider, client):
    provider.knows("s1", "ann")
    callback = provider.callback(client, "s1")

    assert "not started in this browser" in told(Client(), callback)
    assert client.get(callback)["Location"] == "/jobs/"

    asked = {name: value for one in provider.asked for name, value in one.items()}
    digest = base64.urlsafe_b64encode(hashlib.sha256(asked["code_verifier"].encode()).digest())
    assert (asked["code_challenge"], asked["code_challenge_method"]) == (digest.decode().rstrip("="), "S256")
    assert client.get("/jobs/").context["user"].username == "ann"


def test_an_id_token_of_another_sign_in_is_refused(provider, client):
    provider.knows("s1", "ann")
    own, other = provider.callback(client, "s1"), provider.callback(Client(), "s1")

    page = told(client, f"{other.partition('&state=')[0]}&state={own.partition('&state=')[2]}")

    assert ("ID token that is not valid" in page, "nonce" in page, User.objects.count()) == (True, True, 0)


def test_signing_in_never_leads_to_another_site(provider, client):
    provider.knows("s1", "ann")
    callback = provider.callback(client, "s1")
    client.get("/sign-in/oidc/?next=//example.org/")

    assert client.get(callback)["Location"] == "/"


@pytest.mark.usefixtures("_jobs")
def test_groups_add_to_a_persons_own_jobs(provider):
    assert jobs_seen(provider.signs_in("s1", "ann", ["unmapped"])) == ["1"]
    assert jobs_seen(provider.signs_in("s1", "ann", ["vision"])) == ["1", "2"]
    assert jobs_seen(provider.signs_in("s1", "ann", ["vision", "ops"])) == ["1", "2", "3"]
    assert jobs_seen(provider.signs_in("s2")) == []


@pytest.mark.usefixtures("_jobs")
def test_other_claims_can_hold_the_name_and_the_groups(provider, settings):
    settings.OIDC_USER_CLAIM, settings.OIDC_GROUPS_CLAIM, settings.SSO_DOMAIN = "email", "realm.roles", "example.org"
    claims = {"email": "ann@example.org", "realm": {"roles": "vision"}}

    assert jobs_seen(provider.signs_in("s1", email_verified=False, **claims)) == ["2"]
    assert jobs_seen(provider.signs_in("s2", email_verified=True, **claims)) == ["1", "2"]


@pytest.mark.usefixtures("_jobs")
def test_a_lost_group_is_lost_to_open_sessions_and_tokens_after_five_minutes(provider):
    session = provider.signs_in("s1", "ann", ["ops"])
    token, limited = token_made_by(session), token_made_by(session, "viewer", slurm_accounts=["vision", "llm"])
    collector = token_made_by(session, "ingest", cluster="alpha")
    provider.knows("s1", "ann", ["vision"])

    minutes_pass(4)
    assert jobs_seen(token) == ["1", "2", "3"]
    minutes_pass(1)
    assert (jobs_seen(token), jobs_seen(session), jobs_seen(limited)) == (["1", "2"], ["1", "2"], ["2"])
    assert token.get("/api/v1/people/").status_code == session.get("/settings/people/").status_code == 403
    provider.knows("s1", "ann")
    minutes_pass(5)
    assert (jobs_seen(session), jobs_seen(token), jobs_seen(limited)) == (["1"], ["1"], [])
    assert collector.get("/api/v1/uploads/").status_code == 200


@pytest.mark.usefixtures("_jobs")
def test_a_change_of_a_mapping_applies_at_once(provider):
    session, admin = provider.signs_in("s1", "ann", ["staff"]), with_token("admin")

    mapping = admin.post("/api/v1/group-mappings/", {"group": "staff", "role": "viewer"}, "application/json").json()
    assert jobs_seen(session) == ["1", "2", "3"]
    admin.delete(f"/api/v1/group-mappings/{mapping['id']}/")
    assert jobs_seen(session) == ["1"]


@pytest.mark.usefixtures("_jobs")
def test_a_sign_in_that_the_provider_ends_ends_every_session_and_stops_the_tokens(provider):
    session, second = provider.signs_in("s1", "ann", ["ops"]), provider.signs_in("s1", "ann", ["ops"])
    token = token_made_by(session)
    provider.revokes("s1")
    minutes_pass(5)

    assert "Your sign-in at the identity provider has ended." in told(session, "/jobs/")
    assert "belongs to ann, who must sign in again" in token.get("/api/v1/attempts/").json()["detail"]
    provider.signs_in("s1", "ann", ["ops"])
    assert (jobs_seen(second), jobs_seen(token)) == (401, ["1", "2", "3"])


@pytest.mark.usefixtures("_jobs")
def test_while_the_provider_is_down_access_lasts_a_quarter_of_an_hour_and_a_local_admin_gets_in(provider, client):
    session = provider.signs_in("s1", "ann", ["ops"])
    token = token_made_by(session)
    provider.is_down = True

    minutes_pass(14)
    assert jobs_seen(session) == ["1", "2", "3"]
    provider.asked.clear()
    assert (jobs_seen(token), provider.asked) == (["1", "2", "3"], [])
    minutes_pass(1)
    assert (jobs_seen(token), jobs_seen(session)) == (401, 401)
    assert "answered with status 503" in told(client, "/sign-in/oidc/")
    assert "#" in first_sign_in_link("http://testserver")
    person("admin", "root", PASSWORD)
    client.post("/sign-in/", {"username": "root", "password": PASSWORD})
    assert client.get("/settings/sign-on/").status_code == 200
    provider.is_down = False
    minutes_pass(1)
    assert jobs_seen(token) == ["1", "2", "3"]


@pytest.mark.usefixtures("_jobs")
def test_without_a_refresh_token_the_access_token_is_used(provider):
    provider.alter = lambda path, answer: answer.text.replace('"refresh_token":', '"other":')
    session = provider.signs_in("s1", "ann", ["vision"])
    provider.knows("s1", "ann")
    minutes_pass(5)

    assert jobs_seen(session) == ["1"]
    assert not any("refresh_token" in asked for asked in provider.asked)
    provider.revokes("s1")
    minutes_pass(5)
    assert jobs_seen(session) == 401


@pytest.mark.usefixtures("_jobs")
def test_groups_that_only_the_first_id_token_lists_need_a_new_sign_in(provider):
    provider.alter = lambda path, answer: '{"sub": "s1"}' if path == "/userinfo" else None
    session = provider.signs_in("s1", "ann", ["vision"])

    assert jobs_seen(session) == ["1", "2"]
    minutes_pass(5)
    assert "confirms your groups only when you sign in" in told(session, "/jobs/")


def test_requests_at_the_same_time_refresh_once_and_all_wait_for_the_answer(
    running_provider, settings, transactional_db
):
    GroupMapping.objects.create(group="ops", role="admin")
    provider = running_provider.serve(settings)
    sessions = [provider.signs_in("s1", "ann", ["ops"]) for _ in range(4)]
    provider.knows("s1", "ann")
    minutes_pass(10)

    def visit(session):
        try:
            return session.get("/api/v1/people/").status_code
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(visit, sessions)) == [403] * 4
    assert sum("refresh_token" in asked for asked in provider.asked) == 1


def test_a_new_provider_is_not_sent_the_old_ones_tokens(provider, settings):
    session = provider.signs_in("s1", "ann")
    settings.OIDC_ISSUER = f"{provider.url}/other"
    provider.asked.clear()
    minutes_pass(5)

    assert (jobs_seen(session), provider.asked) == (401, [])


@pytest.mark.usefixtures("_jobs")
def test_a_name_at_the_provider_takes_over_no_account_and_no_ones_jobs(provider):
    local = person("admin", "admin")
    provider.signs_in("s2", "bob")

    assert provider.signs_in("s0", "Admin").get("/settings/people/").status_code == 403
    assert jobs_seen(provider.signs_in("s1", "ann")) == ["1"]
    assert jobs_seen(provider.signs_in("s1", "cy")) == ["1"]
    assert jobs_seen(provider.signs_in("s3", "bob")) == []
    assert set(User.objects.values_list("username", flat=True)) == {"admin", "Admin-2", "ann", "bob", "bob-2"}
    assert not Identity.objects.filter(person=local)
    assert "The identity provider calls this person cy" in told(signed_in(), "/settings/people/")


def test_a_person_of_the_provider_gets_no_password_or_link_and_stays_out_when_disabled(provider, client):
    session = provider.signs_in("s1", "ann")
    ann = User.objects.get()

    session.post("/password/", {"new_password1": PASSWORD, "new_password2": PASSWORD})
    assert not User.objects.get().has_password
    assert with_token("admin").post(f"/api/v1/people/{ann.pk}/sign-in-link/").status_code == 400
    User.objects.update(is_active=False)
    assert "The account ann is disabled here." in told(client, provider.callback(client, "s1"))


def test_the_last_local_admin_stays_even_if_the_provider_has_admins(provider):
    GroupMapping.objects.create(group="ops", role="admin")
    local, session = person("admin", "root"), provider.signs_in("s1", "ann", ["ops"])

    for change in ({"is_active": False}, {"follows_sign_on": True}):
        answer = session.patch(f"/api/v1/people/{local.pk}/", change, "application/json")
        assert "the only admin who can get in without single sign-on" in answer.text


def test_only_a_verified_address_gets_the_owners_mail_and_an_admins_entry_comes_first(provider):
    def address_after(email, verified):
        provider.signs_in("s1", "ann", email=email, email_verified=verified)
        return address_of("ann", "{user}@site.example.org")

    assert address_after("a@example.org", True) == "a@example.org"
    assert address_after("b@example.org", True) == "b@example.org"
    assert address_after("c@example.org", "false") == "ann@site.example.org"
    assert address_after("a@example.org, b@example.org", True) == "ann@site.example.org"
    set_address(person(), "ann", "listed@example.org")
    assert address_after("a@example.org", True) == OwnerAddress.objects.get().address == "listed@example.org"


def test_a_wrong_secret_is_named_as_the_cause_and_never_shown_logged_or_stored(provider, settings, client, caplog):
    caplog.set_level(logging.DEBUG)
    admin, right = signed_in(), settings.OIDC_CLIENT_SECRET
    provider.signs_in("s1", "ann")
    assert admin.post("/api/v1/sign-on/test/").json()["ok"]
    with connection.cursor() as cursor:
        cursor.execute("SELECT credentials FROM accounts_identity")
        assert cursor.fetchone()[0].startswith("fernet:")
    settings.OIDC_CLIENT_SECRET = wrong = "plainwordsonly"
    echo = f'{{"error": "invalid_client", "error_description": "{wrong} is wrong"}}'

    trial = admin.post("/api/v1/sign-on/test/").text
    provider.alter = lambda path, answer: echo if path == "/oauth2/token" else None
    page = told(client, provider.callback(client, "s1"))

    assert all("Check FIRSTFAULT_OIDC_CLIENT_ID and FIRSTFAULT_OIDC_CLIENT_SECRET" in text for text in (page, trial))
    shown = page + trial + caplog.text + told(admin, "/settings/sign-on/") + told(admin, "/api/v1/sign-on/")
    verifier = next(asked["code_verifier"] for asked in provider.asked if "code_verifier" in asked)
    assert [secret for secret in (right, wrong, verifier) if secret in shown] == []


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ("<html>Welcome</html>", "gave an answer that is not OpenID Connect. Check FIRSTFAULT_OIDC_ISSUER."),
        ("[]", "gave an answer that is not OpenID Connect"),
        ('{"issuer": "https://id.example.org"}', "names another issuer"),
        ('{"issuer": "URL"}', "gives no https:// address as authorization_endpoint"),
    ],
)
def test_a_bad_discovery_document_is_named_as_the_cause(provider, client, document, cause):
    provider.alter = lambda path, answer: document.replace("URL", provider.url)

    assert cause in told(client, "/sign-in/oidc/")


def test_a_wrong_address_a_closed_port_and_a_refusal_are_each_named(provider, client, settings):
    assert "did not let you in" in told(
        client, provider.callback(client, "s1", action="deny") + "&state=" + state(client)
    )
    settings.OIDC_ISSUER = f"{provider.url}/realms/typo"
    assert "status 404. Check FIRSTFAULT_OIDC_ISSUER." in told(client, "/sign-in/oidc/")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings.OIDC_ISSUER = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "cannot be reached" in told(client, "/sign-in/oidc/")


def state(client):
    """The mock leaves the state out of a refusal, which the standard does not allow."""
    return next(key for key in client.session.load() if key.startswith("_state_")).removeprefix("_state_provider_")
