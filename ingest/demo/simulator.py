"""The simulator, which turns the plan into attempts, outages and maintenance."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random

from ingest.demo import scenarios
from ingest.demo.history import (
    START_UP,
    WATCHDOG_WAIT,
    GpuReplacement,
    Occurrence,
    SimulatedAttempt,
    SimulatedHistory,
    SimulatedMaintenance,
    SimulatedOutage,
)
from ingest.demo.plan import (
    GIVEN_A_NEW_GPU,
    GIVEN_THE_OLD_GPU,
    GPUS_PER_NODE,
    NODES,
    SEED,
    SHORT_JOBS,
    SPAN,
    SWEEP,
    PlannedFault,
    ShortJob,
    TeamWorkload,
    nodes_between,
    plan_faults,
    rack_mates,
)
from ingest.demo.scenarios import PeerReaction, Scenario
from ingest.demo.slow_nodes import plant_throttling
from ingest.demo.versions import TRIAL_CRASHES

POWERED_DOWN = nodes_between(253, 256)
BORROWED = "gpu-252"
BORROWED_FOR = "with the network team"  # no pattern matches it, so it counts as a fault until it is reclassified
HEALTH_CHECK_LAG = timedelta(minutes=4)

FIRST_JOB_ID = 481200
REQUEUED_STATES = ("NODE_FAIL", "PREEMPTED")
WARM_UP = START_UP + timedelta(minutes=20)  # a fault waits this long, so that its attempt shows some training
CRASH_AT_START = timedelta(seconds=40)
WEAK_GPU = 3  # a node that fails again does so in the same place
WIND_DOWN, MIN_SLOT = timedelta(minutes=15), timedelta(hours=2)


def simulate(now: datetime, seed: int = SEED) -> SimulatedHistory:
    """The same seed gives the same history, whatever the time at which it ends."""
    now = now.astimezone(UTC).replace(microsecond=0)
    random = Random(seed)
    history = SimulatedHistory(now, [], [], [], maintenances(now), [])
    add_node_history(history)
    for workload, faults in plan_faults(now, random).items():
        history.attempts.extend(_run_workload(workload, faults, history, random))
    history.attempts.extend(_array(now - timedelta(days=5, hours=7), scenarios.IMPORT_ERROR, 64))
    history.attempts.extend(_array(now - timedelta(days=5, hours=5), scenarios.SUCCESS, 64))
    for days in (11.3, 7.4, 3.6, 0.8):
        history.attempts.extend(_array(now - timedelta(days=days), scenarios.LEASE_REVOKED, 1))
    history.attempts.extend(_short_job(now, job) for job in SHORT_JOBS)

    _number_jobs(history.attempts)
    plant_throttling(history)
    return history


def _run_workload(
    workload: TeamWorkload, faults: list[PlannedFault], history: SimulatedHistory, random: Random
) -> Iterator[SimulatedAttempt]:
    submit = history.now - SPAN + timedelta(minutes=random.randrange(90))
    previous: SimulatedAttempt | None = None
    dead: Occurrence | None = None  # a lost GPU that nobody has drained yet
    victims_left = 0
    for number in count(1):
        start = submit + timedelta(seconds=random.randrange(30, 420))
        while len(_in_service(workload, start, history.outages)) < workload.size:
            start += timedelta(minutes=10)
        start, limit = _slot(start, timedelta(hours=24 if workload.long_run else 16), history.maintenances[0])
        free = _in_service(workload, start, history.outages)
        if start + START_UP >= history.now:
            return
        nodes = previous.nodes if dead and previous else free[: workload.size]
        fault = None
        if dead:
            occurrence = Occurrence(scenarios.GPU_STILL_LOST, start + CRASH_AT_START, dead.node, dead.gpu)
        else:
            occurrence = _natural_ending(workload, nodes, start, limit, random)
            if fault := _take_due_fault(faults, nodes, start, occurrence.time):
                occurrence = _place_fault(fault, nodes, start, random)
        end = occurrence.time + _time_to_die(occurrence.scenario)
        if end >= history.now:
            occurrence, end, fault = Occurrence(scenarios.STILL_RUNNING, history.now, nodes[0], 0), history.now, None

        requeue_of = previous if previous and previous.scenario.state in REQUEUED_STATES else None
        name = workload.name if workload.long_run else f"{workload.name}-{number:03}"
        resumes = previous if workload.long_run else requeue_of
        previous = SimulatedAttempt(
            workload=workload,
            name=requeue_of.name if requeue_of else name,
            submit=submit,
            start=start,
            end=end,
            limit=limit,
            nodes=nodes,
            occurrence=occurrence,
            first_step=resumes.resume_step() if resumes else 0,
            requeue_of=requeue_of,
        )
        yield previous

        if fault and fault.undrained:
            dead, victims_left = occurrence, 2
        elif dead:
            victims_left -= 1
            if not victims_left:
                back = end + timedelta(hours=20)
                history.outages.append(SimulatedOutage(dead.node, end, back, dead.scenario.drain_reason, cause=dead))
                dead = None
        elif fault:
            _repair(previous, fault, history, random)
        prompt = workload.long_run or dead or occurrence.scenario.state in REQUEUED_STATES
        submit = end + timedelta(seconds=random.randrange(20, 240) if prompt else random.randrange(600, 9000))


def _in_service(workload: TeamWorkload, at: datetime, outages: list[SimulatedOutage]) -> tuple[str, ...]:
    down = {outage.node for outage in outages if outage.start <= at < outage.end}
    return tuple(node for node in workload.pool if node not in down)


def _natural_ending(
    workload: TeamWorkload, nodes: tuple[str, ...], start: datetime, limit: timedelta, random: Random
) -> Occurrence:
    """How the attempt ends if no infrastructure fault interrupts it."""
    endings = [scenarios.SUCCESS, scenarios.TIME_LIMIT, scenarios.CANCELLATION, scenarios.PREEMPTION]
    weights = [84, 8, 3, 0, 5] if workload.long_run else [62, 5, 7, 5, 21]
    (scenario,) = random.choices([*endings, random.choice(scenarios.USER_ERRORS)], weights)
    if scenario.at_start:
        lasts = CRASH_AT_START
    elif scenario is scenarios.TIME_LIMIT:
        lasts = limit
    elif scenario is scenarios.SUCCESS:
        lasts = limit * (random.uniform(0.96, 0.98) if workload.long_run else random.uniform(0.5, 0.95))
    else:
        lasts = WARM_UP + limit * random.uniform(0, 0.6)
    time = (start + lasts).replace(microsecond=0)
    return Occurrence(scenario, time, random.choice(nodes), random.randrange(GPUS_PER_NODE))


def _take_due_fault(
    faults: list[PlannedFault], nodes: tuple[str, ...], start: datetime, own_end: datetime
) -> PlannedFault | None:
    for fault in faults:
        if fault.exact_time and fault.due < start + WARM_UP:
            continue  # nothing was training at the time
        is_due = fault.due < start if fault.scenario.at_start else max(fault.due, start + WARM_UP) < own_end
        if is_due and fault.node in (None, *nodes):
            faults.remove(fault)
            return fault
    return None


def _place_fault(fault: PlannedFault, nodes: tuple[str, ...], start: datetime, random: Random) -> Occurrence:
    time = start + CRASH_AT_START if fault.scenario.at_start else max(fault.due, start + WARM_UP)
    node = fault.node or random.choice(nodes)
    gpu = random.randrange(GPUS_PER_NODE)
    return Occurrence(fault.scenario, time, node, WEAK_GPU if fault.node else gpu, fault.logged_late)


def _time_to_die(scenario: Scenario) -> timedelta:
    if scenario.state == "NODE_FAIL":
        return timedelta(minutes=5, seconds=8)  # SlurmdTimeout
    return timedelta(seconds=25) + (WATCHDOG_WAIT if scenario.peers is PeerReaction.WATCHDOG else timedelta())


def _repair(attempt: SimulatedAttempt, fault: PlannedFault, history: SimulatedHistory, random: Random) -> None:
    """Most repairs are a reboot or a reseat; a few wait days for a part."""
    minutes = fault.repair_hours * 60 if fault.repair_hours else min(random.lognormvariate(6, 1.2), 6 * 24 * 60)
    back = attempt.end + timedelta(minutes=round(minutes) + 15)
    for occurrence in attempt.occurrences():
        if reason := occurrence.scenario.drain_reason:
            state = "DOWN*" if occurrence.scenario.state == "NODE_FAIL" else "DRAIN"
            history.outages.append(SimulatedOutage(occurrence.node, attempt.end, back, reason, state, occurrence))
    if fault.gpu_replaced:
        history.gpu_replacements.append(
            GpuReplacement(attempt.occurrence.node, attempt.occurrence.gpu, back - timedelta(hours=1))
        )


def _slot(start: datetime, limit: timedelta, maintenance: SimulatedMaintenance) -> tuple[datetime, timedelta]:
    """A job asks for less time to fit before a maintenance, or else waits until it is over."""
    left = maintenance.start - start - WIND_DOWN
    if start >= maintenance.end or left >= limit:
        return start, limit
    return (start, left - left % timedelta(minutes=1)) if left > MIN_SLOT else (maintenance.end + WIND_DOWN, limit)


def _array(submit: datetime, scenario: Scenario, tasks: int) -> Iterator[SimulatedAttempt]:
    lasts = CRASH_AT_START if scenario.at_start else timedelta(minutes=50)
    for task in range(tasks):
        wave, slot = divmod(task, len(SWEEP.pool))
        start = submit + timedelta(seconds=2) + wave * (lasts + timedelta(minutes=1))
        occurrence = Occurrence(scenario, start + lasts, SWEEP.pool[slot], 0)
        yield SimulatedAttempt(
            workload=SWEEP,
            name=SWEEP.name,
            submit=submit,
            start=start,
            end=occurrence.time + _time_to_die(scenario),
            limit=timedelta(hours=2),
            nodes=(occurrence.node,),
            occurrence=occurrence,
            task=task,
        )


def _short_job(now: datetime, job: ShortJob) -> SimulatedAttempt:
    start = now - timedelta(minutes=round(job.hours_ago * 60))
    occurrence = Occurrence(job.scenario, start + timedelta(minutes=45), job.nodes[-1], job.gpu)
    return SimulatedAttempt(
        workload=job.team,
        name=f"{job.team.name}-test",
        submit=start - timedelta(minutes=1),
        start=start,
        end=occurrence.time + _time_to_die(job.scenario),
        limit=timedelta(hours=1),
        nodes=job.nodes,
        occurrence=occurrence,
    )


def _number_jobs(attempts: list[SimulatedAttempt]) -> None:
    attempts.sort(key=lambda attempt: (attempt.submit, attempt.task or 0))
    array = ""
    for number, attempt in enumerate(attempts, FIRST_JOB_ID):
        if attempt.requeue_of:
            attempt.job = attempt.raw_id = attempt.requeue_of.job
            continue
        attempt.raw_id = str(number)
        array = attempt.raw_id if attempt.task == 0 else array
        attempt.job = attempt.raw_id if attempt.task is None else f"{array}_{attempt.task}"


def maintenances(now: datetime) -> list[SimulatedMaintenance]:
    past, coming = now - timedelta(days=22), now + timedelta(days=3)
    return [
        SimulatedMaintenance("firmware-upgrade", NODES, past, past + timedelta(hours=3)),
        SimulatedMaintenance("coolant-service-rack05", rack_mates("gpu-065"), coming, coming + timedelta(hours=6)),
    ]


def add_node_history(history: SimulatedHistory) -> None:
    def ago(days: float = 0, hours: float = 0) -> datetime:
        return history.now - timedelta(days=days, hours=hours)

    upgrade, still_out = history.maintenances[0], history.now + SPAN
    history.outages.extend(_reboots(upgrade))
    power_downs = [(ago(days), ago(days - 2)) for days in (31, 17, 10)] + [(ago(hours=14), still_out)]
    history.outages.extend(
        SimulatedOutage(node, *period, "Powered down", "IDLE~") for period in power_downs for node in POWERED_DOWN
    )
    history.outages.append(SimulatedOutage(BORROWED, ago(13), ago(12, 5), BORROWED_FOR))
    history.outages.append(SimulatedOutage("gpu-241", ago(hours=5), still_out, "Planned: BIOS update"))
    history.idle_faults.append(Occurrence(scenarios.UNCONTAINED_ERROR, ago(hours=2), "gpu-245", 1))  # not yet drained
    history.gpu_replacements.append(GpuReplacement(GIVEN_THE_OLD_GPU, 2, ago(7), (GIVEN_A_NEW_GPU, WEAK_GPU)))
    for occurrence, back in (
        (Occurrence(scenarios.GPU_LOST, ago(hours=31), GIVEN_THE_OLD_GPU, 2), still_out),
        (Occurrence(scenarios.LINK_DOWN, ago(8.2), "gpu-243", 0), ago(7.9)),
        (Occurrence(scenarios.MEMORY_ERROR, ago(26.5), "gpu-246", 1), ago(26.4)),
        *((Occurrence(scenarios.FIRMWARE_CRASH, ago(days), node, 0), ago(days - 0.04)) for days, node in TRIAL_CRASHES),
    ):
        history.idle_faults.append(occurrence)
        drained = occurrence.time + HEALTH_CHECK_LAG
        history.outages.append(
            SimulatedOutage(occurrence.node, drained, back, occurrence.scenario.drain_reason, cause=occurrence)
        )


def _reboots(maintenance: SimulatedMaintenance) -> Iterator[SimulatedOutage]:
    """Slurm sees the first rack's nodes go down, and only the reservation tells that from a fault."""
    start = maintenance.start + timedelta(minutes=40)
    for node in rack_mates(maintenance.nodes[0]):
        yield SimulatedOutage(node, start, start + timedelta(minutes=25), "Not responding", "DOWN*")
