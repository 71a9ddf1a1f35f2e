from datetime import timedelta

import pytest
from django.utils import timezone

from ingest.collectors.commands import CommandError
from ingest.collectors.loop import Collector
from ingest.collectors.slurm.nodes import Scontrol
from reliability.drains.actions import NOT_TAKEN
from reliability.models import AuditEntry, Incident, NodeAction
from tests.services.site import wait_for
from tests.webapp.people import bearing, with_token

XID = "kernel: NVRM: Xid (PCI:0000:4c:00): 79, GPU has fallen off the bus.\n"


class Slurm:
    def __init__(self, wire):
        self.wire, self.updates = wire, []
        self.states = {"GPU-01": "mixed", "gpu-02": "drained"}

    def run(self, arguments, _):
        if arguments[0] == "scontrol":
            self.updates.append(arguments[2:])
        return "".join(f"{node} {state}\n" for node, state in self.states.items())

    def collect(self, scontrol=None):
        self.wire.run(Collector("slurm", lambda _: None, handle_action=scontrol or Scontrol(self.run)))


@pytest.fixture
def slurm(wire):
    return Slurm(wire)


@pytest.fixture
def reviewer(cluster, send):
    send(cluster, {"nodes.csv": "node,gpus\ngpu-[01-40],8\nall,8\n"})
    return with_token("reviewer")


def ask(client, kind="drain", node="gpu-01", reason="Xid 79"):
    body = {"cluster": "alpha", "node": node, "kind": kind, "reason": reason}
    return client.post("/api/v1/actions/", body, "application/json")


def breaks(send, cluster, *nodes, minutes_ago=(5, 20, 35, 50)):
    for node, minutes in zip(nodes, minutes_ago, strict=False):
        time = timezone.now() - timedelta(minutes=minutes)
        send(cluster, {f"syslog/{node}.log": f"{time.isoformat()} {node} {XID}"})


def excluded(client):
    return client.get("/api/v1/clusters/alpha/exclusions/?format=text").content.decode()


def test_a_drain_is_carried_out_once_under_slurms_own_name_and_audited(reviewer, slurm):
    assert ask(reviewer, reason='Xid 79\n"State=DOWN"').status_code == 201

    slurm.collect()
    slurm.collect()

    assert slurm.updates == [
        ["NodeName=GPU-01", "State=DRAIN", "Reason=Xid 79  State=DOWN  (Firstfault, token a-reviewer)"]
    ]
    assert reviewer.get("/api/v1/actions/?node=gpu-01").json()["results"][0]["status"] == "done"
    assert list(AuditEntry.objects.order_by("pk").values_list("action", "actor")) == [
        ("node.drain_requested", "token a-reviewer"),
        ("node.drain_done", "token collector-alpha"),
    ]


def test_a_collector_without_the_flag_takes_nothing_and_the_request_expires(reviewer, wire, slurm, later):
    ask(reviewer)
    wire.run(lambda _: None)
    assert NodeAction.objects.get().status == "requested"

    later(hours=7)
    slurm.collect()

    assert (slurm.updates, NodeAction.objects.get().result) == ([], NOT_TAKEN)


@pytest.mark.parametrize(
    ("kind", "node", "status", "result"),
    [
        ("drain", "all", "failed", "Slurm has no nodes named all."),
        ("drain", "gpu-02", "done", "gpu-02 was drained already, and keeps its reason."),
        ("return", "gpu-01", "done", "GPU-01 was in service already."),
    ],
)
def test_scontrol_is_not_run_where_it_would_do_harm(reviewer, slurm, kind, node, status, result):
    ask(reviewer, kind, node)

    slurm.collect()

    assert (slurm.updates, *NodeAction.objects.values_list("status", "result").get()) == ([], status, result)


@pytest.mark.parametrize("passes", [True, False])
def test_a_node_returns_only_if_its_check_passes(reviewer, slurm, passes):
    def check(node):
        if not passes:
            raise CommandError("diag failed with status 1")
        return ""

    ask(reviewer, "return", "gpu-02", "")
    scontrol = Scontrol(slurm.run, check)

    wait_for(lambda: slurm.collect(scontrol) or not NodeAction.objects.pending().exists())

    assert slurm.updates == [["NodeName=gpu-02", "State=RESUME"]] * passes
    assert NodeAction.objects.get().status == ("done" if passes else "failed")


def test_a_request_can_be_withdrawn_and_none_is_doubled(reviewer, slurm):
    first = ask(reviewer).json()
    assert "already requested" in ask(reviewer, "return").json()["detail"]

    assert reviewer.post(f"/api/v1/actions/{first['id']}/withdraw/").json()["status"] == "withdrawn"
    slurm.collect()

    assert slurm.updates == []


def report(wire, *results):
    """One exchange with the collector. Returns the ids of its orders."""
    address = "/api/v1/clusters/alpha/feeds/slurm/actions/"
    answer = bearing(wire.token).post(address, {"results": results}, "application/json")
    return [order["id"] for order in answer.json()["orders"]]


