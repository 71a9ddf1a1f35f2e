"""Every route, by every method, as everyone. A route that the table does not name is held to `at_most`."""

import re

import pytest
from django.db import connection, transaction
from django.test import Client
from django.utils import timezone

from ingest.models import Cluster
from tests.webapp.crawling import PARAMETER, ROUTES
from tests.webapp.people import bearing, person, signed_in, with_token
from webapp.accounts.models import Token, User
from webapp.accounts.tokens import create_token, issue_probe_token

READ, CHANGE = ("GET", "HEAD"), ("POST", "PUT", "PATCH", "DELETE")

NO_ONE = set()
ADMINS = {"admin"}
REVIEWERS = ADMINS | {"reviewer"}
FLEET_VIEWERS = REVIEWERS | {"viewer"}
VIEWERS = FLEET_VIEWERS | {"limited"}
SENDERS = REVIEWERS | {"ingest", "other ingest"}
OWN_SENDERS = SENDERS - {"other ingest"}
KNOWN = VIEWERS | SENDERS
PROBES = {"probe"}
ANYONE = KNOWN | PROBES | {"nobody"}

API, CLUSTER = "/api/v1/", "/api/v1/clusters/<>/"
# Routes, with <> for each parameter: who may read them, and who may change something through them. The first fits.
TABLE = {
    "/healthz|/readyz|/(v2|latest)/healthz|/(api/v1|v2|latest)/": (ANYONE, ANYONE),
    "/sign-in/(link/|oidc/|oidc/callback/)?|/sign-out/|/settings/": (ANYONE, ANYONE),
    f"{CLUSTER}otlp/v1/(logs|metrics)": (NO_ONE, OWN_SENDERS),
    f"{CLUSTER}job-comments/": (NO_ONE, OWN_SENDERS),
    "/owner/<>/": (ANYONE, NO_ONE),  # the address holds the secret
    "/password/": (VIEWERS, VIEWERS),
    "/metrics": (VIEWERS, NO_ONE),
    "/(v2|latest)/attributor.*": (SENDERS, SENDERS),
    f"{API}schema/": (KNOWN, NO_ONE),
    f"{API}(people|tokens|demo|alert-targets|owner-addresses)/.*|{CLUSTER}sources/.*": (ADMINS, ADMINS),
    f"{CLUSTER}setup/|/settings/setup/.*": (ADMINS, ADMINS),
    f"{API}(sign-on|group-mappings)/.*|/settings/sign-on/.*": (ADMINS, ADMINS),
    f"{API}trackers/.*": (ADMINS, ADMINS),
    f"{API}(tickets/.*|incidents/<>/ticket/)": (FLEET_VIEWERS, REVIEWERS),
    "/tickets/.+|/incidents/<>/ticket/<>/": (REVIEWERS, REVIEWERS),
    f"{API}(webhooks|webhook-deliveries)/.*|/settings/webhooks/.*": (ADMINS, ADMINS),
    f"{API}uploads/(<>/)?": (KNOWN, NO_ONE),  # each is shown only those that are its business
    f"{API}uploads/<>/retry/": (NO_ONE, SENDERS),
    f"{CLUSTER}(uploads|progress|probe-tokens|feeds/<>|feeds/<>/lines|feeds/<>/actions)/": (NO_ONE, OWN_SENDERS),
    f"{API}(site-rules/(export|draft|preview)|rule-proposals/<>/decline)/": (ADMINS, ADMINS),
    f"{API}(site-rules|rule-proposals)/.*|/rules/site/(<>/)?": (FLEET_VIEWERS, ADMINS),
    "/rules/(site|proposals)/.+": (ADMINS, ADMINS),
    f"{API}(heartbeats|recovery)/": (PROBES, PROBES),
    f"{API}swaps/": (NO_ONE, PROBES),
    f"{CLUSTER}reliability-targets/": (VIEWERS, ADMINS),
    f"({API}|/reliability/)(repairs|downtime)/": (FLEET_VIEWERS, NO_ONE),
    f"{API}(losses|restarts|goodput|interruptions|reviews)/": (VIEWERS, NO_ONE),
    f"{API}reports/.*|{CLUSTER}report-schedule/": (FLEET_VIEWERS, REVIEWERS),
    f"{API}(clusters|feeds)/(<>/)?": (VIEWERS, ADMINS),
    f"{API}attempts/<>/confirm/|{API}nodes/<>/clear/": (NO_ONE, REVIEWERS),
    "/nodes/<>/clear/": (REVIEWERS, REVIEWERS),
    f"{API}attempts/<>/likely-nodes/": (VIEWERS, NO_ONE),
    f"{CLUSTER}suspects/|/nodes/(suspects|placement)/": (FLEET_VIEWERS, NO_ONE),
    f"{CLUSTER}idle-checks/(outcomes/)?": (NO_ONE, OWN_SENDERS),
    f"{CLUSTER}placement/": (VIEWERS, NO_ONE),
    f"{API}(reliability/nodes|rules/nodes|incidents/<>/bundle)/": (FLEET_VIEWERS, NO_ONE),
    f"{API}(attempts|incidents|overrides|notes|actions)/.*": (VIEWERS, REVIEWERS),
    f"{API}(logs|runs|audit|reliability|rules|unexplained)/.*|{CLUSTER}exclusions/": (VIEWERS, NO_ONE),
    f"{API}(nodes|outages|reason-patterns|changes)/.*|{CLUSTER}map/": (FLEET_VIEWERS, REVIEWERS),
    "/settings/(clusters|reliability|sources|people|tokens|alerts|owners)/.*|/feeds/<>/remove/": (ADMINS, ADMINS),
    "/(notes|verdicts|actions|incidents/change|outages/(add|change))/.*": (REVIEWERS, REVIEWERS),
    "/outages/patterns/.+|/nodes/<>/(drain|return)/|/import/<>/retry/": (REVIEWERS, REVIEWERS),
    "/nodes/(map/|actions/|<>/)?|/outages/(patterns/|<>/)?": (FLEET_VIEWERS, NO_ONE),
    "/gpus/<>/rma/": (REVIEWERS, REVIEWERS),
    f"{API}gpus/.*": (FLEET_VIEWERS, REVIEWERS),
    f"/gpus/(<>/)?|({API}|/)cohorts/.*": (FLEET_VIEWERS, NO_ONE),
    "/changes/<>/undo/": (REVIEWERS, REVIEWERS),
    "/changes/<>/": (FLEET_VIEWERS, NO_ONE),
    "/reports/(<>/)?|/alerts/": (FLEET_VIEWERS, REVIEWERS),
    "/(reports|alerts)/.+": (REVIEWERS, REVIEWERS),
    f"({API}|/)search/": (VIEWERS, NO_ONE),
    "/import/": (VIEWERS, REVIEWERS),
    "/|/(jobs|runs|logs|rules|reliability|charts)/.*|/(incidents|import)/(<>/)?|/audit/|/feeds/": (VIEWERS, NO_ONE),
}
FOR_TOKENS = re.compile(r"/api/|/v2/|/latest/|/metrics")
NOT_FOR_SESSIONS = re.compile(r"/v2/|/latest/")
HOUSEKEEPING = re.compile(r"django_session|used_at|last_login")


