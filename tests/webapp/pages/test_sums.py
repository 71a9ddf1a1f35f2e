"""Every figure opens the rows that add up to it. tests/browser/test_sums.py holds the whole demo to the same."""

from itertools import pairwise

import pytest
import time_machine
from pytest import approx  # noqa: PT013

from ingest.models import Attempt
from ingest.outbox.inline import run_due_tasks
from reliability.metrics.intervals import Interval
from reliability.models import Incident, LossEntry
from reliability.reports import drafts
from reliability.retention import RetentionPolicy, prune
from reliability.review.overrides import OverrideInput, confirm, override
from reliability.runs.updates import rebuild_runs
from tests.reliability.figures.training import first_attempt, record, second_attempt, together, worked_example
from tests.reliability.scenes import DAY, HOUR, at, outage, xid
from tests.webapp.people import person, signed_in
from tests.webapp.sums import check_sums
from webapp.figures.lists import LISTS

DAYS = "from=2026-03-02&to=2026-03-04"


@pytest.fixture
def history(cluster, send):
    """A crash, a time limit, a failure across midnight, a job with no owner, a dismissed fault, and four outages."""
    timed_out = together(first_attempt(3, "TIMEOUT", user="cy", on="n3"), second_attempt(3, user="cy", on="n3"))
    files = worked_example() | xid("gpu-05", 195.2) | timed_out | xid("n2", 900)
    files |= record(2, DAY - 60, DAY + 10, "NODE_FAIL", user="bob", gpus=8, on="n1") | xid("n1", DAY + 9)
    files["jobs.csv"] = f"job,state,start,end,gpus\n4,FAILED,{at(500).isoformat()},{at(520).isoformat()},4\n"
    files["nodes.csv"] = "node,gpus,rack\nn[0-1],8,r1\nn2,8,r2\nn3,8,\n"
    files["topology.conf"] = "BlockName=b1 Nodes=n[1-2]\n"
    send(cluster, files)
    for node, *times in (("n0", -HOUR, 2 * HOUR), ("n3", 20 * HOUR, 21 * HOUR), ("n1", DAY + 11, None)):
        outage(cluster, node, *times)
    outage(cluster, "n0", 23 * HOUR, 26 * HOUR, "planned")
    Incident.objects.filter(node_list="n2").update(dismissed=True, is_failure=False)
    confirm(person("reviewer"), Attempt.objects.get(job="2"))
    with time_machine.travel(at(DAY + 10 * HOUR), tick=False):
        yield


@pytest.fixture
def viewer(history):
    return signed_in("viewer")


@pytest.mark.sweep
def test_every_figure_of_the_pages_and_reports_is_the_sum_of_its_rows(cluster, viewer):
    window = Interval(at(0).timestamp(), at(2 * DAY).timestamp())
    whole, own = (drafts.draft(None, cluster, window, account)[0] for account in ("", "bob-lab"))
    drafts.publish(None, whole)
    narrowed = [
        "/reliability/?from=2026-03-02T03:20&to=2026-03-03T00:05&size=60",
        f"/reliability/split/?{DAYS}&by=rack",
    ]

    reached = check_sums(
        viewer, "/", f"/reliability/?{DAYS}", *narrowed, f"/reports/{whole.pk}/", f"/reports/{own.pk}/"
    )

    assert {name for name, _ in reached} == {one.name for one in LISTS}
    assert ("losses", "gpu_hours") in check_sums(signed_in("viewer", slurm_users=["bob"]), "/")
    assert ("repairs", "count") in check_sums(viewer, f"/reliability/?{DAYS}&every=week&block=b1")


def ledger(client, **filters):
    """Every row, one to a page."""
    answer = client.get("/api/v1/losses/", {"limit": 1, **filters}).json()
    rows, total = answer["results"], answer["total"]
    while answer["next"]:
        answer = client.get(answer["next"]).json()
        rows += answer["results"]
    assert (total["count"], total["gpu_hours"]) == (len(rows), approx(sum(row["gpu_hours"] for row in rows)))
    return rows


def losses_agree(client, *minutes):
    for start, end in pairwise(minutes):
        window = {"cluster": "alpha", "from": at(start).isoformat(), "to": at(end).isoformat()}
        figures, rows = client.get("/api/v1/reliability/", window).json(), ledger(client, **window)
        lost = figures["gpu_hours_lost"]["jobs_by_sub_domain"]
        added_up = {name: sum(row["gpu_hours"] for row in rows if row["sub_domain"] == name) for name in lost}
        assert (added_up, {row["sub_domain"] for row in rows}) == (approx(lost), set(lost))
        assert sum(cause["gpu_hours"] for cause in figures["losses_by_cause"]) == approx(sum(lost.values()))
    return lost


