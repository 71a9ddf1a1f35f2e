"""What people do to nodes is counted as what it was."""

from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.utils import timezone

from ingest.collectors.loop import Collector
from ingest.models import Node
from ingest.outbox.inline import run_due_tasks
from reliability.models import Incident, NodeAction, Outage, OutageEdit
from tests.ingest.node_files import sinfo
from tests.reliability.drains.test_actions import XID
from tests.webapp.cli.running import run
from tests.webapp.people import signed_in, with_token


def ago(**time):
    return (timezone.now() - timedelta(**time)).replace(microsecond=0).isoformat()


@pytest.fixture
def api(cluster, send):
    send(cluster, {"nodes.csv": "node,gpus\ngpu-[01-04],8\n"})
    client = with_token("reviewer")

    def api(address, **body):
        answer = (
            client.post(f"/api/v1/{address}", body, "application/json") if body else client.get(f"/api/v1/{address}")
        )
        run_due_tasks()
        return answer.json()

    return api


@pytest.fixture
def collect(wire):
    """Carries out what was asked for, and returns the reasons that the scheduler was given."""

    def collect():
        reasons = []
        wire.run(
            Collector("slurm", lambda _: None, handle_action=lambda order: reasons.append(order.reason) or "Done.")
        )
        return reasons

    return collect


def counted():
    return list(Outage.objects.order_by("start").values_list("kind", flat=True)), Incident.objects.failures().count()


def status(api):
    return api("nodes/?name=gpu-01")["results"][0]["status"]


def excluded(api):
    return api("clusters/alpha/exclusions/")["nodes"]


def table(start, end, reason, state=""):
    return {"outages.csv": f'node,start,end,state,reason\ngpu-01,{start},{end},{state},"{reason}"\n'}


def xid(time):
    return {"syslog/gpu-01.log": f"{time} gpu-01 {XID}"}


@pytest.mark.parametrize("shown_by", ["sinfo", "kubernetes"])
@pytest.mark.parametrize(
    ("reason", "said", "expected"),
    [
        ("GPU benchmark that failed last week", {"planned": True}, (["planned"], 0)),
        ("Firmware upgrade broke it", {"planned": False}, (["fault"], 1)),
        ("For the vision team", {}, (["planned"], 0)),
        ("Lend its GPUs out", {}, (["planned"], 0)),
        ("Fan is loud", {}, (["fault"], 1)),
    ],
)
def test_a_drain_is_a_failure_only_if_it_is_for_a_fault(api, collect, cluster, send, shown_by, reason, said, expected):
    api("actions/", cluster="alpha", node="gpu-01", kind="drain", reason=reason, **said)
    [given] = collect()

    cut = {"sinfo.txt": sinfo(timezone.now(), "drained", reason=given[:20], since=ago(seconds=0)[:19])}
    send(cluster, cut if shown_by == "sinfo" else table(ago(seconds=0), "", given, "DRAIN"))

    assert counted() == expected


def test_the_drain_form_asks_and_tells_the_scheduler(api, collect):
    reviewer, page = signed_in("reviewer"), f"/nodes/{Node.objects.get(name='gpu-01').pk}/"
    assert "Is it a fault, or planned?" in reviewer.get(page).text

    reviewer.post(f"{page}drain/", {"reason": "Demo", "purpose": "planned"})

    assert collect()[0].startswith("Planned: Demo (Firstfault, ")


def test_a_cordon_with_no_reason_is_no_failure(api, cluster, send):
    send(cluster, table(ago(hours=3), ago(hours=1), "Cordoned", "DRAIN"))

    assert counted() == (["planned"], 0)


@pytest.mark.parametrize("order", [1, -1])
def test_a_cordon_that_follows_a_fault_is_its_repair(api, cluster, send, order):
    for files in [xid(ago(hours=4)), table(ago(hours=3), ago(hours=1), "Cordoned", "DRAIN")][::order]:
        send(cluster, files)

    assert (counted(), status(api)) == ((["fault"], 1), "up")


