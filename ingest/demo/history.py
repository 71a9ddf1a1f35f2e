"""What truly happened on the simulated cluster. Every file is written from these records."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from ingest.demo.plan import GPU_ADDRESSES, GPUS_PER_NODE, TeamWorkload, rack_mates
from ingest.demo.scenarios import Scenario, ScenarioScope

START_UP = timedelta(minutes=6)
SAVE_TIME = timedelta(seconds=70)
SECONDS_PER_STEP = 12
STEPS_PER_LINE = 25
STEPS_PER_CHECKPOINT = 600
WATCHDOG_WAIT = timedelta(minutes=10)


class Occurrence(Struct, frozen=True):
    """A scenario at one place and time."""

    scenario: Scenario
    time: datetime
    node: str
    gpu: int
    logged_late: bool = False

    @property
    def pid(self) -> int:
        return pid_of(self.node, self.gpu)

    def fill(self, line: str, job: str = "") -> str:
        return line.format(pci=GPU_ADDRESSES[self.gpu], pid=self.pid, gpu=self.gpu, job=job, step=self.pid % 9000)


class Throttling(Struct, frozen=True):
    """One GPU's clocks drop, and each later step takes `factor` times as long."""

    node: str
    gpu: int
    since: datetime
    factor: float


class SimulatedAttempt(Struct, kw_only=True):
    """One attempt. Ids are given out afterwards, in order of submission, as a scheduler would."""

    workload: TeamWorkload
    name: str
    submit: datetime
    start: datetime
    end: datetime
    limit: timedelta
    nodes: tuple[str, ...]
    occurrence: Occurrence
    first_step: int = 0
    requeue_of: "SimulatedAttempt | None" = None
    task: int | None = None  # in an array
    throttling: Throttling | None = None
    job: str = ""
    raw_id: str = ""

    @property
    def scenario(self) -> Scenario:
        return self.occurrence.scenario

    @property
    def world(self) -> int:
        return len(self.nodes) * GPUS_PER_NODE

    def rank_of(self, node: str, gpu: int) -> int:
        return self.nodes.index(node) * GPUS_PER_NODE + gpu

    def occurrences(self) -> list[Occurrence]:
        """The occurrence on each node that the scenario affects."""
        first = self.occurrence
        reached = {
            ScenarioScope.NODE: (first.node,),
            ScenarioScope.RACK: rack_mates(first.node),
            ScenarioScope.JOB: self.nodes,
        }
        occurrences = [
            Occurrence(first.scenario, first.time, node, first.gpu, first.logged_late)
            for node in reached[first.scenario.scope]
        ]
        if first.scenario.second:
            other = self.nodes[(self.nodes.index(first.node) + len(self.nodes) // 2) % len(self.nodes)]
            occurrences.append(Occurrence(first.scenario.second, first.time, other, 0))
        return occurrences

    def seconds_per_step(self, time: datetime) -> float:
        return SECONDS_PER_STEP * (self.throttling.factor if self.throttling and time > self.throttling.since else 1)

    def steps(self) -> Iterator[tuple[int, datetime, bool]]:
        """The logged steps before the attempt's ending: number, time, and whether a checkpoint follows."""
        step, time = self.first_step + 1, self.start + START_UP
        while time < self.occurrence.time:
            saves = step % STEPS_PER_CHECKPOINT == 0 and time + SAVE_TIME < self.occurrence.time
            yield step, time, saves
            stride = STEPS_PER_LINE - step % STEPS_PER_LINE
            step += stride
            time += timedelta(seconds=stride * self.seconds_per_step(time)) + (SAVE_TIME if saves else timedelta())

    def resume_step(self) -> int:
        finished = self.scenario.state == "COMPLETED"
        return max((step for step, _, saves in self.steps() if saves or finished), default=self.first_step)


class SimulatedOutage(Struct, frozen=True):
    node: str
    start: datetime
    end: datetime
    reason: str
    state: str = "DRAIN"  # as sacctmgr writes it
    cause: Occurrence | None = None


class SimulatedMaintenance(Struct, frozen=True):
    name: str
    nodes: tuple[str, ...]
    start: datetime
    end: datetime


class GpuReplacement(Struct, frozen=True):
    """Another GPU in place of an old one."""

    node: str
    gpu: int
    time: datetime
    first_in: tuple[str, int] | None = None  # the node and slot in which it began, unless it is new


class SimulatedHistory(Struct, frozen=True):
    now: datetime
    attempts: list[SimulatedAttempt]
    outages: list[SimulatedOutage]
    idle_faults: list[Occurrence]
    maintenances: list[SimulatedMaintenance]
    gpu_replacements: list[GpuReplacement]


def pid_of(node: str, gpu: int) -> int:
    return 20000 + int(node[-3:]) * 131 + gpu
