"""Every list reads the typed text in the same way, on its page and through the API."""

from urllib.parse import urlencode

import pytest

from ingest.models import GpuLocation, Node
from reliability.models import Incident, Override
from reliability.review.overrides import OverrideInput, override
from tests.reliability.scenes import DAY, HOUR, IMPORT_ERROR, at, attempt, incident_of, job, kernel, outage
from tests.webapp.pages.evidence import traceback
from tests.webapp.people import person, signed_in

SECRET = "hf_" + "Zq7" * 10
SERIAL, UUID = "1652748704547", "GPU-6fed9131-31fe-c5b6-5155-730fa3d5e723"
ECC = "NVRM: Xid (PCI:0000:4c:00): 48, pid=71, An uncorrectable double bit error (DBE) has been detected on GPU"


@pytest.fixture
def story(cluster, send):
    files = job(481796, 2 * HOUR, "gpu-017", user="Ann.Lee", name="Größe-test") | kernel("gpu-017", 119, ECC)
    files |= job(48, DAY, "gpu-205", user="bob", account="vision", name=f"tune {SECRET}", error=IMPORT_ERROR)
    files |= job("15_3", 2 * DAY, "dgx-a1", user="bob", account="vision", error="KeyError: 'labels'")
    send(cluster, files)
    send(cluster, job(9, 3 * DAY, "gpu-300", user="eve") | {"eve/stdout.txt": traceback("ValueError: no shards")})
    gpu = {"uuid": UUID, "serial": SERIAL, "first_seen": at(0), "last_seen": at(0)}
    GpuLocation.objects.create(node=Node.objects.get(name="gpu-017"), **gpu)
    outage(cluster, "gpu-017", 121, 200, reason="XID 48 on GPU 3")
    outage(cluster, "gpu-205", 9 * DAY, 10 * DAY, kind="planned", reason=f"CHG-48 firmware, password={SECRET}")
    override(person("reviewer", "rita"), attempt("15_3"), OverrideInput("storage", "disk_quota"), "A truncated shard")


def found(client, section, texts):
    """What the page and the call list for each text, if the two agree."""
    call, name = {
        "jobs": ("attempts", lambda row: row.job),
        "incidents": ("incidents", lambda row: row.primary_attempt.job),
        "nodes": ("nodes", lambda row: row.name),
        "outages": ("outages", lambda row: row.node.name),
        "audit": ("audit", lambda row: row.attempt.job),
    }[section]
    answers = {}
    for text in texts:
        query = urlencode({"q": text})
        page = client.get(f"/{section}/?{query}").context["page"]
        rows = list(getattr(page, "items", page))
        assert {row["id"] for row in client.get(f"/api/v1/{call}/?{query}").json()["results"]} == {r.id for r in rows}
        answers[text] = sorted(map(name, rows))
    return answers


def each(rows, *texts):
    return dict.fromkeys(texts, rows)


@pytest.mark.sweep
def test_each_list_takes_what_people_type(story):
    viewer = signed_in("viewer")
    the_job = ("#481796", " job 481796 ", "/home/ann/slurm-481796.out", f"incident {incident_of(481796).pk}")
    the_node = ("GPU-017.eu.example.com", "u-01", "017", SERIAL, UUID.upper(), "GPU-6fed9131")
    jobs = {
        **each(["481796"], *the_job, *the_node, "Xid 48", "ann.lee", "ANN memory", "GRÖßE", "4817", "hardware"),
        **each(["15_3"], "15_3", "#15", "dgx", "Truncated shard", "rita", '"quota exceeded"', "BOB labels"),
        **each(["9"], "/scratch/eve/stdout.txt"),
        **each(["15_3", "48"], "Bob", "vis", "#48, #15_3"),
        **each(["48"], "#48", "bob flash_attn", "tune"),
        **each([], "Xid 79", "ann.lee flash_attn", "#4817", "none", SECRET[:6], SECRET, "masked"),
    }
    expected = {
        "jobs": jobs,
        "incidents": jobs,
        "nodes": each(["gpu-017"], *the_job, *the_node) | each(["gpu-017", "gpu-205"], "gpu-205 gpu-017"),
        "outages": each(["gpu-017"], *the_job, *the_node, "xid 48") | each([], SECRET[:6], "gpu-017 firmware"),
        "audit": each(["15_3"], "RITA shard", "slurm-15_3.out") | each([], "#481796", "Xid 48"),
    }

    for section, texts in expected.items():
        assert found(viewer, section, texts) == texts, section


def test_a_limited_viewer_cannot_probe_what_is_hidden_from_them(story):
    Override.objects.update(reason_restricted=True)
    Incident.objects.update(ticket="https://example.org/OPS-7", follow_up="Tell moonshot")
    hidden = each([], "truncated", "OPS-7", "moonshot", SERIAL, "eve", "#9", "eve/stdout.txt", "shards")
    unlimited = each(["15_3"], "moonshot ops-7 truncated")
    owner = signed_in("viewer", slurm_accounts=["vision"], slurm_users=["Ann.Lee"])

    for section in ("jobs", "incidents"):
        expected = hidden | each(["15_3"], "quota") | each(["481796"], "gpu-017")
        answers = {text: owner.get(f"/{section}/", {"q": text}).context["page"].items for text in expected}
        assert {text: len(rows) for text, rows in answers.items()} == {t: len(rows) for t, rows in expected.items()}
        assert found(owner, section, hidden) == hidden
    assert found(signed_in("viewer"), "incidents", unlimited) == unlimited
