import base64
import csv
import io
import json
import re

import pytest
import time_machine

from ingest.outbox.inline import run_due_tasks
from reliability.models import Report
from reliability.review.incident_edits import edit, resolve
from reliability.review.overrides import OverrideInput, override
from tests.reliability.scenes import DAY, IMPORT_ERROR, at, attempt, incident_of, job, killed, outage
from tests.webapp.crawling import Markup
from tests.webapp.people import signed_in

JSON = "application/json"
WEEK = {"cluster": "alpha", "from": "2026-03-02", "to": "2026-03-09"}


@pytest.fixture
def week(cluster, send, rita):
    files = killed(1, DAY) | killed(2, 2 * DAY, "gpu-02") | job(3, 3 * DAY, "gpu-03", error=IMPORT_ERROR)
    send(cluster, files | killed(4, -DAY, "gpu-04"))
    outage(cluster, "gpu-02", 2 * DAY + 1, reason="Waits for a tray")
    resolve(rita, incident_of(1), "reseated", "Order spare trays")
    edit(rita, incident_of(4), {"status": "resolved"})
    run_due_tasks()


@pytest.fixture
def address(week, reviewer):
    return f"/api/v1/reports/{reviewer.post('/api/v1/reports/', WEEK, JSON).json()['id']}/"


def test_a_report_has_the_figures_of_its_period_and_every_list(address, reviewer):
    content = reviewer.get(address).json()["content"]

    assert content["figures"] | {"trend": None} == reviewer.get("/api/v1/reliability/", WEEK).json()
    assert [one["failures"] for one in content["figures"]["trend"]] == [0, 0, 1, 2]
    assert content["incidents"][0]["id"] == incident_of(2).pk
    assert [one["fix"] for one in content["incidents"] if one["fix"]] == ["reseated"]
    assert [one["name"] for one in content["nodes"]] == ["gpu-02"]
    assert [(one["node"], round(one["hours"])) for one in content["open_repairs"]] == [("gpu-02", 120)]
    assert [one["follow_up"] for one in content["follow_ups"]] == ["Order spare trays"]
    assert (content["totals"]["unreviewed"], content["totals"]["unreviewed_failures"]) == (2, 1)


def test_a_large_draft_loads_its_lists_after_its_tiles_and_reads_the_same(address, reviewer, monkeypatch):
    page = address.removeprefix("/api/v1")

    def sheet(html):
        return re.sub(r"as of [^.]*", "", html[html.index('<div class="report">') : html.index("</article>")]).split()

    whole = reviewer.get(page).text
    monkeypatch.setattr("reliability.reports.content.MAX_INCIDENTS_AT_ONCE", 1)
    tiles = reviewer.get(page).text
    placeholder, link = re.search(r'(<p class="aside" hx-get="(.*?)".*?</p>)', tiles).groups()

    assert "Nodes to act on" not in tiles
    assert sheet(tiles.replace(placeholder, reviewer.get(link).text)) == sheet(whole)
    assert "Nodes to act on" in reviewer.get(page, {"format": "html"}).text
    reviewer.post(f"{address}publish/")
    assert "Nodes to act on" in reviewer.get(page).text


@pytest.mark.parametrize("time", ["T00:00", "T13:30"])
def test_each_point_of_the_trend_is_the_figures_of_its_own_period(week, reviewer, time):
    asked = WEEK | {"from": f"2026-03-04{time}", "to": f"2026-03-06{time}"}

    trend = reviewer.post("/api/v1/reports/", asked, JSON).json()["content"]["figures"]["trend"]

    assert [point["from"][:10] for point in trend] == ["2026-02-26", "2026-02-28", "2026-03-02", "2026-03-04"]
    for point in trend:
        alone = reviewer.get("/api/v1/reliability/", {"from": point["from"], "to": point["to"]}).json()
        assert point == {name: alone[name] for name in point}


