"""A rule's page, and the calls that give the same rows."""

from datetime import UTC, date, datetime
from importlib import import_module

import pytest
from django.apps import apps

from attribution.times import PLACEHOLDER_YEAR
from ingest.models import CitedSymptom, Stream
from reliability.rules.matches import _dated
from tests.reliability.scenes import DAY, IMPORT_ERROR, attempt, job, kernel, killed, xid
from tests.webapp.pages.test_csv_export import rows_of
from tests.webapp.people import signed_in

SECRET = "hf_" + "Zq7" * 10


@pytest.fixture
def story(cluster, send):
    files = killed(1, 120) | killed(2, DAY, "gpu-02", user="zelda", account="unreleased")
    files |= xid("gpu-02", 10) | kernel("gpu-09", 3 * DAY, f"NVRM: Xid (PCI:0000:4c:00): 79, name={SECRET}")
    send(cluster, files | xid("gpu-07", 5, code=999) | job(3, 2 * DAY, "gpu-03", error=IMPORT_ERROR))


def matched(client, symptom):
    """The jobs and the nodes, if the page and the calls agree."""
    page = client.get(f"/rules/?symptom={symptom}").context
    jobs, nodes = [one.attempt.job for one in page["page"].items], [(n.node, n.matches) for n in page["node_lines"]]
    called = [client.get(f"/api/v1/rules/{call}/?symptom={symptom}").json() for call in ("attempts", "nodes")]
    assert [row["job"] for row in called[0]["results"]] == jobs
    assert [(row["node"], row["matches"]) for row in called[1].get("results", ())] == nodes
    return jobs, nodes


def test_a_rules_page_lists_its_jobs_and_nodes_and_opens_each_line(story, viewer):
    output, syslog = (Stream.objects.get(path=path).pk for path in ("slurm-3.out", "syslog/gpu-02-1439/messages"))
    page = viewer.get("/rules/?symptom=xid.79").text

    assert matched(viewer, "xid.79") == (["2", "1"], [("gpu-09", 1), ("gpu-02", 2), ("gpu-01", 1)])
    assert matched(viewer, "xid.other") == matched(viewer, "xid.999") == ([], [("gpu-07", 1)])
    assert f'href="/logs/{syslog}/?line=1"' in page
    assert f"/logs/{output}/?line=4&amp;attempt=" in viewer.get("/rules/?symptom=python.import_failed").text
    assert SECRET not in page + viewer.get("/api/v1/rules/nodes/?symptom=xid.79").text
    assert [len(rows_of(viewer.get(f"/rules/?symptom=xid.79&format=csv&of={of}"))) for of in ("", "nodes")] == [2, 3]
    assert matched(viewer, "xid.79&cluster=beta") == ([], [])
    for address in ("/rules/", "/api/v1/rules/attempts/", "/api/v1/rules/nodes/"):
        assert viewer.get(f"{address}?symptom=nothing").status_code == 404


def test_a_limited_viewer_sees_its_own_jobs_and_no_nodes_log(story):
    owner = signed_in("viewer", slurm_accounts=["speech"])
    page = owner.get("/rules/?symptom=xid.79").text

    assert matched(owner, "xid.79") == (["1"], [])
    assert [text for text in ("zelda", "gpu-02", "gpu-09", 'href="/logs/') if text in page] == []
    assert rows_of(owner.get("/rules/?symptom=xid.79&format=csv&of=nodes")) == []
    CitedSymptom.objects.update(role="context")
    assert (matched(owner, "xid.79"), matched(owner, "python.import_failed")) == (([], []), (["3"], []))


def test_the_list_follows_a_new_diagnosis_and_an_upgrade_fills_it_alike(story, cluster, send):
    def rows():
        return sorted(CitedSymptom.objects.values_list(*(f.attname for f in CitedSymptom._meta.fields[1:])))

    send(cluster, {"slurm-3.out": "[rank0]: KeyError: 'labels'\n"} | xid("gpu-03", 2 * DAY - 1))
    kept = rows()
    CitedSymptom.objects.all().delete()
    import_module("ingest.migrations.0012_index_citations").index_citations(apps, None)

    assert [row[2] for row in kept if row[0] == attempt(3).pk].count("xid.79") == 1
    assert len(kept) == len({row[:3] for row in kept})
    assert rows() == kept


def test_days_without_a_year_keep_their_order_over_new_year():
    near = datetime(2026, 1, 2, tzinfo=UTC)

    assert [_dated(date(PLACEHOLDER_YEAR, *day), near) for day in ((12, 30), (1, 3))] == [
        date(2025, 12, 30),
        date(2026, 1, 3),
    ]
