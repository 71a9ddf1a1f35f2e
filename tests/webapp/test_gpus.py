"""GPU 1650001 fails in gpu-01, is replaced there by 1650003, and fails again in gpu-02. Its neighbours fail too."""

import io
import zipfile
from datetime import UTC, datetime

import pytest

from reliability.gpus.identity import find_gpu, gpus_at_fault
from reliability.models import AuditEntry, Incident, NodeFault
from tests.ingest.node_files import gpu_report
from tests.reliability.fleet.scenes import good_jobs, three_owners
from tests.webapp.people import signed_in, with_token

MOVED, NEIGHBOUR, SUCCESSOR, DISPLACED = (f"165000{n}" for n in range(1, 5))
UUIDS = {MOVED: "GPU-aa11", NEIGHBOUR: "GPU-bb22", SUCCESSOR: "GPU-cc33", DISPLACED: "GPU-dd44"}
API = f"/api/v1/gpus/{MOVED}/"


def march(day, minute=0):
    return datetime(2026, 3, day, 12, minute, tzinfo=UTC)


def report(day, **slots):
    first, *others = (gpu_report(march(day), UUIDS[serial], serial, slot[1:]) for slot, serial in slots.items())
    processes = "    Processes\n        Name : /opt/zelda/train\n"
    return "".join([first, processes, *(one[one.index("GPU 0000") :] for one in others)])


def xid(day, node, pci, words, minute=0):
    time = march(day, minute).isoformat()
    return f"{time} {node} kernel: NVRM: Xid (PCI:0000:{pci}:00): 48, pid=7, name=alice, {words}\n"


@pytest.fixture
def moved(cluster, send):
    lines = [
        xid(2, "gpu-02", "2a", "of the displaced"),
        xid(3, "gpu-01", "18", "first own"),
        f"{march(3, 1).isoformat()} gpu-01 kernel: pcieport 0000:18:00.0: own link retrained\n",
        xid(3, "gpu-01", "2a", "of the neighbour", minute=2),
        xid(3, "gpu-02", "18", "of another node", minute=3),
        xid(12, "gpu-01", "18", "of the successor"),
        xid(14, "gpu-02", "2a", "second own"),
    ]
    files = {
        "gpu-01/smi-a.txt": report(1, _18=MOVED, _2A=NEIGHBOUR),
        "gpu-02/smi-a.txt": report(1, _2A=DISPLACED),
        "gpu-01/smi-b.txt": report(8, _18=SUCCESSOR, _2A=NEIGHBOUR),
        "gpu-02/smi-b.txt": report(10, _2A=MOVED),
        "syslog": "".join(lines),
    }
    send(cluster, files)


def listed(api, **filters):
    return {one["id"]: one for one in api.get("/api/v1/gpus/", filters).json()["results"]}


def test_a_gpu_is_followed_from_node_to_node_and_linked_from_everywhere(moved):
    api, browser = with_token("viewer"), signed_in("viewer")

    gpu = api.get(API).json()

    assert [(one["node"], one["gone"], one["replaced"], one["replaced_by"]) for one in gpu["stays"]] == [
        ("gpu-02", False, DISPLACED, None),
        ("gpu-01", True, None, SUCCESSOR),
    ]
    assert [(one["node"], one["time"][:10]) for one in gpu["faults"]] == [
        ("gpu-02", "2026-03-14"),
        ("gpu-01", "2026-03-03"),
    ]
    assert [(one["node"], one["time"][:10]) for one in gpu["checks"]] == [
        ("gpu-02", "2026-03-10"),
        ("gpu-01", "2026-03-01"),
    ]
    assert browser.get("/gpus/gpu-AA11/").url == f"/gpus/{MOVED}/"
    assert api.get("/api/v1/gpus/999/").status_code == 404
    fault = gpu["faults"][0]
    for address in (f"/nodes/{fault['node_id']}/", f"/incidents/{fault['incident']}/", f"/search/?q={MOVED}", "/gpus/"):
        assert f'href="/gpus/{MOVED}/"' in browser.get(address).text
    assert listed(api).keys() == UUIDS.keys()
    assert listed(api, show="faults").keys() == UUIDS.keys()
    assert [(one["node"], one["nodes"], one["faults"]) for one in listed(api, show="moved").values()] == [
        ("gpu-02", 2, 2)
    ]
    assert listed(api, q="gpu-02").keys() == {MOVED, DISPLACED}


def test_the_claim_bundle_holds_its_own_evidence_alone(moved):
    with_token("reviewer").post(f"{API}rma/", {"status": "requested", "reference": "RMA-7", "note": "Ask zelda"})

    archive = zipfile.ZipFile(io.BytesIO(with_token("viewer").get(f"{API}bundle/").getvalue()))

    text = "".join(archive.read(name).decode() for name in archive.namelist())
    own = ["first own", "second own", "own link retrained", "RMA-7", "Driver 570.86.15", "DRAM Uncorrectable"]
    foreign = [name for serial in (NEIGHBOUR, SUCCESSOR, DISPLACED) for name in (serial, UUIDS[serial])]
    assert [words for words in own if words not in text] == []
    assert [words for words in (*foreign, ", of the", "of another", "alice", "zelda") if words in text] == []


