"""What must hold on every page, call and export, including those that are added later."""

import csv
import io
import json
import re
from collections import Counter

import pytest
from django.db import connection
from markdown_it import MarkdownIt

from ingest.models import Attempt, Node, Stream
from reliability.alerts.targets import silence
from reliability.drains.actions import request_action
from reliability.gpus.identity import find_gpu
from reliability.gpus.rma import set_rma
from reliability.metrics.intervals import Interval
from reliability.models import AlertTarget, EventType, Incident, Outage, OwnerAddress, Ticket, Tracker, Webhook
from reliability.owners.advice import advice_on_attempt
from reliability.owners.messages import withhold
from reliability.reports import drafts
from reliability.review import incident_edits, notes, overrides
from reliability.review.overrides import OverrideInput
from reliability.rules import saved
from reliability.rules.origins import draft_from
from reliability.webhooks.deliveries import queue_event
from reliability.webhooks.events import IncidentState, describe_attempt, describe_incident
from tests.ingest.node_files import gpu_report
from tests.reliability.figures.training import log
from tests.reliability.scenes import DAY, at, attempt, incident_of, job, kernel, killed, outage
from tests.webapp.crawling import ROUTES, SKIPPED, Markup, crawl, readable_routes
from tests.webapp.people import person, signed_in
from webapp.accounts.models import GroupMapping
from webapp.accounts.tokens import create_token

SECRETS = ["hf_" + "Zq7" * 10, "hunter2hunter2", "letmein99"]
HTML = "\"'></script><script>alert(1)</script><img src=x onerror=alert(1)><a href=//evil.example>x</a>"
MARKDOWN = "[click](https://evil.example/a) ![](https://evil.example/b) ``` **loud**"
JIRA = "{noformat}{html}boo{html} [https://evil.example/c] !https://evil.example/d!"
TERMINAL = "\x1b[31mred\x1b]0;title\x07 \u202e"
HOSTILE = (
    f"=cmd(1);+cmd(2) {SECRETS[0]} {TERMINAL} {HTML} password={SECRETS[1]} s3://me:{SECRETS[2]}@b {MARKDOWN} {JIRA}"
)
SHORT = f"@cmd(3)<img src=x>{TERMINAL}{SECRETS[0]}".replace("\u202e", "\u202e ")
CONTROLS = re.compile(r"[\x1b\x07\u202e]|\\u001b|\\u0007|\\u202e", re.IGNORECASE)
# These hand over evidence as it came, but for its secrets.
RAW = re.compile(r"/(download|content|bundle)/$")
# Routes that need a secret or an id that only their own client is given, and settings that hold no evidence.
UNREACHABLE = re.compile(r"/sign-in/(link|oidc)/|/owner/|/v2/|/latest/|/api/v1/$|.*/(feeds|sources|reason-patterns)/<")