def at_most(route):
    """Strangers get nothing, viewers change nothing, ingest only writes to its cluster, and a probe gets nothing."""
    if route.startswith("/settings/"):
        return ADMINS, ADMINS
    return VIEWERS, OWN_SENDERS if route.startswith(CLUSTER) else REVIEWERS


def revoked():
    token, secret = create_token("old", "admin")
    Token.objects.filter(pk=token.pk).update(revoked_at=timezone.now())
    return bearing(secret)


def disabled():
    client, user = Client(), person("admin")
    client.force_login(user)
    User.objects.filter(pk=user.pk).update(is_active=False)
    return client


CALLERS = {
    ("nobody", "token"): lambda _: Client(),
    ("nobody", "revoked token"): lambda _: revoked(),
    ("nobody", "session"): lambda _: disabled(),
    ("limited", "token"): lambda _: with_token("viewer", slurm_accounts=["speech"]),
    ("limited", "session"): lambda _: signed_in("viewer", slurm_users=["ann"]),
    **{(role, "token"): lambda _, role=role: with_token(role) for role in sorted(FLEET_VIEWERS)},
    **{(role, "session"): lambda _, role=role: signed_in(role) for role in sorted(FLEET_VIEWERS)},
    ("ingest", "token"): lambda cluster: with_token("ingest", cluster),
    ("probe", "token"): lambda cluster: bearing(issue_probe_token(cluster, "7")),
    ("other ingest", "token"): lambda _: with_token("ingest", Cluster.objects.create(name="beta")),
}