def test_the_same_fault_on_two_gpus_is_one_incident_that_both_show(moved):
    api = with_token("viewer")

    first = api.get(API).json()["faults"][-1]
    (second,) = api.get(f"/api/v1/gpus/{NEIGHBOUR}/").json()["faults"]
    archive = zipfile.ZipFile(io.BytesIO(api.get(f"/api/v1/gpus/{NEIGHBOUR}/bundle/").getvalue()))

    assert (second["incident"], first["time"][11:16], second["time"][11:16]) == (first["incident"], "12:00", "12:02")
    assert NodeFault.objects.filter(incident=second["incident"]).count() == 1
    assert gpus_at_fault(Incident.objects.get(pk=second["incident"])) == [MOVED, NEIGHBOUR]
    assert f"in gpu-01: {second['title']}" in archive.read(f"gpu-{NEIGHBOUR}/README.txt").decode()


def test_the_list_of_gpus_with_a_fault_is_whole_across_pages(moved, cluster, send, monkeypatch):
    monkeypatch.setattr("reliability.sifted_rows.BATCH_SIZE", 1)
    NodeFault.objects.filter(start__in=[march(2), march(14)]).delete()  # MOVED keeps the one in its former node
    by_uuid = "timestamp, uuid, pci.bus_id\n2026/03/01 00:00:00.000, GPU-ee55, 00000000:3B:00.0\n"
    send(cluster, {"gpu-03/gpus.txt": by_uuid, "gpu-03/syslog": xid(4, "gpu-03", "3b", "of one with no serial")})
    api, browser, faulty = with_token("viewer"), signed_in("viewer"), {MOVED, NEIGHBOUR, SUCCESSOR, "GPU-ee55"}

    first = api.get("/api/v1/gpus/", {"show": "faults", "limit": 3}).json()
    second = api.get(first["next"]).json()
    page = browser.get("/gpus/", {"show": "faults"})

    assert sorted(one["id"] for one in first["results"] + second["results"]) == sorted(faulty)
    assert second["next"] is None
    assert {name for name, one in listed(api).items() if one["faults"]} == faulty
    assert {one.id for one in page.context["gpus"]} == faulty


def test_reviewers_set_the_rma_status_and_it_is_audited(moved):
    api, browser = with_token("reviewer"), signed_in("reviewer")

    first = api.post(f"{API}rma/", {"status": "requested", "reference": "RMA-7"}).json()
    api.post(f"{API}rma/", {"status": "requested"})
    stale = browser.post(f"/gpus/{MOVED}/rma/", {"status": "shipped", "reference": "RMA-7", "revision": 0})
    browser.post(f"/gpus/{MOVED}/rma/", {"status": "shipped", "reference": "RMA-7", "revision": first["revision"]})

    assert stale.status_code == 409
    assert api.post(f"{API}rma/", {"status": "lost"}).status_code == 400
    assert [one["status"] for one in api.get(API).json()["rma_history"]] == ["shipped", "requested"]
    assert [entry.changes for entry in AuditEntry.objects.filter(action="gpu.rma_changed").order_by("pk")] == [
        {"rma_status": ["No RMA", "RMA requested"], "rma_reference": ["", "RMA-7"]},
        {"rma_status": ["RMA requested", "Sent to the vendor"]},
    ]
    assert [list(listed(api, show=wanted)) for wanted in ("rma", "shipped", "requested")] == [[MOVED], [MOVED], []]
    assert list(listed(api, q="rma-7")) == [MOVED]


def test_a_gpu_that_comes_back_to_its_slot_is_not_charged_for_its_stand_in(cluster, send):
    reports = {
        f"gpu-01/day{day}.txt": report(day, _18=gpu)
        for day, gpu in ((1, MOVED), (5, SUCCESSOR), (7, SUCCESSOR), (9, MOVED))
    }
    send(cluster, reports)

    (own,), (stand_in,) = find_gpu(MOVED).tenures, find_gpu(SUCCESSOR).tenures

    assert [(own.holds(march(day)), stand_in.holds(march(day))) for day in (3, 6, 10)] == [
        (True, False),
        (False, True),
        (True, False),
    ]


def test_a_weak_gpu_says_so_on_its_page_and_in_its_bundle(cluster, send):
    listing = "timestamp, index, serial\n" + "".join(f"2026/03/01 00:00:00.000, {n}, 165000{n}\n" for n in range(8))
    send(cluster, good_jobs() | three_owners() | {"gpu-03/gpus.txt": listing})
    api, browser = with_token("viewer"), signed_in("viewer")

    pages = [browser.get(f"/gpus/165000{n}/").text for n in (4, 5)]
    archive = zipfile.ZipFile(io.BytesIO(api.get("/api/v1/gpus/1650005/bundle/").getvalue()))

    assert ["found to be weak" in page for page in pages] == [False, True]
    assert archive.read("gpu-1650005/README.txt").decode().count("illegal memory access") == 3