@pytest.fixture
def hostile(cluster, send):
    """Hostile text wherever a job, a node or a person can put it."""
    owner = {"name": HOSTILE, "user": SHORT, "account": SHORT}
    label = SHORT.replace("/", "")
    files = (
        killed(1, 120, **owner) | job(2, 120, **owner) | job(3, DAY, "gpu-02", error=f"KeyError: {HOSTILE}", **owner)
    )
    files |= job(4, 2 * DAY, "gpu-03", **owner) | {f"{label}/slurm-4.out": f"{HOSTILE} fatal\n"}
    files |= {"slurm-1.out": log(70, 40, saves=[20])}
    files |= kernel("gpu-01", 118, f"NVRM: Xid (PCI:0000:4c:00): 48, pid=1, name={HOSTILE}")
    files |= {"gpu-01/smi.txt": gpu_report(at(0), "GPU-aa11", "1650001", pci="4C")}
    files |= {f"{label}.bin": b"\x00\x01\x02\xff" * 500}
    quoted = HOSTILE.replace('"', '""')
    send(cluster, files | {"outages.csv": f'node,start,end,reason\ngpu-09,2026-03-02T00:10:00,,"{quoted}"\n'})
    assert "alert(1)" in Outage.objects.get().reason
    rita = person("reviewer", "rita")
    request_action(Node.objects.get(name="gpu-01"), "drain", SHORT, rita)
    set_rma(rita, find_gpu("1650001"), "requested", SHORT, HOSTILE)
    create_token(HTML, "viewer", slurm_users=[HTML])
    overrides.override(rita, attempt(2), OverrideInput("hardware", SHORT), HOSTILE)
    incident_edits.edit(rita, incident_of(1), {"follow_up": HOSTILE.replace(MARKDOWN, "").replace(JIRA, "")})
    line = notes.EvidenceLine(Stream.objects.get(path="slurm-3.out"), 4)
    for subject in (incident_of(1), attempt(1), Node.objects.get(name="gpu-01"), line):
        notes.add_note(rita, subject, HOSTILE.replace(MARKDOWN, "").replace(JIRA, ""))
    report, _ = drafts.draft(rita, cluster, Interval(at(0).timestamp(), at(7 * DAY).timestamp()))
    drafts.comment(rita, report, HOSTILE.replace(MARKDOWN, "").replace(JIRA, ""))
    drafts.publish(rita, report)
    silence(rita, cluster, 1, HOSTILE)
    saved.save(rita, SHORT, draft_from(log=line.stream.pk, line=line.number).draft.as_toml())
    AlertTarget.objects.create(name=HTML[:100], url=f"json://127.0.0.1/{SECRETS[1]}", events=["feed"], on=False)
    target = AlertTarget.objects.create(name="owners", users=[HTML], mails_owners=True, on=False)
    notice = cluster.owner_notices.create(job="3", user=attempt(3).user)
    notice.attempts.create(attempt=attempt(3), version=1, seen={})
    withhold(notice, target, advice_on_attempt(attempt(3), Attempt.objects.all()), "It is a test.")
    reach = {"kind": "github", "url": "http://127.0.0.1", "project": "a/b", "secret": SECRETS[2]}
    tracker = Tracker.objects.create(name=HTML[:100], on=False, **reach)
    for number in (1, 2, 3):
        failure = {"cluster": cluster, "tracker": tracker, "status": "failed", "error": HTML}
        Ticket.objects.get_or_create(incident=incident_of(number), defaults=failure)
    hook = Webhook.objects.create(
        name=HTML[:100], url=f"http://127.0.0.1/{SECRETS[1]}", events=EventType.values, on=False
    )
    for number in (1, 2, 3):
        data = describe_incident(incident_of(number), IncidentState.OPEN)
        queue_event([hook], cluster.pk, EventType.INCIDENT_OPENED, data, 1, at(0))
        queue_event([hook], cluster.pk, EventType.ATTEMPT_FAILED, describe_attempt(attempt(number)), 1, at(0))
    OwnerAddress.objects.create(user=HTML, address="o'hara@example.org")
    GroupMapping.objects.create(group=HTML, slurm_accounts=[HTML])
    person("viewer", follows_sign_on=True, groups=[HTML], slurm_name=HTML)


def in_html(text):
    markup = Markup(text)
    for tag, attrs in markup.tags:
        outside = [
            attrs[name]
            for name in ("href", "src")
            if not re.match(r"/(?!/)|[?#]|$|http://testserver/", attrs.get(name, "#"))
        ]
        if outside or any(name.startswith("on") for name in attrs):
            yield f"<{tag} {attrs}>"
    for kind, script in markup.scripts:
        # Plotly reads tags in its labels.
        if kind != "application/json" or re.search(r"<(script|img|a)\b", str(json.loads(script))):
            yield f"the script {script[:80]}"


def in_markdown(text):
    return in_html(MarkdownIt("commonmark").enable("table").render(text))


def in_jira(text):
    outside_quotes = "".join(text.split("{noformat}")[::2])
    return re.findall(r"(?<!\\)(?:\{html|\[https|!https)|<script", outside_quotes)


def in_csv(text):
    for separator in ",;":
        cells = (cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row)
        yield from (cell for cell in cells if re.match(r"\s*[-+=@]cmd", cell))


def dangers(visit):
    yield from (secret for secret in SECRETS if secret in visit.text + visit.headers)
    if visit.status >= 500:
        yield visit.status
    if not RAW.search(visit.route):
        yield from set(CONTROLS.findall(visit.text))
    checks = {"text/html": in_html, "text/markdown": in_markdown, "text/csv": in_csv}
    if (
        check := in_jira
        if visit.address.endswith("format=jira") and visit.kind == "text/plain"
        else checks.get(visit.kind)
    ):
        yield from check(visit.text)


