import json
from datetime import UTC, datetime, timedelta

from django.db.models import Min

from ingest.models import Attempt, DataSource, OutboxEntry
from ingest.outbox.inline import run_due_tasks
from ingest.sources.configuration import save_source
from tests.ingest.sending import send

END = datetime(2026, 3, 2, 12, 0, tzinfo=UTC)
FAULT = int(END.timestamp()) - 45
XID = "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus."


class Clock:
    def __init__(self):
        self.now = END + timedelta(minutes=10)

    def run(self, **length):
        """Do all the work that falls due in this time, each when it does."""
        until = self.now + timedelta(**length)
        run_due_tasks()
        while (due := OutboxEntry.objects.aggregate(at=Min("due_at"))["at"]) and due <= until:
            self.now = max(self.now, due)
            run_due_tasks()
        self.now = until
        assert list(OutboxEntry.objects.exclude(error="").values_list("error", flat=True)) == []


def connect(cluster, kind, url, **settings):
    source = DataSource(cluster=cluster, kind=kind, url=url, **settings)
    save_source(source)
    return source


def job(number=1, nodes=("gpu-1", "gpu-2"), state="FAILED", end=END, hours=1):
    start = end - timedelta(hours=hours)
    return {"job": str(number), "state": state, "nodes": nodes, "start": start.isoformat(), "end": end.isoformat()}


def record(cluster, *jobs):
    send(cluster, {"jobs.json": json.dumps(jobs or [job()])})


def answer(number=1):
    return Attempt.objects.get(job=str(number)).diagnosis.answer


def coverage(source, number=1):
    return next(one for one in answer(number).coverage if one.source == source)


def ecc(fault=None, **labels):
    return {"__name__": "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "gpu": "0", **labels}, lambda t: int(
        bool(fault and t >= fault)
    )