def address_of(route):
    """The cluster exists. Nothing else does, since a refusal must not depend on that."""
    return PARAMETER.sub(lambda found: "alpha" if found[0].endswith("name>") else "999999", route)


def call(client, method, address):
    """Its answer, and what it wrote. It leaves nothing behind, not even a sign-out."""
    cookies = client.cookies.output(header="", sep=";", attrs=[""])
    queries = []

    def record(execute, sql, *rest):
        queries.append(sql)
        return execute(sql, *rest)

    with transaction.atomic(), connection.execute_wrapper(record):
        answer = client.generic(method, address, "{}" if method in CHANGE else "", "application/json")
        transaction.set_rollback(True)
    client.cookies.load(cookies)
    writes = [sql for sql in queries if sql.startswith(("INSERT", "UPDATE", "DELETE"))]
    return answer, [sql for sql in writes if not HOUSEKEEPING.search(sql)]


def is_refusal(answer):
    return answer.status_code in (401, 403) or answer.get("Location", "").startswith("/sign-in/?")


def mistakes(client, role, means, route):
    plain = PARAMETER.sub("<>", route)
    listed = next((rights for pattern, rights in TABLE.items() if re.fullmatch(pattern, plain)), None)
    if NOT_FOR_SESSIONS.match(route) if means == "session" else not FOR_TOKENS.match(route):
        role = "nobody"
    readers, writers = listed or at_most(plain)
    # OPTIONS only describes a call, which is the same for every cluster.
    askers = readers | (SENDERS if writers == OWN_SENDERS else writers)
    for methods, allowed in ((READ, readers), (CHANGE, writers), (["OPTIONS"], askers)):
        for method in methods:
            answer, writes = call(client, method, address_of(route))
            told = f"{method} {route} answers {answer.status_code}"
            if answer.status_code >= 500:
                yield told
            elif role not in allowed and not is_refusal(answer) and answer.status_code != 405:
                yield f"{told}, but should refuse" + ("" if listed else ". If it should not, add it to TABLE")
            elif role in allowed and listed and is_refusal(answer):
                yield f"{told}, but should allow"
            if writes and (role not in allowed or method not in CHANGE):
                yield f"{told}, and writes: {writes[0][:100]}"


@pytest.mark.parametrize(("role", "means"), CALLERS)
@pytest.mark.sweep
def test_each_may_do_what_the_table_says_and_no_more(cluster, settings, role, means):
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.cached_db"  # spares a query in each of the calls
    client = CALLERS[role, means](cluster)
    Token.objects.update(last_used_at=timezone.now())  # or each call would note that again

    found = [mistake for route in ROUTES for mistake in mistakes(client, role, means, route)]

    assert not found, "\n".join(found)


def test_the_table_names_only_routes_that_exist():
    plain = [PARAMETER.sub("<>", route) for route in ROUTES]

    assert [pattern for pattern in TABLE if not any(re.fullmatch(pattern, route) for route in plain)] == []


def test_a_session_changes_nothing_without_the_token_against_forgery(cluster):
    client = Client(enforce_csrf_checks=True)
    client.force_login(person("admin"))
    guarded = [route for route in ROUTES if not re.fullmatch(next(iter(TABLE)), route)]

    answers = {route: client.post(address_of(route)) for route in guarded}

    assert {route: answer.status_code for route, answer in answers.items() if not is_refusal(answer)} == {}