@pytest.mark.parametrize("has_collector", [True, False])
@pytest.mark.parametrize("source", ["reviewer", "table"])
def test_a_node_that_is_down_by_hand_is_excluded_until_it_is_returned(
    api, collect, cluster, send, source, has_collector
):
    if has_collector:
        collect()
    if source == "table":
        send(cluster, table(ago(hours=2), "", "PSU"))
    else:
        api("outages/", cluster="alpha", nodes="gpu-01", start=ago(hours=2), reason="PSU")
    assert (status(api), excluded(api)) == ("fault", ["gpu-01"])
    assert "Return to service" in signed_in("reviewer").get(f"/nodes/{Node.objects.get(name='gpu-01').pk}/").text

    api("actions/", cluster="alpha", node="gpu-01", kind="return")
    if has_collector:
        collect()

    assert (status(api), excluded(api), Incident.objects.get().end is None) == ("up", [], False)


def test_an_earlier_return_does_not_end_an_outage_that_is_added_afterwards(api, collect):
    api("actions/", cluster="alpha", node="gpu-01", kind="return")
    collect()

    api("outages/", cluster="alpha", nodes="gpu-01", start=ago(hours=2), reason="PSU")

    assert status(api) == "fault"


def test_a_return_from_before_the_upgrade_ends_an_added_outage_at_the_rebuild(api, cluster):
    [added] = api("outages/", cluster="alpha", nodes="gpu-01", start=ago(hours=2), reason="PSU")
    done = {"kind": "return", "status": "done", "finished_at": timezone.now()}
    NodeAction.objects.create(cluster=cluster, node_id=added["node_id"], **done)
    OutageEdit.objects.update(created_at=timezone.now())

    import_module("reliability.migrations.0003_planned_drains").date_edits(apps, None)
    run("rebuild")

    assert Outage.objects.get().end == done["finished_at"]


@pytest.mark.parametrize("by", ["reviewer", "pattern"])
def test_a_finished_repair_that_is_marked_as_planned_is_still_a_repair(api, cluster, send, by):
    send(cluster, xid(ago(hours=4)) | table(ago(hours=3), ago(hours=1), "Tray swap"))

    if by == "pattern":
        api("reason-patterns/", cluster="alpha", pattern="tray swap", kind="planned")
    else:
        api("outages/reclassify/", ids=[Outage.objects.get().pk], kind="planned", reason="It was announced.")

    assert (Outage.objects.get().kind, status(api), excluded(api)) == ("planned", "up", [])


def test_maintenance_does_not_clear_a_suspect_node(api, cluster, send):
    send(cluster, xid(ago(hours=4)) | table(ago(hours=3), ago(hours=1), "Planned: PDU work"))

    assert (status(api), excluded(api)) == ("suspect", ["gpu-01"])


def test_a_reviewer_cannot_put_a_fault_in_the_future(api):
    where, tomorrow = {"cluster": "alpha", "nodes": "gpu-01", "reason": "PSU"}, ago(days=-1)
    [fault] = api("outages/", start=ago(hours=2), **where)
    [plan] = api("outages/", start=tomorrow, kind="planned", **where | {"nodes": "gpu-02"})

    answers = [
        api("outages/", start=tomorrow, **where),
        api("outages/", start=ago(hours=1), end=tomorrow, **where),
        api("outages/correct/", ids=[fault["id"]], start=tomorrow, reason="A slip"),
        api("outages/correct/", ids=[fault["id"]], end=tomorrow, reason="A guess"),
        api("outages/reclassify/", ids=[plan["id"]], kind="fault", reason="A slip"),
    ]

    assert ["in the future" in answer["detail"] for answer in answers] == [True] * 5
    assert counted() == (["fault", "planned"], 1)


def test_a_tables_row_that_lies_in_the_future_is_planned(api, cluster, send):
    send(cluster, table(ago(days=-3), ago(days=-4), "PDU work"))

    assert counted() == (["planned"], 0)