def test_a_published_report_is_frozen_says_what_has_changed_and_can_be_reissued(address, reviewer, rita):
    reviewer.patch(address, {"commentary": "A rough week."}, JSON)
    published = reviewer.post(f"{address}publish/").json()
    assert published["changes"] == []

    override(rita, attempt(3), OverrideInput("storage"), "The share was gone.")
    run_due_tasks()

    now = reviewer.get(address).json()
    assert (now["content"], now["changes"][0]) == (published["content"], "Failures: 2 when published, 3 now")
    assert "Failures: 2 when published, 3 now" in reviewer.get(f"/reports/{now['id']}/").text
    refused = (
        reviewer.patch(address, {"commentary": ""}, JSON),
        reviewer.post(f"{address}publish/"),
        reviewer.delete(address),
    )
    assert {answer.status_code for answer in refused} == {409}
    again = reviewer.post(f"{address}reissue/").json()
    assert (again["issue"], again["commentary"], again["content"]["figures"]["failures"]) == (2, "A rough week.", 3)
    assert reviewer.post(f"{address}reissue/").json()["id"] == again["id"]
    reviewer.post(f"/api/v1/reports/{again['id']}/publish/")
    assert "has replaced this report" in reviewer.get(f"/reports/{now['id']}/").text


def test_every_format_holds_the_report_and_the_html_file_needs_nothing_else(address, reviewer):
    reviewer.patch(address, {"commentary": "**Rough** <script>x</script> ![a](https://example.org/a.png)"}, JSON)

    html, markdown, table = (reviewer.get(address, {"format": name}).text for name in ("html", "markdown", "csv"))

    for said in ("Order spare trays", "Waits for a tray", "Reseated", "Gaps in the data", "Job records cover"):
        assert (said in html, said in markdown) == (True, True)
    fetching = [tag for tag, attrs in Markup(html).tags if tag in ("script", "link") or "src" in attrs]
    assert (fetching, "url(" in html, "<strong>Rough</strong>" in html) == ([], False, True)
    assert ("<script" in markdown, "![" in markdown) == (False, False)
    assert dict(csv.reader(io.StringIO(table)))["content.figures.failures"] == "2"


def test_a_published_report_reaches_mail_and_a_webhook(week, reviewer, target, mail, webhook):
    target(mail), target(webhook), target(webhook, ["incident"])
    Report.objects.create(cluster=attempt(1).cluster, start="2026-03-02T00:00Z", end="2026-03-09T00:00Z")

    reviewer.post(f"/reports/{Report.objects.get().pk}/change/", {"commentary": "Tell @all.", "publish": 1})
    run_due_tasks()

    [letter], [call] = mail.got, webhook.got
    assert letter["Subject"] == call["title"] == "Reliability of alpha, 2 Mar to 8 Mar 2026"
    assert "Costliest incidents" in letter.get_body(["html"]).get_content()
    assert "font-size" not in letter.get_body(["plain"]).get_content()
    names = [part.get_filename() for part in letter.iter_attachments()]
    assert names == ["reliability-alpha-2026-03-02.html", "reliability-alpha-2026-03-02.csv"]
    assert (call["message"].startswith("This period had 2 failures."), "Tell [at]all." in call["message"]) == (
        True,
        True,
    )
    assert json.loads(base64.b64decode(call["attachments"][0]["base64"]))["content"]["figures"]["failures"] == 2


def test_the_page_drafts_whole_days_once_and_explains_a_bad_period(cluster, reviewer):
    def ask(first, last):
        return reviewer.post("/reports/draft/", {"cluster": "alpha", "first": first, "last": last}, follow=True).text

    assert "No job records or node states have arrived." in ask("2026-03-02", "2026-03-08")
    assert "has a report already" in ask("2026-03-02", "2026-03-08")
    assert reviewer.post("/api/v1/reports/", WEEK, JSON).status_code == 200
    assert "before the first" in ask("2026-03-08", "2026-03-02")
    assert "has not begun" in ask("2190-01-01", "2190-01-02")
    assert "Give the first and the last day" in ask("soon", "")
    assert Report.objects.count() == 1


def test_a_commentary_that_comes_too_late_is_shown_back(cluster, reviewer):
    pk = reviewer.post("/api/v1/reports/", WEEK, JSON).json()["id"]
    reviewer.post(f"/api/v1/reports/{pk}/publish/")

    page = reviewer.post(f"/reports/{pk}/change/", {"commentary": "An hour's work"}).text

    assert ("so it is frozen" in page, "An hour&#x27;s work" in page) == (True, True)


