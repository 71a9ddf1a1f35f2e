from functools import cache

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from ingest.demo.loader import DemoError, load_demo, remove_demo
from ingest.demo.scenarios import GPU_STILL_LOST, LEASE_REVOKED, ScenarioScope
from ingest.demo.simulator import simulate
from ingest.models import Attempt, Cluster, Stream, UploadFile
from reliability.models import Incident, Message, Outage, Override, Report, Tracker
from reliability.rules.proposals import proposals
from webapp.cli.main import main

pytestmark = pytest.mark.django_db


@cache
def shortened(now):
    """The last job of each way to end, the one whose syslog is late, and the one that left its GPU dead."""
    history = simulate(now)
    kept = {each.scenario.name: each for each in history.attempts}
    dead = kept[GPU_STILL_LOST.name].occurrence.node
    special = (each for each in history.attempts if each.occurrence.logged_late or each.occurrence.node == dead)
    jobs = {each.job for each in (*kept.values(), *special)}
    attempts = [each for each in history.attempts if each.job in jobs or each.scenario is LEASE_REVOKED]
    occurrences = [None, *history.idle_faults, *(occurrence for each in attempts for occurrence in each.occurrences())]
    return replace(history, attempts=attempts, outages=[out for out in history.outages if out.cause in occurrences])


@pytest.mark.sweep
def test_the_engine_finds_what_the_simulator_planted_and_the_demo_can_be_removed(monkeypatch):
    monkeypatch.setattr("ingest.demo.loader.simulate", shortened)
    loaded = CliRunner().invoke(main, ["demo", "load"])
    attempts = shortened(Cluster.objects.get(simulated=True).created_at).attempts
    found = {(each.job, each.start): each.diagnosis.answer for each in Attempt.objects.select_related("diagnosis")}

    assert loaded.stdout == f"The simulated cluster has {len(attempts)} attempts.\n"
    assert {(file.result, *file.warnings) for file in UploadFile.objects.all()} == {("new",)}
    assert [each.job for each in attempts if not agrees(found[each.job, each.start], each)] == []
    (late,) = (each for each in attempts if each.occurrence.logged_late)
    first, *_, last = Attempt.objects.get(job=late.job).diagnoses.order_by("pk")
    assert (first.answer.sub_domain, last.answer.sub_domain) == ("unattributed", "hardware")
    assert set(Outage.objects.values_list("recorded_kind", "kind")) == {(k, k) for k in Outage.Kind} | {
        ("fault", "neither")
    }
    assert set(Override.objects.values_list("author", "confirms")) == {
        ("Simulated reviewer", yes) for yes in (True, False)
    }
    assert set(Incident.objects.exclude(component="").values_list("component", flat=True)) == {"rack03", "datasets-2"}
    assert [(one.draft.title, one.draft.sub_domain, one.jobs) for one in proposals()] == [
        ("Data cache revoked a lease", "storage", 3)
    ]
    assert [report.status for report in Report.objects.order_by("start")] == [*["published"] * 3, "draft"]
    mail = Message.objects.filter(notice__isnull=False)
    assert set(mail.values_list("status", flat=True)) == {"withheld"}
    assert {one.advice["sub_domain"] for one in mail} >= {"application", "hardware"}
    assert list(Tracker.objects.values_list("kind", flat=True)) == ["simulated"]

    CliRunner().invoke(main, ["demo", "remove"])
    assert (Cluster.objects.count(), Attempt.objects.count(), Stream.objects.count()) == (0, 0, 0)
    assert not Tracker.objects.exists()


def agrees(answer, attempt):
    scenario = attempt.scenario
    on_one_node = scenario.scope is ScenarioScope.NODE and not scenario.second
    return answer.sub_domain == scenario.sub_domain and (not on_one_node or answer.nodes == (attempt.occurrence.node,))


def test_a_second_start_does_not_load_the_demo_again():
    assert (load_demo(), load_demo(), load_demo(again=True)) == (True, False, False)


def test_a_removed_demo_stays_removed_until_someone_asks_for_it():
    load_demo()

    assert (remove_demo(), remove_demo(), load_demo(), load_demo(again=True)) == (True, False, False, True)


def test_a_real_cluster_named_demo_is_left_alone():
    real = Cluster.objects.create(name="demo")

    assert (load_demo(), remove_demo(), real.outbox.count()) == (False, False, 0)
    with pytest.raises(DemoError, match="A real cluster is named demo"):
        load_demo(again=True)
