"""How well the fleet's history finds weak GPUs, on simulated fleets. Prints Markdown tables.

    .venv/bin/python -m benchmarks.weak_gpus [--seeds 101 105] [--nodes 1000] [--days 90] [--weak 20] [--service]

It replays each fleet's jobs through the product's own functions, which see only the jobs that have ended so far.
Nothing is repaired. With --service, it also imports the jobs as sacct rows and logs, and compares the verdicts.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from attribution.hostlist import fold_hosts
from benchmarks.simulated_fleet import DAY, GPUS, simulate
from reliability.fleet.errors import GpuError, origin_of, owner_of, signature_of
from reliability.fleet.following import IN_ORDER, REACH, followed_to, on_shared_gpus
from reliability.fleet.weak_gpus import JobOnNode, Work, candidate_series, compared_period, find_weak_gpus

MESSAGES = {
    "cuda_illegal_access": "CUDA error: an illegal memory access was encountered",
    "cuda_launch_failure": "CUDA error: unspecified launch failure",
    "cuda_library_failed": "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx(handle)`",
}
READ_VERDICTS = """
import json
from reliability.models import Verdict
print(json.dumps(list(Verdict.objects.filter(sub_domain="hardware").values_list("attempt__job", flat=True))))
"""


def name_of(node):
    return f"n{node:04}"


class History:
    """The jobs that have ended so far, as an `Exposure`."""

    def __init__(self):
        self.days, self.jobs = defaultdict(lambda: [0, 0, 0]), defaultdict(list)
        self.errors, self.alike = defaultdict(list), defaultdict(list)
        self.work = cache(self._work)

    def add(self, job):
        owner = owner_of(job.user, "")
        for key in (None, owner):
            day = self.days[key, job.end // DAY]
            day[:] = day[0] + 1, day[1] + len(job.nodes), day[2] + bool(job.cause)
        for node in job.nodes:
            self.jobs[name_of(node)].append(JobOnNode(job.end, job.id, owner, len(job.nodes)))
        self.work.cache_clear()
        if job.cause is None:
            return None
        node = name_of(job.nodes[job.rank // GPUS])
        origin = origin_of({"evidence": [], "nodes": [node], "ranks": [job.rank]}, None, GPUS)
        signature = signature_of(owner, job.name, job.cause)
        error = GpuError(job.id, job.end, *origin, owner, signature, job.cause, len(job.nodes), GPUS)
        self.errors[node].append(error)
        insort(self.alike[signature], error, key=IN_ORDER)
        return error

    def _work(self, period, owner=None):
        days = (self.days[owner, day] for day in range(int(period.start // DAY), int(period.end // DAY)))
        return Work(*map(sum, zip(*days, strict=True)))

    def jobs_on(self, node, period):
        jobs = self.jobs[node]
        return jobs[bisect_left(jobs, (period.start,)) : bisect_left(jobs, (period.end,))]


class Replay:
    """Tests a node after each error on it, and every candidate once a day, as the other jobs change the rates."""

    def __init__(self, jobs):
        self.history, self.following, self.candidates = History(), {}, set()
        self.accused_at, self.blamed, self.shared = {}, {}, set()
        for job, following in zip(jobs, [*jobs[1:], jobs[-1]], strict=True):
            if error := self.history.add(job):
                on_node = self.history.errors[error.node]
                self.shared |= on_shared_gpus(one for one in on_node if one.time >= job.end - REACH)
                for one in on_node:
                    self.following.pop(one.signature, None)
                self.test_unless_accused(error.node, job.end)
            if following.end // DAY > job.end // DAY:
                for node in list(self.candidates):
                    self.test_unless_accused(node, job.end)
        for node in list(self.history.errors):
            self.test(node, jobs[-1].end)

    def test_unless_accused(self, node, now):
        if node not in self.accused_at:
            self.test(node, now)

    def follows(self, error):
        known, alike = self.following.setdefault(error.signature, {}), self.history.alike[error.signature]
        if error.attempt not in known:
            place = alike.index(error, bisect_left(alike, IN_ORDER(error), key=IN_ORDER))
            known[error.attempt] = bool(followed_to(alike, place, self.shared))
        return known[error.attempt]

    def test(self, node, now):
        errors = self.history.errors[node]
        if series := candidate_series(errors, []):
            series = candidate_series([error._replace(follows_job=self.follows(error)) for error in errors], [])
        found = [weak for one in series for weak in find_weak_gpus(one, self.history)]
        self.blamed[node] = {error.attempt for weak in found for error in weak.errors}
        if series and compared_period(series[-1]).end > now:
            self.candidates.add(node)
        else:
            self.candidates.discard(node)
        if found:
            self.accused_at.setdefault(node, now)


def score(jobs, weaknesses, replay):
    failures = defaultdict(list)
    for job in (job for job in jobs if job.by_weak_gpu):
        failures[job.nodes[job.rank // GPUS]].append(job.end)
    due = {node: times for node, times in failures.items() if len(times) >= 4}
    found_at = {node: replay.accused_at.get(name_of(node), float("inf")) for node in due}
    # An accusation before the GPU's first failure is as wrong as any other.
    first = {name_of(node): times[0] for node, times in failures.items()}
    blamed = set().union(*replay.blamed.values())
    return Counter(
        {
            "Jobs": len(jobs),
            "Errors from bugs": sum(bool(job.cause) and not job.by_weak_gpu for job in jobs),
            "Weak GPUs that failed four times": len(due),
            "Found by the fourth failure": sum(times[0] <= found_at[node] <= times[3] for node, times in due.items()),
            "Found at all": sum(at < float("inf") for at in found_at.values()),
            "Healthy nodes ever accused": sum(at < first.get(node, at + 1) for node, at in replay.accused_at.items()),
            "Jobs blamed on a GPU": len(blamed),
            "Of those, bugs": sum(job.id in blamed and not job.by_weak_gpu for job in jobs),
            "Weak in slot 0": sum(weaknesses[node].gpu == 0 for node in due),
            "Of those, found by the fourth": sum(
                weaknesses[node].gpu == 0 and found_at[node] <= times[3] for node, times in due.items()
            ),
        }
    )


def write_files(jobs, folder):
    rows = ["JobID|JobName|User|Account|State|ExitCode|Submit|Start|End|NodeList|AllocTRES"]
    for job in jobs:
        times = "|".join(f"{datetime.fromtimestamp(time, UTC):%FT%T}" for time in (job.start, job.start, job.end))
        state, nodes = "FAILED|1:0" if job.cause else "COMPLETED|0:0", fold_hosts(map(name_of, job.nodes))
        rows.append(f"{job.id}|{job.name}|{job.user}|lab|{state}|{times}|{nodes}|gres/gpu={GPUS * len(job.nodes)}")
        if job.cause:
            lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in step']
            lines.append(f"RuntimeError: {MESSAGES[job.cause]}")
            host, gpu = name_of(job.nodes[job.rank // GPUS]), job.rank % GPUS
            start = (
                f"{host}:70:90 [{gpu}] NCCL INFO comm 0x5 rank {job.rank} nranks {GPUS * len(job.nodes)} cudaDev {gpu}"
            )
            text = "".join(f"[rank{job.rank}]: {line}\n" for line in lines)
            (folder / f"slurm-{job.id}.out").write_text(f"{start} busId 4c000 - Init COMPLETE\n{text}")
    (folder / "sacct.txt").write_text("\n".join(rows) + "\n")


def blamed_by_service(jobs):
    with tempfile.TemporaryDirectory() as files, tempfile.TemporaryDirectory() as data:
        write_files(jobs, Path(files))
        own = {name: value for name, value in os.environ.items() if not name.startswith("FIRSTFAULT_")}
        options = {"env": own | {"FIRSTFAULT_DATA_DIR": data}, "check": True, "stdout": subprocess.PIPE}
        subprocess.run([Path(sys.executable).with_name("firstfault"), "import", files, "--cluster", "fleet"], **options)
        answer = subprocess.run([sys.executable, "manage.py", "shell", "-v", "0", "-c", READ_VERDICTS], **options)
    return set(map(int, json.loads(answer.stdout)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs=2, default=[101, 105], metavar=("FIRST", "LAST"))
    for name, default in (("nodes", 1000), ("days", 90), ("weak", 20)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--service", action="store_true")
    options, total = parser.parse_args(), Counter()
    for seed in range(options.seeds[0], options.seeds[1] + 1):
        jobs, weaknesses = simulate(seed, options.nodes, options.days, options.weak)
        replay = Replay(jobs)
        scores = score(jobs, weaknesses, replay)
        if options.service:
            scores["Verdicts that differ in the service"] = len(
                blamed_by_service(jobs) ^ set().union(*replay.blamed.values())
            )
        if not total:
            print("| Seed |", " | ".join(scores), "|\n|---|" + "--:|" * len(scores))
        total.update(scores)
        print(f"| {seed} |", " | ".join(f"{count:,}" for count in scores.values()), "|", flush=True)
    print("| All |", " | ".join(f"{count:,}" for count in total.values()), "|")


if __name__ == "__main__":
    main()
