from datetime import UTC, datetime, timedelta

from ingest.models import Cluster
from ingest.outbox.entries import enqueue
from reliability.models import Report
from reliability.reports.drafts import discard
from reliability.reports.schedule import set_schedule
from tests.reliability.scenes import DAY, at, killed

WEEK = 7 * DAY


def test_a_week_is_drafted_once_by_the_clusters_own_clock(clock, rita):
    Cluster.objects.update(timezone="America/New_York", created_at=at(DAY))  # its clocks go forward on 8 March
    due = datetime(2026, 3, 9, 10, tzinfo=UTC)

    clock.reach(due - timedelta(minutes=1))
    assert not Report.objects.exists()
    clock.reach(due)
    clock.wait(days=1)

    report = Report.objects.get()
    assert (report.start, report.end - report.start, report.status) == (at(5 * 60), timedelta(hours=167), "draft")
    discard(rita, report)
    clock.wait(days=1)
    assert not Report.objects.exists()


def test_after_downtime_each_missed_week_is_drafted_and_only_the_newest_goes_out(clock, cluster, rita, target, webhook):
    target(webhook)
    set_schedule(rita, cluster, "publish")

    clock.reach(at(3 * WEEK + DAY))
    assert webhook.got == []
    clock.wait(hours=1)
    clock.wait(hours=1)

    reports = [(one.start, one.published_by) for one in Report.objects.order_by("start")]
    assert (reports, len(webhook.got)) == ([(at(0), ""), (at(WEEK), ""), (at(2 * WEEK), "Firstfault")], 1)


def test_a_report_does_not_publish_itself_while_evidence_is_being_counted(clock, cluster, rita):
    set_schedule(rita, cluster, "publish")
    clock.reach(at(WEEK + DAY))
    Report.objects.update(created_at=clock.now)
    enqueue("reliability.tasks.update_runs", cluster.pk, [1], not_before=clock.now + timedelta(days=99))

    clock.wait(hours=2)
    assert Report.objects.get().status == "draft"
    cluster.outbox.all().delete()
    clock.wait(minutes=1)
    assert Report.objects.get().status == "published"


def test_imported_history_and_weeks_with_the_schedule_off_get_no_reports(clock, cluster, send, reviewer):
    send(cluster, killed(1, -5 * WEEK))
    address = "/api/v1/clusters/alpha/report-schedule/"
    assert reviewer.get(address).json() == {"mode": "draft", "accounts": [], "next_draft_at": "2026-03-09T06:00:00Z"}

    reviewer.put(address, {"mode": "off"}, "application/json")
    clock.reach(at(WEEK + DAY))
    reviewer.post(f"/reports/schedule/{cluster.pk}/", {"mode": "draft"})
    clock.reach(at(2 * WEEK + DAY))

    assert [one.start for one in Report.objects.all()] == [at(WEEK)]


def test_the_demos_schedule_can_be_tried_and_sends_nothing(clock, cluster, reviewer, target, webhook):
    Cluster.objects.update(simulated=True)
    target(webhook, cluster=cluster)
    address = "/api/v1/clusters/alpha/report-schedule/"
    assert (reviewer.get(address).json()["mode"], "sent to nobody" in reviewer.get("/reports/").text) == ("off", True)

    reviewer.post(f"/reports/schedule/{cluster.pk}/", {"mode": "publish"})
    clock.reach(at(WEEK + DAY))
    clock.wait(hours=2)

    assert (Report.objects.get().status, webhook.got) == ("published", [])


def test_an_account_can_have_a_weekly_report_of_its_own(clock, cluster, send, reviewer):
    send(cluster, killed(1, DAY))
    address = "/api/v1/clusters/alpha/report-schedule/"

    refusal = reviewer.put(address, {"mode": "off", "accounts": ["speach"]}, "application/json")
    assert (refusal.status_code, list(refusal.json())) == (400, ["accounts"])
    reviewer.post(f"/reports/schedule/{cluster.pk}/", {"mode": "draft", "accounts": " speech, "})
    assert reviewer.put(address, {"mode": "publish"}, "application/json").json()["accounts"] == ["speech"]
    clock.reach(at(WEEK + DAY))
    clock.wait(hours=2)

    assert {one.account: one.frozen["teams"][0]["name"] for one in Report.objects.all()} == {
        "": "speech",
        "speech": "ann",
    }