@pytest.mark.sweep
def test_hostile_text_stays_text_and_secrets_are_masked_on_every_page_and_export(hostile):
    admin = signed_in("admin")

    visits = crawl(admin)

    found = [f"{visit.address}: {danger!r}" for visit in visits for danger in dangers(visit)]
    assert not found, "\n".join(found)
    reached = {visit.route for visit in visits if visit.status < 500 and visit.status != 404}
    unreached = {route for route in readable_routes(admin, but=reached) if not UNREACHABLE.match(route)}
    assert unreached == set(), "Give `hostile` what these routes show."
    carrying = {visit.kind for visit in visits if "alert(1)" in visit.text.replace("\\", "")}
    assert carrying >= {"text/html", "application/json", "text/csv", "text/markdown", "text/plain", "application/zip"}


@pytest.mark.sweep
def test_a_limited_viewer_finds_nothing_of_another_team_anywhere(cluster, send):
    theirs = {"name": "unreleased", "user": "unreleased", "account": "unreleased"}
    files = killed(1, 120, **theirs) | job(2, 120) | job(3, DAY, "gpu-01", error="KeyError: 'unreleased'", **theirs)
    send(cluster, files | kernel("gpu-01", 10, "Out of memory: Killed process 9 (unreleased) total-vm:9kB"))
    outage(cluster, "gpu-01", 121, 200, reason="Broken by unreleased")
    rita = person("reviewer", "rita")
    incident_edits.edit(
        rita, incident_of(1), {"follow_up": "Tell unreleased", "ticket": "https://example.org/unreleased"}
    )
    overrides.override(rita, attempt(1), OverrideInput("hardware"), "unreleased ran hot")
    for subject in (incident_of(1), attempt(1), Node.objects.get(name="gpu-01")):
        notes.add_note(rita, subject, "unreleased again")
    theirs_by_id = [visit.address for visit in crawl(signed_in("viewer")) if "<" in visit.route]

    visits = crawl(signed_in("viewer", slurm_accounts=["speech"]), also=theirs_by_id)

    assert [visit.address for visit in visits if "unreleased" in visit.text.replace(visit.address, "")] == []
    assert f"/incidents/{incident_of(2).pk}/" in [visit.address for visit in visits if visit.status == 200]


@pytest.mark.sweep
def test_no_list_makes_more_queries_as_it_grows(cluster, send):
    admin, rita = signed_in("admin"), person("reviewer", "rita")
    lists = [route for route in ROUTES if "<" not in route and not route.startswith(SKIPPED)]
    window = f"?cluster=alpha&from={at(0).date()}&to={at(20 * DAY).date()}"

    def grow(numbers):
        for n in numbers:
            send(
                cluster, killed(n, n * DAY, f"gpu-{n}") | job(n + 50, n * DAY, f"cpu-{n}", error=f"{'AB' * n}Error: x")
            )
            outage(cluster, f"gpu-{n}", n * DAY + 1, n * DAY + 60)
            overrides.override(rita, attempt(n), OverrideInput("network"), "The cable")
            incident_edits.edit(rita, incident_of(n + 50), {"assignee": person("reviewer")})
            notes.add_note(rita, incident_of(n), "Seen")
            create_token(f"token-{n}", "ingest", cluster)
            report = cluster.reports.create(start=at(0), end=at(n * DAY))
            target = AlertTarget.objects.create(name=f"target-{n}", cluster=cluster)
            target.messages.create(cluster=cluster, report=report)
            hook = Webhook.objects.create(name=f"hook-{n}", cluster=cluster, on=False)
            hook.deliveries.create(cluster=cluster, body="{}")
            silence(rita, cluster, 1, "Maintenance")

    def counted():
        counts = Counter()

        def count(execute, *query):  # Django's own counter makes a second query for each, to quote its parameters
            counts[address] += 1
            return execute(*query)

        with connection.execute_wrapper(count):
            for address in (route + query for route in lists for query in ("", window, "?format=csv")):
                admin.get(address).getvalue()
        return counts

    grow([1, 2])
    admin.get(f"/{window}")  # a remembered cluster costs each page one query
    few = counted()
    grow([3, 4, 5])

    assert (Attempt.objects.count(), Incident.objects.live().count() >= 10) == (10, True)
    assert few["/jobs/"] > 2
    assert {address: (few[address], count) for address, count in counted().items() if count > few[address]} == {}
