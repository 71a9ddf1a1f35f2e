import io
import zipfile
from datetime import timedelta
from pathlib import Path

import pytest
from django.core.files.storage import default_storage
from django.utils import timezone

from attribution.ruleset import load_rules
from ingest.collectors.messages import FollowedLog
from ingest.diagnoses.reruns import backtest
from ingest.models import Attempt, Diagnosis, Feed, OutboxEntry, Segment, Stream, Upload
from ingest.outbox.inline import run_due_tasks
from ingest.store.segments import read_all
from reliability.review import notes
from tests.ingest.feeds.test_deliveries import CRASH, following
from tests.ingest.sending import run_periodic_tasks
from tests.ingest.site_rules import FILES, write_rules
from tests.reliability.figures.training import log
from tests.reliability.scenes import DAY, MIDNIGHT, attempt, incident_of, job, killed, xid
from tests.webapp.cli.running import run
from tests.webapp.crawling import crawl
from tests.webapp.pages.evidence import ROOT_LINE, XID, lost_gpu
from tests.webapp.people import person, signed_in


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Scenes are of 2 March 2026. The clock starts a day later, and `clock(days)` moves it on."""
    real, shift = timezone.now, [MIDNIGHT + timedelta(days=1) - timezone.now()]
    monkeypatch.setattr(timezone, "now", lambda: real() + sum(shift, timedelta()))
    return lambda days: shift.append(timedelta(days=days))


def pruned():
    return sorted(Stream.objects.exclude(pruned_at=None).values_list("path", flat=True))


def files_in_store():
    return list(Path(default_storage.location).rglob("*.zst"))


def an_hour_passes():
    run_periodic_tasks(3600)


def test_nothing_goes_without_a_limit_before_its_time_or_in_a_dry_run(cluster, send, clock, settings):
    send(cluster, lost_gpu())
    clock(40)

    an_hour_passes()
    refusal, dry = run("prune"), run("prune", "--days", 30, "--dry-run")
    settings.RETENTION_DAYS = 41
    an_hour_passes()

    assert (refusal.exit_code, pruned(), Attempt.objects.get().pruned_at) == (2, [], None)
    assert "syslog/messages" in dry.stdout
    assert "alpha: would prune 3 files" in dry.stdout


def test_old_files_leave_the_store_after_the_delay_that_backups_rely_on(cluster, send, clock, settings):
    settings.RETENTION_DAYS = 30
    send(cluster, lost_gpu())
    clock(31)

    an_hour_passes()
    assert (pruned(), len(files_in_store())) == (sorted(lost_gpu()), 3)
    again = send(cluster, lost_gpu())
    clock(1)
    run_due_tasks()

    assert {file.result for file in again.files.all()} == {"unchanged"}
    assert (files_in_store(), OutboxEntry.objects.exclude(error="").count()) == ([], 0)


@pytest.mark.sweep
def test_the_verdict_cited_lines_notes_and_figures_stay_and_every_page_says_what_went(cluster, send, clock):
    send(cluster, lost_gpu() | job(1, 120, "gpu-07") | {"slurm-1.out": log(70, 40, saves=[20])})
    syslog = Stream.objects.get(path="syslog/messages")
    notes.add_note(person("reviewer"), notes.EvidenceLine(syslog, 800), "Odd")
    clock(31)
    admin = signed_in("admin")
    figures = "/api/v1/reliability/?cluster=alpha&from=2026-03-01&to=2026-03-03"
    before = admin.get(figures).json(), Diagnosis.objects.count()

    run("prune", "--days", 30)
    run("rebuild")
    clock(1)
    run_due_tasks()

    admin, calls = signed_in("admin"), f"/api/v1/logs/{syslog.pk}"
    assert before[0]["goodput"]["ratio"]
    assert (admin.get(figures).json(), Diagnosis.objects.count()) == before
    page = admin.get(f"/logs/{syslog.pk}/download/", follow=True).text
    assert [
        text in page for text in ("this file was deleted", XID, "Stopped Session 349.", "Odd", "Started Session 1.")
    ] == [
        1,
        1,
        1,
        1,
        0,
    ]
    assert [line["number"] for line in admin.get(f"{calls}/search/?q=xid").json()["lines"]] == [ROOT_LINE]
    assert [line["text"] for line in admin.get(f"{calls}/lines/?start={ROOT_LINE}&count=1").json()] == [XID]
    assert (admin.get(f"{calls}/content/").status_code, admin.get(f"{calls}/lines/").json()) == (410, [])
    assert "Old logs were deleted on" in admin.get(f"/jobs/{attempt(4242).pk}/").text
    bundle = zipfile.ZipFile(io.BytesIO(admin.get(f"/api/v1/incidents/{incident_of(4242).pk}/bundle/").getvalue()))
    inside = "".join(bundle.read(name).decode() for name in bundle.namelist())
    assert ("pruned on 2026-04-03" in inside, f"{ROOT_LINE}> {XID}" in inside) == (True, True)
    assert [visit.address for visit in crawl(admin) if visit.status >= 500] == []


def test_a_pruned_attempt_is_never_diagnosed_again(cluster, send, clock, settings, tmp_path):
    send(cluster, FILES | job(9, 120, "gpu-09", error="RuntimeError: CUDA error: unspecified launch failure"))
    clock(300)
    run("prune", "--days", 30)
    before = Diagnosis.objects.count()

    late = send(cluster, xid("gpu-09", 119) | {"slurm-9.out": "other bytes\nKeyError: 1\n"})
    changes = list(backtest(load_rules(write_rules(tmp_path))))
    settings.RULES_DIR = tmp_path
    run("rediagnose")

    assert (late.status, changes, Diagnosis.objects.count()) == ("done", [], before)


def test_a_job_that_reuses_a_pruned_id_or_arrives_late_is_diagnosed(cluster, send, clock):
    send(cluster, job(1, 120, error="KeyError: 'old'") | {"slurm-3.out": CRASH})
    send(cluster, xid("gpu-05", 119))
    clock(31)
    run("prune", "--days", 30)
    clock(9)

    send(cluster, job(1, 40 * DAY) | job(2, 120, "gpu-05") | killed(3, 40 * DAY, "gpu-03"))

    attempts = Attempt.objects.order_by("job", "number")
    assert [one.sub_domain for one in attempts] == ["application", "unattributed", "hardware", "hardware"]


def test_a_node_log_stays_while_it_serves_a_newer_attempt(cluster, send, clock):
    send(cluster, xid("gpu-01", 100) | xid("gpu-02", 100) | xid("gpu-03", 100))
    send(cluster, job(2, 60, "gpu-02", state="RUNNING"))
    clock(31)
    send(cluster, job(1, 20 * DAY, ran=20 * DAY))

    run("prune", "--days", 30)

    assert [path for path in pruned() if "syslog" in path] == ["syslog/gpu-03-100/messages"]
    assert not Attempt.objects.exclude(pruned_at=None)


def test_by_size_the_oldest_go_first_and_never_those_of_the_last_day(cluster, send, clock):
    for number in (1, 2, 3):
        send(cluster, {f"slurm-{number}.out": CRASH})
        clock(0.9)

    run("prune", "--bytes", 2 * len(CRASH))
    assert pruned() == ["slurm-1.out"]
    said = run("prune", "--bytes", 1).stdout

    assert (pruned(), "the remaining files are less than a day old" in said) == (["slurm-1.out", "slurm-2.out"], True)


def test_the_log_of_a_running_job_stays_and_a_followed_node_log_starts_again(wire, cluster, send, clock):
    node, line = FollowedLog("syslog/gpu-09", node="gpu-09"), f"{XID.replace('gpu-02', 'gpu-09')}\n".encode()
    send(cluster, job(7, 60, state="RUNNING"))
    wire.run(following(b"step 1\n"))
    wire.run(following(line, node))
    clock(31)

    run("prune", "--bytes", 1)
    assert (pruned(), Segment.objects.count()) == (["sacct-7.txt", "syslog/gpu-09"], 1)
    for _ in range(3):
        wire.run(following(b"step 1\nstep 2\n"))
        wire.run(following(line * 2, node))

    held = [b"".join(read_all(stream)) for stream in Stream.objects.filter(pruned_at=None).order_by("pk")]
    assert held == [b"step 1\nstep 2\n", line * 2]


def test_the_reports_of_feeds_do_not_pile_up(cluster, send, clock, settings):
    feed = Feed.objects.create(cluster=cluster, name="slurm", kind="slurm")
    by_hand = send(cluster, job(1, 60))
    reports = [send(cluster, job(number, 60, state="COMPLETED")).pk for number in (2, 3)]
    Upload.objects.filter(pk__in=reports).update(feed=feed)
    clock(8)

    an_hour_passes()
    assert (list(Upload.objects.all()), Stream.objects.count()) == ([by_hand], 3)
    settings.RETENTION_DAYS = 7
    an_hour_passes()
    assert list(Stream.objects.values_list("path", flat=True)) == ["sacct-1.txt"]

    assert send(cluster, killed(2, 60, state="NODE_FAIL")).status == "done"
