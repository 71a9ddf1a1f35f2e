"""A fleet's jobs over time, with weak GPUs planted among buggy users."""

import heapq
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate
from typing import NamedTuple

HOUR, DAY = 3600, 86400
START = datetime(2026, 1, 5, tzinfo=UTC).timestamp()
GPUS = 8
SIZES = {1: 60, 2: 15, 4: 12, 8: 8, 16: 4, 32: 1}  # nodes in a job, and how common that is
CAUSES = {"cuda_illegal_access": 6, "cuda_launch_failure": 3, "cuda_library_failed": 1}  # of bugs and weak GPUs alike
STRAY_BUGS = 0.002  # the share of any user's jobs that end in one of these errors
BAD_RELEASE = 0.05  # the same, on the one day on which a shared library is broken


class Job(NamedTuple):
    id: int
    user: str
    name: str
    nodes: list[int]
    start: float
    end: float
    cause: str | None  # of the GPU error that ended it
    rank: int | None
    by_weak_gpu: bool


class Weakness(NamedTuple):
    gpu: int
    onset: float
    hours_to_failure: float  # the mean, while a job runs on it


@dataclass
class User:
    name: str
    favourites: list[int]  # nodes that it gets whenever they are free
    bug_rate: float  # the share of its jobs that end in a GPU error
    sticky_rank: int | None  # where its bugs show; -1 is the last rank
    cause: str
    bad_spells: list[float] = field(default_factory=list)  # each is a day in which half its jobs fail


def simulate(seed, nodes=1000, days=90, weak=20):
    """Returns the jobs in the order of their ends, and each weak node's weakness."""
    rng, end = random.Random(seed), START + days * DAY
    weaknesses = {
        node: Weakness(rng.randrange(GPUS), START + rng.uniform(0, days * 2 / 3) * DAY, 6 * 16 ** rng.random())
        for node in rng.sample(range(nodes), weak)
    }
    users = [_user(rng, number, nodes, days) for number in range(max(20, nodes // 5))]
    activity = list(accumulate(1 / (place + 5) for place in range(len(users))))
    bad_day = START + rng.uniform(0, days - 1) * DAY
    # As in Slurm, the free nodes with the lowest numbers go first, so the last nodes are often idle.
    free, running, jobs, now = set(range(nodes)), [], [], START
    while (now := now + rng.expovariate(nodes / (22 * HOUR))) < end:
        while running and running[0][0] <= now:
            free.update(heapq.heappop(running)[2])
        [user], [size] = rng.choices(users, cum_weights=activity), rng.choices(list(SIZES), list(SIZES.values()))
        if size > len(free):
            continue
        chosen = [node for node in user.favourites if node in free][:size]
        free.difference_update(chosen)
        chosen = sorted(chosen + heapq.nsmallest(size - len(chosen), free))
        free.difference_update(chosen)
        jobs.append(job := _job(rng, len(jobs) + 1, user, chosen, now, weaknesses, 0 <= now - bad_day < DAY))
        heapq.heappush(running, (job.end, job.id, chosen))
    return sorted((job for job in jobs if job.end < end), key=lambda job: job.end), weaknesses


def _cause(rng):
    return rng.choices(list(CAUSES), list(CAUSES.values()))[0]


def _user(rng, number, nodes, days):
    """A third have favourite nodes, which others share. One in seven is buggy, and anyone can have a bad day."""
    first = rng.randrange(max(1, nodes // 50)) * 50
    return User(
        name=f"u{number}",
        favourites=list(range(first, first + rng.choice([1, 2, 4, 8]))) if rng.random() < 1 / 3 else [],
        bug_rate=rng.uniform(0.03, 0.3) if rng.random() < 1 / 7 else STRAY_BUGS,
        sticky_rank=rng.choice([0, 0, -1, rng.randrange(GPUS), None, None]),
        cause=_cause(rng),
        bad_spells=[START + day * DAY for day in range(days) if rng.random() < 1 / 120],
    )


def _job(rng, number, user, nodes, start, weaknesses, is_bad_day):
    lasts, world = min(48.0, rng.lognormvariate(1, 1.1)) * HOUR, len(nodes) * GPUS
    endings = [(start + lasts, None, None, False)]
    if rng.random() < (0.5 if any(0 <= start - spell < DAY for spell in user.bad_spells) else user.bug_rate):
        rank = rng.randrange(world) if user.sticky_rank is None else user.sticky_rank % world
        endings.append((start + lasts * rng.random() ** 2, user.cause, rank, False))
    if is_bad_day and rng.random() < BAD_RELEASE:
        endings.append((start + lasts * rng.random(), "cuda_illegal_access", rng.randrange(world), False))
    for place, node in enumerate(nodes):
        if weakness := weaknesses.get(node):
            at = max(start, weakness.onset) + rng.expovariate(1 / (weakness.hours_to_failure * HOUR))
            endings.append((at, _cause(rng), place * GPUS + weakness.gpu, True))
    end, *how = min(endings, key=lambda ending: ending[0])
    name = rng.choice(["pretrain", "finetune", "evaluate"])
    return Job(number, user.name, name, nodes, int(start), int(end) + 1, *how)
