from datetime import timedelta

import pytest
from django.utils import timezone

from ingest.models import Attempt
from ingest.outbox.inline import run_due_tasks
from reliability.models import Incident
from tests.webapp.people import bearing
from webapp.accounts.tokens import issue_probe_token


class Clock:
    def __init__(self):
        self.now = timezone.now()

    def advance(self, seconds):
        self.now += timedelta(seconds=seconds)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timezone, "now", lambda: clock.now)
    return clock


class Job:
    """Made-up heartbeats of four ranks. Rank r is on gpu-(r + 1)."""

    def __init__(self, cluster, clock, job="7"):
        self.id, self._clock, self.client = job, clock, bearing(issue_probe_token(cluster, job))
        self.restart()

    def restart(self):
        self._clock.advance(5)
        self._began, self.step, self._serial = self._clock.now, 0, 0
        self._moved = self._began

    def beat(self, rank, **fields):
        now, self._serial = self._clock.now, self._serial + 1
        return {
            "rank": rank,
            "world": 4,
            "node": f"gpu-{rank + 1}",
            "device": f"GPU-{rank}",
            "shard": "",
            "process": f"p{rank}-{self._began.timestamp()}",
            "serial": self._serial,
            "phase": "step",
            "uptime": (now - self._began).total_seconds(),
            "idle": (now - self._moved).total_seconds(),
            "step": self.step,
            "counters": {"0": self.step},
            "samples": [[0.9, 0.1]] * 18,
            **fields,
        }

    def post(self, beats):
        return self.client.post("/api/v1/heartbeats/", {"beats": beats}, content_type="application/json")

    def send(self, *, after=10, moving=True, silent=(), odd=None, **fields):
        """One round of heartbeats, and the server's next look. `odd` has other fields for some ranks."""
        self._clock.advance(after - 5)
        if moving:
            self._moved, self.step = self._clock.now, self.step + 10
        beats = [self.beat(rank, **fields | (odd or {}).get(rank, {})) for rank in range(4) if rank not in silent]
        answer = self.post(beats)
        assert answer.status_code == 200, answer.content
        self.wait(5)

    def stand(self, rounds=1, **fields):
        for _ in range(rounds):
            self.send(moving=False, **fields)

    def wait(self, seconds):
        self._clock.advance(seconds)
        run_due_tasks()

    @property
    def status(self):
        return self.client.get("/api/v1/heartbeats/").json()

    @property
    def answer(self):
        return Attempt.objects.filter(job=self.id).latest("number").diagnosis.answer

    @property
    def incidents(self):
        return list(Incident.objects.live().values_list("summary", flat=True))


@pytest.fixture
def job(cluster, clock):
    return Job(cluster, clock)


@pytest.fixture
def recorded(cluster, clock, send):
    """Tells the server of job 7 as the scheduler would: it began now."""
    start = f"{clock.now - timedelta(seconds=5):%Y-%m-%dT%H:%M:%S}"

    def record(state="RUNNING"):
        end = "Unknown" if state == "RUNNING" else f"{clock.now:%Y-%m-%dT%H:%M:%S}"
        heading = "JobID|State|Submit|Start|End|NodeList|AllocTRES"
        send(cluster, {f"{state}.txt": f"{heading}\n7|{state}|{start}|{start}|{end}|gpu-[1-4]|gres/gpu=4\n"})

    record()
    return record
