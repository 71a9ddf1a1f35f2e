"""A forgotten zone is noticed, and can be put right at any time."""

from datetime import UTC, datetime, timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models import Q

from ingest.clusters import ensure_cluster, set_timezone
from ingest.imports import uploads
from ingest.models import MetricSeries, NodeEvent, ServicePeriod, Snapshot
from ingest.outbox.inline import run_due_tasks, run_next
from reliability.retention import RetentionPolicy, prune
from tests.reliability.imports.given import CASES, HEADER, XID, failures_and_goodput, figures, folder, one_by_one, row
from tests.webapp.cli.running import run
from tests.webapp.people import with_token

JSON = "application/json"
JOB = row("2026-03-02T19:00:00", "2026-03-02T21:00:00")


def warnings_of(*uploads):
    return " ".join(warning for upload in uploads for file in upload.files.all() for warning in file.warnings)


def move(cluster, zone):
    set_timezone(cluster, zone)
    run_due_tasks()


def prune_all(cluster):
    cluster.streams.update(updated_at=datetime(2026, 12, 1, tzinfo=UTC))
    list(prune(cluster, RetentionPolicy(days=1, size=0)))
    assert not cluster.streams.filter(pruned_at=None).exists()


def test_the_import_says_that_the_files_point_to_another_zone_and_can_be_repeated_with_it(db):
    files = CASES / "forgotten-zone/1"

    assert "time zone is not UTC" in run("import", files, "--cluster", "east").output
    assert "time zone is not" not in run("import", files, "--cluster", "east", "--timezone", "Asia/Tokyo").output
    assert failures_and_goodput(ensure_cluster("east")) == (1, 0.75)


@pytest.mark.parametrize("order", [list, reversed])
def test_it_says_so_in_whichever_order_they_come(send, cluster, order):
    assert "UTC+09:00" in warnings_of(*(send(cluster, files) for files in order(one_by_one(folder("forgotten-zone")))))


@pytest.mark.parametrize(
    "other",
    [
        {"messages": f"2026-03-02T11:58:00Z g-01 {XID}"},
        {"jobs.txt": HEADER + row("2026-03-02T10:00:00Z", "2026-03-02T12:00:00Z")},
        {"slurm-7.out": "2026-03-02T11:59:58Z ERROR RuntimeError: CUDA error: unspecified launch failure\n"},
    ],
)
@pytest.mark.parametrize(("zone", "says"), [("UTC", True), ("Asia/Tokyo", False)])
def test_times_in_utc_that_miss_a_job_by_whole_hours_point_to_its_zone(send, db, other, zone, says):
    upload = send(ensure_cluster("east", zone), {"sacct.txt": HEADER + JOB} | other)

    assert ("UTC+09:00" in warnings_of(upload)) is says


def test_the_figures_say_that_they_are_updating_until_they_have_followed_the_zone(send, cluster):
    send(cluster, folder("forgotten-zone"))
    admin, (first, second) = with_token("admin"), cluster.attempts.order_by("number")
    note = admin.post("/api/v1/notes/", {"attempt": first.pk, "text": "Seen."}, JSON).json()
    admin.post(f"/api/v1/attempts/{second.pk}/overrides/", {"sub_domain": "none", "reason": "It finished."}, JSON)

    assert admin.patch("/api/v1/clusters/alpha/", {"timezone": "Asia/Tokyo"}, JSON).status_code == 200
    while figures(cluster)["coverage"]["updating"]:
        assert run_next()

    assert failures_and_goodput(cluster) == (1, 0.75)
    assert list(cluster.attempts.order_by("number")) == [first, second]
    assert admin.get(f"/api/v1/notes/{note['id']}/").json()["attempt"] == first.pk
    assert admin.get(f"/api/v1/attempts/{second.pk}/").json()["verdict"]["overridden"]


@pytest.mark.parametrize("zones", [["Europe/Berlin"], ["Asia/Tokyo", "America/Los_Angeles"]])
@pytest.mark.parametrize("case", ["repeated-hour", "forgotten-zone"])
def test_the_figures_are_then_those_of_a_cluster_that_had_the_zone_from_the_start(send, cluster, case, zones):
    send(cluster, folder(case))
    send(fresh := ensure_cluster("fresh", zones[-1]), folder(case))

    for zone in zones:
        move(cluster, zone)

    moved, wanted = figures(cluster), figures(fresh)
    assert [moved[name] for name in ("failures", "goodput")] == [wanted[name] for name in ("failures", "goodput")]


@pytest.mark.parametrize("pruned", [False, True])
def test_attempts_an_hour_apart_keep_their_ids_and_times_with_an_offset_stay(send, cluster, pruned):
    send(cluster, {"a.txt": HEADER + row("2026-03-02T10:00:00", "2026-03-02T11:00:00", "REQUEUED")})
    send(cluster, {"b.txt": HEADER + row("2026-03-02T11:00:00", "2026-03-02T12:00:00")})
    send(cluster, {"c.txt": HEADER + row("2026-03-02T10:00:00Z", "2026-03-02T11:00:00Z", job=8)})
    before = {one.pk: one.start - timedelta(hours=one.job == "7") for one in cluster.attempts.all()}
    cluster.streams.update(pruned_at=datetime.now(UTC) if pruned else None)

    move(cluster, "Europe/Berlin")

    assert dict(cluster.attempts.values_list("pk", "start")) == before


