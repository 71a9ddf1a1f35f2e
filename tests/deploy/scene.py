"""A cluster whose last hours give every gauge a value."""

from datetime import UTC, datetime, timedelta

from ingest.collectors.messages import FeedStatus
from ingest.feeds.health import record_contact
from tests.ingest.node_files import sinfo
from tests.reliability.figures.training import log, record
from tests.reliability.scenes import MIDNIGHT, at, outage, xid


def minutes_ago(count):
    return (datetime.now(UTC) - MIDNIGHT) // timedelta(minutes=1) - count


def troubled_morning(cluster, send):
    """Ann's job saves once and loses gpu-05. Bob's completes. gpu-11 is down, and gpu-12 was."""
    start = minutes_ago(300)
    files = record(1, start, start + 205, "NODE_FAIL") | {"slurm-1.out": log(start + 10, 180, saves=[120])}
    files |= record(2, start, start + 60, user="bob", gpus=8, on="gpu-09")
    files["sinfo.txt"] = sinfo(at(start - 1000), "idle", "gpu-[01-12]")
    send(cluster, files | xid("gpu-05", start + 195.2) | xid("gpu-11", start + 100))
    outage(cluster, "gpu-11", start + 101)
    outage(cluster, "gpu-12", start, start + 30)
    for name, kind in (("slurm", "slurm"), ("gpu-05", "node")):
        record_contact(cluster.pk, name, FeedStatus(kind, next_contact_seconds=3600))