@pytest.mark.parametrize(
    ("done", "status", "words"),
    [(None, "withdrawn", "may or may not"), (True, "done", "too late"), (False, "withdrawn", "not carried out")],
)
def test_a_drain_whose_collector_died_is_cancelled_and_what_it_did_is_recorded_once(
    reviewer, wire, slurm, done, status, words
):
    pk = ask(reviewer).json()["id"]
    slurm.collect(lambda _: None)
    pending = [reviewer.get(f"/api/v1/actions/?pending={flag}").json()["results"] for flag in ("true", "false")]
    assert ([one["status"] for one in pending[0]], pending[1]) == (["taken"], [])

    answers = [reviewer.post(f"/api/v1/actions/{pk}/withdraw/").status_code for _ in range(2)]
    assert (answers, excluded(reviewer)) == ([200, 400], "\n")
    results = [] if done is None else [{"id": pk, "done": done, "detail": "So it went."}]
    orders = [report(wire, *results) for _ in range(2)]

    action = NodeAction.objects.get()
    assert (orders, action.status, words in action.result) == ([[], []], status, True)
    assert AuditEntry.objects.count() == 2 + len(results)


def test_a_return_that_is_reported_late_is_no_repair_of_a_fault_that_came_after_it(
    reviewer, wire, slurm, cluster, send, later
):
    pk = ask(reviewer, "return", reason="").json()["id"]
    slurm.collect(lambda _: None)
    later(hours=7)
    later(hours=1)
    breaks(send, cluster, "gpu-01")

    report(wire, {"id": pk, "done": True, "detail": "It is back."})

    assert (NodeAction.objects.get().status, excluded(reviewer)) == ("done", "gpu-01\n")


def test_bad_requests_are_refused(reviewer, cluster):
    assert "Give a reason" in ask(reviewer, reason=" ").json()["detail"]
    assert "no node named gpu-99" in ask(reviewer, node="gpu-99").json()["node"][0]
    assert {ask(with_token(*role)).status_code for role in (["viewer"], ["ingest", cluster])} == {403}


def test_exclusions_follow_open_node_faults(reviewer, cluster, send, slurm):
    assert excluded(reviewer) == "\n"
    breaks(send, cluster, "gpu-01", "gpu-02", "gpu-03", "login-1")
    assert excluded(reviewer) == "gpu-[01-03]\n"

    Incident.objects.filter(node_list="gpu-03").update(status="resolved")
    ask(reviewer, "return", "gpu-02")
    slurm.collect()

    assert reviewer.get("/api/v1/clusters/alpha/exclusions/").json() == {"hostlist": "gpu-01", "nodes": ["gpu-01"]}


def test_a_users_exception_excludes_no_node(reviewer, cluster, send):
    crash = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\nKeyError: 1\n'

    send(cluster, {"sacct.txt": "JobID|State|NodeList\n7|FAILED|gpu-01\n", "slurm-7.out": crash})

    assert (Incident.objects.count(), excluded(reviewer)) == (1, "\n")


def drained():
    return sorted(NodeAction.objects.filter(automatic=True).values_list("node__name", flat=True))


def test_nothing_is_drained_automatically_by_default(reviewer, cluster, send, later):
    breaks(send, cluster, "gpu-01")
    later(minutes=2)

    assert drained() == []


@pytest.mark.parametrize(
    ("per_hour", "percent", "reason"),
    [(2, 50, "cap of 2 automatic drains an hour"), (9, 5, "3 of 41 nodes would be out of service")],
)
def test_automatic_drains_stop_at_either_cap_and_say_so(
    reviewer, cluster, send, settings, later, per_hour, percent, reason
):
    settings.AUTO_DRAIN_CLUSTERS, settings.AUTO_DRAIN_PER_HOUR, settings.AUTO_DRAIN_PERCENT = (
        ["alpha"],
        per_hour,
        percent,
    )

    breaks(send, cluster, "gpu-01", "gpu-02", "gpu-03")
    later(minutes=2)

    assert len(drained()) == 2
    assert reason in AuditEntry.objects.get(action="node.drain_withheld").reason
    assert AuditEntry.objects.filter(action="node.drain_requested", actor="Firstfault").count() == 2


def test_neither_an_old_fault_nor_what_a_job_prints_drains_a_node(reviewer, cluster, send, settings, later):
    settings.AUTO_DRAIN_CLUSTERS = ["alpha"]
    now = timezone.now().isoformat()
    breaks(send, cluster, "gpu-01", minutes_ago=[600])
    record = f"JobID|State|End|NodeList\n7|FAILED|{now}|gpu-02\n"
    send(
        cluster, {"sacct.txt": record, "slurm-7.out": "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"}
    )

    later(minutes=2)

    assert (excluded(reviewer), drained()) == ("gpu-[01-02]\n", [])


def test_an_automatic_drain_that_a_person_withdrew_is_not_asked_for_again(reviewer, cluster, send, settings, later):
    settings.AUTO_DRAIN_CLUSTERS = ["alpha"]
    breaks(send, cluster, "gpu-01")
    later(minutes=2)
    reviewer.post(f"/api/v1/actions/{NodeAction.objects.get().pk}/withdraw/")

    breaks(send, cluster, "gpu-02", minutes_ago=[30])
    later(minutes=2)

    assert drained() == ["gpu-01", "gpu-02"]