def test_an_outage_moves_with_its_id_and_its_override(send, cluster):
    send(cluster, {"outages.csv": "node,start,end,reason\ng-01,2026-03-02 10:00,2026-03-02 11:00,Xid 79\n"})
    outage = cluster.outages.get()
    body = {"ids": [outage.pk], "kind": "planned", "reason": "A drill."}
    with_token("admin").post("/api/v1/outages/reclassify/", body, JSON)

    move(cluster, "Asia/Tokyo")

    moved = (outage.pk, outage.start - timedelta(hours=9), outage.end - timedelta(hours=9), "planned")
    assert cluster.outages.values_list("pk", "start", "end", "kind").get() == moved


def test_snapshots_and_metrics_move_too(send, cluster):
    sinfo = "Mon Mar 02 10:00:00 2026\nREASON               USER      TIMESTAMP           NODELIST\n"
    sinfo += "Xid 79               root      2026-03-02T09:30:00 g-01\n"
    metrics = "time,node,metric,value\n2026-03-02 10:00:00,g-01,DCGM_FI_DEV_GPU_TEMP,60\n"
    send(cluster, {"sinfo.txt": sinfo, "metrics.csv": metrics})

    move(cluster, "Asia/Tokyo")

    ten = datetime(2026, 3, 2, 1, tzinfo=UTC)
    assert (Snapshot.objects.get().taken_at, MetricSeries.objects.get().first) == (ten, ten.timestamp())
    assert cluster.outages.get().start == ten - timedelta(minutes=30)


def test_pruned_snapshots_inventories_and_metrics_move_too(send, cluster):
    header = "REASON               USER      TIMESTAMP           NODELIST\n"
    down = f"Mon Mar 02 10:00:00 2026\n{header}Xid 79               root      2026-03-02T09:30:00 g-01\n"
    rows = (f"2026-03-02 20:5{minute}:00,g-02,DCGM_FI_DEV_XID_ERRORS,{xid}\n" for minute, xid in ((7, 0), (8, 79)))
    files = {
        "down.txt": down,
        "back.txt": f"$ sinfo -R\nMon Mar 02 14:00:00 2026\n{header}",
        "nodes.csv": "node,gpus,in_service_from\ng-01,8,2026-03-01 12:00\n",
        "metrics.csv": "time,node,metric,value\n" + "".join(rows),
        "sacct.txt": HEADER + JOB,
    }
    send(cluster, files)
    send(fresh := ensure_cluster("fresh", "Asia/Tokyo"), files)
    prune_all(cluster)

    move(cluster, "Asia/Tokyo")

    def times(one):
        return [
            sorted(one.snapshots.values_list("taken_at")),
            one.outages.values_list("start", "end").get(),
            ServicePeriod.objects.get(cluster=one).start,
            MetricSeries.objects.get(stream__cluster=one).samples,
            NodeEvent.objects.get(stream__cluster=one).match,
            sorted(one.incidents.filter(retracted=False, merged_into=None).values_list("start", "end", "sub_domain")),
        ]

    assert times(cluster) == times(fresh)


@pytest.mark.parametrize("case", ["repeated-hour", "forgotten-zone"])
def test_a_pruned_attempts_incident_follows_the_zone(send, cluster, case):
    send(cluster, folder(case))
    send(fresh := ensure_cluster("fresh", "Asia/Tokyo"), folder(case))
    prune_all(cluster)

    move(cluster, "Asia/Tokyo")

    def faults(one):
        return sorted(
            one.attempts.values_list("verdict__fault_time", "verdict__grouping__incident__start", "sub_domain")
        )

    assert (faults(cluster), failures_and_goodput(cluster)) == (faults(fresh), failures_and_goodput(fresh))


@pytest.mark.parametrize("more", ["", "g-02,2026-03-03 10:00,2026-03-03 11:00,Xid 79\n"])
def test_a_table_that_is_sent_again_before_the_history_has_moved_moves_once(send, cluster, more):
    table = "node,start,end,reason\ng-01,2026-03-02 10:00,2026-03-02 11:00,Xid 79\n"
    send(cluster, {"outages.csv": table})
    set_timezone(cluster, "Asia/Tokyo")

    with_token("admin").post(
        "/api/v1/clusters/alpha/uploads/", {"file": SimpleUploadedFile("outages.csv", (table + more).encode())}
    )
    run_due_tasks(~Q(task="ingest.tasks.reread_history"))
    run_due_tasks()

    assert [outage.start.hour for outage in cluster.outages.all()] == [1] * (1 + bool(more))


def test_a_file_that_was_being_read_when_the_zone_changed_follows_it(send, cluster, monkeypatch):
    import_files = uploads.import_files

    def change_the_zone_first(*arguments):
        set_timezone(cluster, "Asia/Tokyo")
        run_due_tasks(Q(task="ingest.tasks.reread_history"))
        import_files(*arguments)

    monkeypatch.setattr(uploads, "import_files", change_the_zone_first)
    send(cluster, {"sacct.txt": HEADER + JOB})

    assert cluster.attempts.get().start == datetime(2026, 3, 2, 10, tzinfo=UTC)
