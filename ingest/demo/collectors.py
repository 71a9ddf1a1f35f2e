"""What the simulated cluster's collectors report, and how its scheduler answers a drain or a return."""

from datetime import timedelta
from io import BytesIO

from django.utils import timezone

from ingest.collectors.messages import ActionOrder, ActionResult, FeedStatus
from ingest.demo.plan import nodes_between
from ingest.feeds.health import record_contact
from ingest.models import Cluster, Feed
from ingest.readers.nodes.records import is_drained, needs_reason, runs_a_job
from ingest.uploads import IncomingFile, accept_upload

LOGIN_NODE = "login-01"
LIVE_NODES = nodes_between(247, 249)
QUIET_NODE = "gpu-250"  # it was switched off for the repair of its lost GPU
QUIET_FOR = timedelta(hours=30)
# They stop whenever the server does, which must not make them quiet or the figures incomplete.
NEXT_CONTACT_SECONDS = 10**7


def make_contact(cluster: Cluster, *, is_repaired: bool) -> Feed:
    """Returns the Slurm collector's feed. The quiet node's collector comes back once the node is repaired."""
    if not cluster.feeds.exists():
        last = cluster.created_at - QUIET_FOR
        times = {"first_contact": last, "last_contact": last, "quiet_at": last + timedelta(minutes=15)}
        cluster.feeds.create(name=QUIET_NODE, kind="node", host=QUIET_NODE, **times)
        cluster.feeds.create(name="slurm", kind="slurm", first_contact=cluster.created_at)
    for node in (*LIVE_NODES, QUIET_NODE) if is_repaired else LIVE_NODES:
        record_contact(cluster.pk, node, FeedStatus("node", node, next_contact_seconds=NEXT_CONTACT_SECONDS))
    slurm = FeedStatus("slurm", LOGIN_NODE, next_contact_seconds=NEXT_CONTACT_SECONDS, acts=True)
    return record_contact(cluster.pk, "slurm", slurm)


def carry_out(feed: Feed, order: ActionOrder) -> ActionResult:
    """The node's new state arrives as a snapshot of sinfo, as it would from a real cluster."""
    node, now = feed.cluster.nodes.get(name=order.node), timezone.now().isoformat(timespec="seconds")
    if order.kind == "drain":
        if is_drained(node.state):
            return ActionResult(order.id, True, f"{node} was drained already, and keeps its reason.")
        state, detail = "draining" if runs_a_job(node.state) else "drained", f"{node} takes no new jobs."
        row = f"{node}|{state}|{now}|{order.reason}"
    elif needs_reason(node.state):
        state, detail = "allocated" if runs_a_job(node.state) else "idle", f"{node} is back in service."
        row = f"{node}|{state}|Unknown|none"
    else:
        return ActionResult(order.id, True, f"{node} was in service already.")
    snapshot = BytesIO(f"{now}\nNODELIST|STATE|TIMESTAMP|REASON\n{row}\n".encode())
    accept_upload(feed.cluster, [IncomingFile(f"slurm/sinfo-{order.id}.txt", snapshot)], sender="simulator", feed=feed)
    return ActionResult(order.id, True, detail)
