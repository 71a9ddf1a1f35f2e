"""Small histories of a cluster, as the files that tell of them. Times are minutes after 2 March 2026, 00:00."""

from datetime import UTC, datetime, timedelta

from django.db import transaction

from ingest.clusters import ensure_nodes
from ingest.models import Attempt
from ingest.outbox.entries import enqueue
from ingest.outbox.inline import run_due_tasks
from reliability.incidents.summaries import update_summaries
from reliability.models import Incident, Outage
from tests.webapp.pages.evidence import HEADER, traceback

MIDNIGHT = datetime(2026, 3, 2, tzinfo=UTC)
HOUR, DAY = 60, 24 * 60
IMPORT_ERROR = "ModuleNotFoundError: No module named 'flash_attn'"


def at(minute):
    return MIDNIGHT + timedelta(minutes=minute)


def job(id, end, on="gpu-01", user="ann", account="speech", state="FAILED", name="train", ran=HOUR, error=None):
    start, stop = (f"{at(minute):%Y-%m-%dT%H:%M:%S}" for minute in (end - ran, end))
    code, stop = "1:0" if state == "FAILED" else "0:0", "Unknown" if state == "RUNNING" else stop
    row = f"{id}|{name}|{user}|{account}|{state}|{code}|{start}|{start}|{stop}|{on}|gres/gpu=8"
    return {f"sacct-{id}.txt": f"{HEADER}\n{row}\n"} | ({f"slurm-{id}.out": traceback(error)} if error else {})


def kernel(node, minute, text):
    return {f"syslog/{node}-{minute}/messages": f"{at(minute).isoformat()} {node} kernel: {text}\n"}


def xid(node, minute, code=79):
    return kernel(node, minute, f"NVRM: Xid (PCI:0000:4c:00): {code}, pid=71, GPU has fallen off the bus.")


def killed(id, end, on="gpu-01", **record):
    return job(id, end, on, **record) | xid(on, end - 1)


def still_down(*nodes):
    return {"outages.csv": "node,start,end,reason\n" + "".join(f"{n},2026-03-02T01:41:00,,Xid 79\n" for n in nodes)}


def outage(cluster, node, start, end=None, kind="fault", gpus=8, reason="", backfilled=False):
    """Unless it is `backfilled`, its incident is as if it had been imported when it happened."""
    node_id = ensure_nodes(cluster.pk, [node])[node]
    made = Outage.objects.create(
        cluster=cluster,
        node_id=node_id,
        start=at(start),
        end=None if end is None else at(end),
        kind=kind,
        recorded_kind=kind,
        gpus=gpus,
        reason=reason,
    )
    enqueue("reliability.tasks.group_nodes", cluster.pk, [node_id])
    run_due_tasks()
    history = Incident.objects.filter(outages=made).exclude(auto_resolution="")
    if not backfilled and history.update(created_at=made.start):
        with transaction.atomic():
            update_summaries(cluster.pk, list(history.values_list("pk", flat=True)))
    made.refresh_from_db()
    return made


def attempt(id):
    return Attempt.objects.get(job=str(id))


def incident_of(id):
    return attempt(id).verdict.incident


def grouped(cluster=None):
    """Each incident as its jobs, and the nodes of its outages marked with a minus."""
    incidents = Incident.objects.live().filter(**{"cluster": cluster} if cluster else {})
    return sorted(
        sorted([*(v.attempt.job for v in one.verdicts.all()), *(f"-{o.node.name}" for o in one.outages.all())])
        for one in incidents
    )
