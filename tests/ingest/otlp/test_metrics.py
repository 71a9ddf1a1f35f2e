import pytest

from ingest.imports.scans import scan_again
from ingest.models import Attempt, GpuLocation, MetricSeries, NodeEvent, Stream
from ingest.rules import current_rules
from reliability.models import Incident
from tests.ingest.otlp.exports import NODE, PROTOBUF, START, metric, metrics
from tests.webapp.people import signed_in

UUID = "GPU-5b8efff7-9803-8103-d269-b633813fc60c"
EXPORTER = {"Hostname": "gpu-01", "gpu": "3", "UUID": UUID}
SCRAPER = {"host.name": "monitor-1", "server.address": "10.0.0.1", "service.name": "dcgm"}
RECEIVER = NODE | {"gpu.number": "3", "gpu.uuid": UUID, "gpu.model": "NVIDIA H100 80GB HBM3"}
DOUBLE_BIT, MIDNIGHT = "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", 13 * 3600 + 10


def events():
    return [(one.node.name, one.symptom, one.match.stamp.seconds - START) for one in NodeEvent.objects.all()]


def test_an_xid_that_dcgm_exporter_begins_to_show_opens_an_incident_on_its_node(export):
    export(metrics(SCRAPER, metric("DCGM_FI_DEV_GPU_TEMP", {0: 60}, EXPORTER)))
    export(metrics(SCRAPER, metric("DCGM_FI_DEV_XID_ERRORS", {30: 79}, EXPORTER | {"err_code": "79"})), PROTOBUF)

    assert (events(), Incident.objects.get().node_list) == ([("gpu-01", "xid.79", 30)], "gpu-01")
    assert GpuLocation.objects.values_list("node__name", "uuid", "index").get() == ("gpu-01", UUID, 3)


def test_a_failed_job_is_diagnosed_again_by_metrics_that_come_later_and_its_pages_open(export, send, cluster):
    sacct = "JobID|State|Start|End|NodeList\n42|FAILED|2026-03-02T10:00:00|2026-03-02T11:00:30|gpu-01\n"
    send(cluster, {"sacct.txt": sacct, "slurm-42.out": "RuntimeError: CUDA error: unspecified launch failure\n"})

    export(metrics(NODE, metric("DCGM_FI_DEV_XID_ERRORS", {-60: 0, -30: 0, 30: 79}, EXPORTER)))

    attempt, log, admin = Attempt.objects.get(), Stream.objects.get(kind="metrics"), signed_in("admin")
    answer = attempt.diagnosis.body
    assert (answer["sub_domain"], answer["suspect_nodes"]) == ("hardware", ["gpu-01"])
    assert answer["evidence"][0]["file"] == log.path
    (incident,) = (one["id"] for one in admin.get("/api/v1/incidents/").json()["results"])
    pages = [f"/jobs/{attempt.pk}/", f"/logs/{log.pk}/", f"/api/v1/incidents/{incident}/bundle/"]
    assert [admin.get(page).status_code for page in pages] == [200] * 3


@pytest.mark.parametrize("order", [(0, 30, 60, 90, 60), (90, 0, 60, 30), (60, 90, 30, 0)])
def test_a_counter_rises_once_in_whatever_order_its_samples_come(export, order):
    for at in order:
        export(metrics(NODE, metric(DOUBLE_BIT, {at: 4 + (at >= 60)}, EXPORTER, temporality=2)), run=at == order[-1])

    assert events() == [("gpu-01", "gpu.memory_error", 60)]
    assert [value for row in MetricSeries.objects.order_by("first") for _, value in row.samples] == [4, 4, 5, 5]
    assert scan_again(Stream.objects.get(), current_rules()).matches == [NodeEvent.objects.get().match]


@pytest.mark.parametrize("step", [1, -1])
def test_a_reboot_shows_across_midnight_and_hours_of_silence(export, step):
    for at, uptime in [(MIDNIGHT - 7200, 9e5), (MIDNIGHT + 7200, 40)][::step]:
        export(metrics(NODE, metric("system.uptime", {at: uptime}, unit="s")))

    assert events() == [("gpu-01", "host.rebooted", MIDNIGHT + 7200)]


def test_the_receivers_names_and_units_become_the_exporters(export):
    sent = [
        metric("gpu.dcgm.utilization", {0: 0.5}, unit="1"),
        metric("gpu.dcgm.clock.frequency", {0: 1.98e9}, unit="Hz"),
        metric("gpu.dcgm.memory.bytes_used", {0: 3}, {"gpu.memory.state": "used"}, "GiBy"),
        metric("gpu.dcgm.memory.bytes_used", {0: 77}, {"gpu.memory.state": "free"}, "GiBy"),
        metric("gpu.dcgm.ecc_errors", {0: 2}, {"gpu.error.type": "dbe"}, temporality=2),
        metric("gpu.dcgm.xid_errors", {0: 2}, {"gpu.error.xid": 48}, temporality=2),
        metric("node_infiniband_link_downed", {0: 1}, temporality=2),
        metric("http.server.request.duration", {0: 1}),
    ]

    assert export(metrics(RECEIVER, *sent)).json() == {}

    assert {row.name: row.samples[0][1] for row in MetricSeries.objects.filter(labels__gpu__isnull=False)} == {
        "DCGM_FI_DEV_GPU_UTIL": 50,
        "DCGM_FI_DEV_SM_CLOCK": 1980,
        "DCGM_FI_DEV_FB_USED": 3072,
        DOUBLE_BIT: 2,
        "DCGM_FI_DEV_XID_ERRORS": 48,
        "node_infiniband_link_downed_total": 1,
    }
    assert not events()  # what a counter held before its first sample is not news


def test_points_that_would_mislead_are_rejected_and_stale_ones_skipped(export):
    stale = metric("DCGM_FI_DEV_GPU_TEMP", {0: 0})
    stale["gauge"]["dataPoints"][0]["flags"] = 1
    sent = [metric(DOUBLE_BIT, {0: 1}, temporality=1), metric("gpu.dcgm.temperature", {0: 140}, unit="[degF]"), stale]

    partial = export(metrics(NODE, *sent, metric("DCGM_FI_DEV_SM_CLOCK", {0: "NaN"}))).json()["partialSuccess"]

    assert partial["rejectedDataPoints"] == "2"
    assert all(cause in partial["errorMessage"] for cause in ("deltas", "[degF]"))
    assert not MetricSeries.objects.exists()