def test_the_ledger_adds_up_for_any_window_and_viewer_and_follows_every_change(cluster, viewer):
    week = {"from": "2026-03-02", "to": "2026-03-09"}

    def causes():
        return [(row["job"], row["cause"], row["gpu_hours"]) for row in ledger(viewer, **week)]

    losses_agree(viewer, 0, 150.25, 200, DAY, DAY + 5, 3 * DAY)
    assert losses_agree(viewer, 0, 2 * DAY) == approx({"hardware": 99, "scheduler": 95, "unattributed": 4 / 3})
    assert losses_agree(signed_in("viewer", slurm_accounts=["bob-lab"]), 0, DAY) == approx({"hardware": 8 * 20 / 60})
    [limit] = ledger(viewer, **week, sub_domain="scheduler")
    assert [limit[name] for name in ("cause", "incident", "lost_work", "recovery")] == ["time_limit", None, 60, 35]
    assert (ledger(viewer, **week, sub_domain="none"), len(ledger(viewer, **week, account="(none)"))) == ([], 1)

    rita = person("reviewer")
    override(rita, Attempt.objects.get(job="1", number=1), OverrideInput("hardware", "leak"), "Only its cause.")
    override(rita, Attempt.objects.get(job="2"), OverrideInput("none"), "It was a drill.")
    run_due_tasks()
    changed = causes()
    assert sorted(changed) == [("1", "leak", 95), ("3", "time_limit", 95), ("4", "unknown", approx(4 / 3))]

    cluster.streams.update(updated_at=at(-9 * DAY))
    with time_machine.travel(at(30 * DAY)):
        assert list(prune(cluster, RetentionPolicy(days=1, size=0)))
        LossEntry.objects.update(recovery=1)
        rebuild_runs(cluster.pk)
        run_due_tasks()
    assert causes() == changed
    losses_agree(viewer, 0, 200, 2 * DAY)


def test_the_lists_page_both_ways_and_name_what_they_refuse(viewer):
    first = viewer.get(f"/api/v1/losses/?{DAYS}&limit=3").json()
    second = viewer.get(first["next"]).json()
    limited = signed_in("viewer", slurm_users=["bob"])

    assert (first["previous"], second["next"], viewer.get(second["previous"]).json()) == (None, None, first)
    assert viewer.get(f"/api/v1/losses/?{DAYS}&cursor=nonsense").status_code == 404
    assert viewer.get(f"/reliability/losses/?{DAYS}&before=1_{'9' * 400}").status_code == 200
    for address, words in {
        "/api/v1/losses/?colour=red": "no such filter",
        "/api/v1/repairs/?kind=slow": "one of finished, open",
        "/reliability/repairs/?user=bob": "about nodes",
        "/reliability/losses/?cause=%00": "Null characters",
        "/api/v1/reliability/?rack=r1&user=bob": "serve all jobs",
    }.items():
        answer = viewer.get(address)
        assert (answer.status_code, words in answer.text) == (400, True), address
    assert {
        limited.get(f"{root}/{name}/").status_code
        for root in ("/api/v1", "/reliability")
        for name in ("repairs", "downtime")
    } == {403}
    assert limited.get("/api/v1/reliability/?by=rack").status_code == 400


def test_the_figures_of_a_rack_or_block_are_those_of_its_nodes(viewer):
    racks, blocks = (viewer.get(f"/api/v1/reliability/?{DAYS}&by={by}").json()["places"] for by in ("rack", "block"))
    alone = viewer.get(f"/api/v1/reliability/?{DAYS}&rack=r1").json()

    assert [(one["name"], one["failures"], one["mttr_hours"]) for one in racks] == [
        ("", 2, 1),
        ("r1", 1, 3),
        ("r2", 0, None),
    ]
    assert [(one["name"], one["failures"], one["repairs"]) for one in blocks] == [("", 2, 2), ("b1", 1, 0)]
    assert (alone["failures"], alone["gpu_hours_lost"]["jobs"], alone["goodput"]["ratio"]) == (1, 4, None)
    # Two nodes for 34 hours, less a repair, planned work, and the outage that is still open.
    assert alone["mtbf"]["gpu_hours"] == approx(racks[1]["mtbf_gpu_hours"]) == 8 * (68 - 2 - 3 - 589 / 60)