def test_an_older_tab_cannot_replace_publish_or_discard_a_commentary_that_it_has_not_seen(cluster, reviewer):
    first = reviewer.post("/api/v1/reports/", WEEK, JSON).json()
    page, call, seen = f"/reports/{first['id']}/", f"/api/v1/reports/{first['id']}/", first["commentary_version"]
    reviewer.post(f"{page}change/", {"commentary": "Newer words", "seen": seen})

    untouched = reviewer.post(f"{page}change/", {"commentary": "", "seen": seen, "publish": 1})
    typed = reviewer.post(f"{page}change/", {"commentary": "Older words", "seen": seen, "publish": 1})
    others = [
        reviewer.post(f"{page}discard/", {"seen": seen}),
        reviewer.patch(call, {"commentary": "", "commentary_version": seen}, JSON),
        reviewer.post(f"{call}publish/", {"commentary_version": seen}, JSON),
        reviewer.delete(f"{call}?commentary_version={seen}"),
    ]

    assert {answer.status_code for answer in (untouched, typed, *others)} == {409}
    assert "Newer words</textarea>" in untouched.text
    assert ("Older words</textarea>" in typed.text, "<pre>Newer words</pre>" in typed.text) == (True, True)
    report = Report.objects.get()
    assert (report.commentary, report.status) == ("Newer words", "draft")
    assert "Nothing was changed" in reviewer.post(f"{page}change/", {"commentary": "Newer words"}, follow=True).text
    reviewer.post(f"{page}change/", {"commentary": "Both", "seen": report.commentary_version, "publish": 1})
    assert Report.objects.filter(commentary="Both", published_at__isnull=False).exists()


def test_a_viewer_changes_nothing_and_a_limited_one_reads_nothing(cluster, reviewer):
    pk = reviewer.post("/api/v1/reports/", WEEK, JSON).json()["id"]
    viewer, limited = signed_in("viewer"), signed_in("viewer", slurm_accounts=["speech"])
    read = ["/reports/", f"/reports/{pk}/", f"/reports/{pk}/?format=csv", "/alerts/", "/api/v1/messages/"]
    read += ["/api/v1/reports/", f"/api/v1/reports/{pk}/?format=html", "/api/v1/silences/"]
    changed = ["/reports/draft/", f"/reports/{pk}/change/", f"/reports/{pk}/discard/", f"/api/v1/reports/{pk}/publish/"]

    assert {viewer.get(path).status_code for path in read} == {200}
    assert {limited.get(path).status_code for path in read} == {403}
    assert {viewer.post(path).status_code for path in changed} == {403}


def test_one_accounts_report_tells_of_no_other_team(week, cluster, send, reviewer, rita):
    send(cluster, job(9, DAY, user="zed", account="vision") | job(8, 4 * DAY, "gpu-08", "zed", "vision", "PREEMPTED"))
    whole = reviewer.post("/api/v1/reports/", WEEK, JSON).json()
    typed = {"cluster": "alpha", "first": "2026-03-02", "last": "2026-03-08"}

    page = reviewer.post("/reports/draft/", typed | {"account": "vision"}, follow=True)
    own = reviewer.post("/api/v1/reports/", WEEK | {"account": "vision"}, JSON).json()
    published = reviewer.post(f"/api/v1/reports/{own['id']}/publish/").json()

    assert (page.context["report"].pk, own["account"], published["changes"]) == (own["id"], "vision", [])
    assert [team["name"] for team in whole["content"]["teams"]] == ["speech", "vision"]
    assert [(one["id"], one["attempts"], one["gpu_hours_lost"]) for one in own["content"]["incidents"]] == [
        (incident_of(1).pk, 1, 4)
    ]
    text = reviewer.get(f"/api/v1/reports/{own['id']}/", {"format": "markdown"}).text
    assert all(words in text for words in ("alpha, account vision", "| Preemption (Scheduler) | 1 | 4 |", "| zed |"))
    assert [
        words
        for words in ("speech", "spare trays", "gpu-02", "MTTR")
        if words in text + page.text + str(published["content"])
    ] == []
    assert reviewer.post(f"/api/v1/reports/{own['id']}/reissue/").json()["account"] == "vision"
    assert "has replaced" not in reviewer.get(f"/reports/{whole['id']}/").text
    assert (
        "No job of the account “Vision”"
        in reviewer.post("/reports/draft/", typed | {"account": "Vision"}, follow=True).text
    )


def test_a_period_that_is_not_over_is_compared_with_the_same_part_of_the_last(address, reviewer):
    with time_machine.travel(at(4 * DAY)):
        content = reviewer.get(address).json()["content"]
        page = reviewer.get(address, {"format": "markdown"}).text

    # The last week's one failure came on its Sunday.
    assert (content["figures"]["trend"][-2]["failures"], content["comparison"]["before"]["failures"]) == (1, 0)
    assert ("so far" in page, "The period is not over" in page) == (True, True)
