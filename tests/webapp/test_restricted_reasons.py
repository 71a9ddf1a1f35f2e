"""The reason for a change to a whole incident may tell of any of its teams."""

from importlib import import_module

import pytest
from django.apps import apps

from reliability.models import AuditEntry, Override
from reliability.review import overrides
from reliability.review.overrides import OverrideInput
from tests.reliability.scenes import attempt, incident_of, job, killed
from tests.webapp.crawling import crawl
from tests.webapp.people import person, signed_in


@pytest.fixture
def rita(cluster, send):
    send(cluster, killed(1, 120, user="bo", account="vision") | job(2, 120))
    rita = person("reviewer", "rita")
    overrides.override(rita, attempt(2), None, "Only about this job")
    overrides.override_incident(rita, incident_of(1), None, "unreleased did it")
    overrides.withdraw_from_incident(rita, incident_of(1), "unreleased did not")
    overrides.override_incident(rita, incident_of(1), OverrideInput("network"), "unreleased ran hot")
    return rita


@pytest.mark.sweep
def test_it_reaches_no_limited_viewer_by_any_page_call_or_export(rita):
    own = [f"/api/v1/overrides/{pk}/" for pk in Override.objects.values_list("pk", flat=True)]
    viewer = signed_in("viewer", slurm_accounts=["speech"])

    visits = crawl(viewer, also=[*own, "/audit/?format=csv", "/incidents/?format=csv", "/jobs/?format=csv"])

    assert [visit.address for visit in visits if "unreleased" in visit.text] == []
    assert any("Only about this job" in visit.text for visit in visits)
    assert not viewer.get("/audit/?q=unreleased").context["page"].items


def test_a_viewer_of_all_jobs_reads_it(rita):
    viewer = signed_in("viewer")
    addresses = [f"/jobs/{attempt(2).pk}/", f"/api/v1/attempts/{attempt(2).pk}/", "/audit/"]

    assert all("unreleased ran hot" in viewer.get(address).text for address in addresses)


def test_a_team_reads_the_reason_for_an_incident_that_is_all_its_own(cluster, send):
    send(cluster, killed(1, 120) | job(2, 120))
    overrides.override_incident(person("reviewer"), incident_of(1), OverrideInput("network"), "The cable was loose")

    viewer = signed_in("viewer", slurm_accounts=["speech"])

    assert "The cable was loose" in viewer.get(f"/api/v1/incidents/{incident_of(1).pk}/?format=markdown").text


def test_the_migration_restricts_the_same_reasons(rita):
    def flags():
        of_overrides = Override.objects.order_by("pk").values_list("reason_restricted", "withdrawal_restricted")
        return [*of_overrides, *AuditEntry.objects.order_by("pk").values_list("reason_restricted")]

    wanted = flags()
    Override.objects.update(reason_restricted=False, withdrawal_restricted=False)
    AuditEntry.objects.update(reason_restricted=False)

    import_module("reliability.migrations.0004_restricted_reasons").restrict_shared_reasons(apps, None)

    assert flags() == wanted
