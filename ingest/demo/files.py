"""The files that the simulated cluster leaves: Slurm's records, health checks, syslog and metrics. Times are in UTC."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from hashlib import sha256
from itertools import chain
from random import Random
from typing import NamedTuple
from uuid import UUID

from attribution.hostlist import fold_hosts
from ingest.demo import plan, versions
from ingest.demo.history import Occurrence, SimulatedAttempt, SimulatedHistory, SimulatedMaintenance, SimulatedOutage
from ingest.demo.job_output import job_output
from ingest.demo.plan import CLUSTER_NAME, GPU_ADDRESSES, GPUS_PER_NODE, NODES, SEED, SPAN, WEEKS, address_of, rack_of
from ingest.demo.scenarios import SUCCESS
from ingest.demo.slow_nodes import slow_node_files

SACCT_HEADER = (
    "JobID|JobIDRaw|JobName|User|Account|Partition|State|ExitCode|Submit|Start|End|Elapsed|"
    "NNodes|NodeList|AllocTRES|Timelimit"
)
EXIT_CODES = {"FAILED": "1:0", "OUT_OF_MEMORY": "0:125"}

BEFORE_RETURN = timedelta(minutes=5)
AFTER_DRAIN = timedelta(minutes=8)

ROUTINE = (
    "systemd[1]: Finished Rotate log files.",
    "systemd[1]: Starting Cleanup of Temporary Directories...",
    "chronyd[1412]: Selected source 10.40.0.2",
    "kernel: loop4: detected capacity change from 0 to 41287680",
)
HARMLESS = "kernel: pcieport 0008:00:00.0: AER: Corrected error received: 0008:00:00.0"
SCRAPE_SECONDS = 60

WEEK = timedelta(weeks=1)
BATCHES = WEEKS + 2

Files = Iterator[tuple[str, str]]  # path and text


class SimulatedSyslogLine(NamedTuple):
    time: datetime
    node: str
    message: str


def batch_files(history: SimulatedHistory, batch: int) -> Files:
    """The files of one batch.

    The nodes' evidence comes first, so that each job is diagnosed only once. Then come each week's jobs, newest first,
    and last the lines that were logged late.
    """
    if batch == 0:
        return chain(_fleet_files(history), *(_node_files(history, week) for week in range(WEEKS)))
    return _job_files(history, batch - 1) if batch <= WEEKS else _late_files(history)


def _bounds(history: SimulatedHistory, week: int) -> tuple[datetime, datetime]:
    """Weeks are counted back from now."""
    end = history.now - week * WEEK
    return end - WEEK, end


def _fleet_files(history: SimulatedHistory) -> Files:
    yield "nodes.csv", plan.inventory_csv(history.now - SPAN)
    yield "versions.csv", versions.versions_csv(history)
    yield "topology.conf", plan.topology_conf()
    yield "accounting/reservations.txt", reservations(history.maintenances)
    yield "accounting/sinfo.txt", sinfo(history)
    yield "health/nvidia-smi-all.txt", initial_checks(history)
    yield from slow_node_files(history)


def _node_files(history: SimulatedHistory, week: int) -> Files:
    start, end = _bounds(history, week)
    lines = list(routine_lines(start, end, Random(SEED + week)))
    for attempt in history.attempts:
        if start < attempt.occurrence.time <= end and not attempt.occurrence.logged_late:
            for occurrence in attempt.occurrences():
                lines += kernel_lines(history, occurrence, attempt.raw_id)
            if metrics := metrics_json(history, attempt):
                yield f"metrics/dcgm-{attempt.occurrence.time:%Y%m%dT%H%M%S}.json", metrics
    for occurrence in history.idle_faults:
        if start < occurrence.time <= end:
            lines += kernel_lines(history, occurrence)
    yield f"syslog/messages-{end:%Y%m%d}", syslog(lines)
    if checks := repair_checks(history, start, end):
        yield f"health/nvidia-smi-{end:%Y%m%d}.txt", checks


def _job_files(history: SimulatedHistory, week: int) -> Files:
    """The outages that began in this week, and the jobs whose last attempt ended in it."""
    start, end = _bounds(history, week)
    outages = [outage for outage in history.outages if start < outage.start <= end]
    yield f"accounting/events-{end:%Y%m%d}.txt", node_events(outages, history.now)
    jobs: defaultdict[str, list[SimulatedAttempt]] = defaultdict(list)
    for attempt in history.attempts:
        jobs[attempt.job].append(attempt)
    ours = {job: attempts for job, attempts in jobs.items() if start < attempts[-1].end <= end}
    yield f"accounting/sacct-{end:%Y%m%d}.txt", sacct(chain.from_iterable(ours.values()))
    for job, attempts in ours.items():
        if attempts[0].task is None or attempts[0].scenario is not SUCCESS:  # nobody keeps a good sweep's output
            yield f"logs/{attempts[0].workload.account}/slurm-{job}.out", "".join(map(job_output, attempts))


def _late_files(history: SimulatedHistory) -> Files:
    for occurrence in (attempt.occurrence for attempt in history.attempts if attempt.occurrence.logged_late):
        yield f"syslog/{occurrence.node}.log", syslog(kernel_lines(history, occurrence))


def sacct(attempts: Iterable[SimulatedAttempt]) -> str:
    return "\n".join([SACCT_HEADER, *map(_job_row, attempts), ""])


def node_events(outages: Iterable[SimulatedOutage], now: datetime) -> str:
    rows = ["Cluster|NodeName|TimeStart|TimeEnd|State|Reason|User"]
    for outage in sorted(outages, key=lambda outage: (outage.node, outage.start)):
        user = "root(0)" if outage.state == "DRAIN" else "slurm(64030)"
        end = _time(outage.end) if outage.end <= now else "Unknown"
        rows.append("|".join([CLUSTER_NAME, outage.node, _time(outage.start), end, outage.state, outage.reason, user]))
    return "\n".join([*rows, ""])


def reservations(maintenances: Iterable[SimulatedMaintenance]) -> str:
    return "".join(
        f"ReservationName={each.name} StartTime={_time(each.start)} EndTime={_time(each.end)} "
        f"Duration={_duration(each.end - each.start)}\n   Nodes={fold_hosts(each.nodes)} NodeCnt={len(each.nodes)} "
        "Flags=MAINT,SPEC_NODES\n   Users=root\n\n"
        for each in maintenances
    )


def sinfo(history: SimulatedHistory) -> str:
    busy = {node for each in history.attempts if each.scenario.state == "RUNNING" for node in each.nodes}
    states = {node: f"{'allocated' if node in busy else 'idle'}|Unknown|none" for node in NODES}
    for outage in history.outages:
        if outage.start <= history.now < outage.end:
            states[outage.node] = f"{outage.state.lower()}|{_time(outage.start)}|{outage.reason}"
    rows = (f"{node}|gpu:{GPUS_PER_NODE}|{state}\n" for node, state in states.items())
    return "".join([f"{history.now:%a %b %d %H:%M:%S %Y}\nNODELIST|GRES|STATE|TIMESTAMP|REASON\n", *rows])


def _job_row(attempt: SimulatedAttempt) -> str:
    state, nodes, workload = attempt.scenario.state, len(attempt.nodes), attempt.workload
    fields = [
        *(attempt.job, attempt.raw_id, attempt.name, workload.user, workload.account),
        "train" if workload.long_run else "batch",
        "CANCELLED by 2001" if state == "CANCELLED" else state,
        EXIT_CODES.get(state, "0:0"),
        *(_time(attempt.submit), _time(attempt.start), "Unknown" if state == "RUNNING" else _time(attempt.end)),
        _duration(attempt.end - attempt.start),
        *(str(nodes), fold_hosts(attempt.nodes)),
        f"cpu={nodes * 144},gres/gpu={attempt.world},mem={nodes * 880}G,node={nodes}",
        _duration(attempt.limit),
    ]
    return "|".join(fields)


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%S}"


def _duration(span: timedelta) -> str:
    clock = f"{span.seconds // 3600:02}:{span.seconds // 60 % 60:02}:{span.seconds % 60:02}"
    return f"{span.days}-{clock}" if span.days else clock


def gpu_uuid(history: SimulatedHistory, node: str, gpu: int, time: datetime) -> str:
    swaps = [one for one in history.gpu_replacements if (one.node, one.gpu) == (node, gpu) and one.time <= time]
    if swaps and swaps[-1].first_in:
        return gpu_uuid(history, *swaps[-1].first_in, history.now - SPAN)
    return f"GPU-{_fake_uuid(f'{node} {gpu} {len(swaps)}')}"


def initial_checks(history: SimulatedHistory) -> str:
    return "".join(line for node in NODES for line in _nvidia_smi_report(history, node, history.now - SPAN))


def repair_checks(history: SimulatedHistory, start: datetime, end: datetime) -> str:
    """The checks of this period: what an operator saw after a drain, and the check before a node returned."""
    checks: list[tuple[datetime, str, Occurrence | None]]
    checks = [(swap.time, swap.node, None) for swap in history.gpu_replacements if swap.first_in]
    for outage in history.outages:
        if outage.cause:
            checks.append((outage.end - BEFORE_RETURN, outage.node, None))
            if outage.cause.scenario.recovery:
                checks.append((outage.start + AFTER_DRAIN, outage.node, outage.cause))
    due = sorted((check for check in checks if start < check[0] <= end), key=lambda check: check[:2])
    return "".join(
        line for time, node, occurrence in due for line in _nvidia_smi_report(history, node, time, occurrence)
    )


def _nvidia_smi_report(
    history: SimulatedHistory, node: str, time: datetime, occurrence: Occurrence | None = None
) -> Iterator[str]:
    lines = ["==============NVSMI LOG==============", _nvidia_smi_field(0, "Timestamp", f"{time:%a %b %d %H:%M:%S %Y}")]
    lines.append(_nvidia_smi_field(0, "Driver Version", versions.driver_of(history, node, time)))
    for gpu, address in enumerate(GPU_ADDRESSES):
        uuid, hit = gpu_uuid(history, node, gpu, time), occurrence is not None and occurrence.gpu == gpu
        lines += [
            f"GPU 0000{address}.0",
            _nvidia_smi_field(1, "Product Name", versions.GPU_MODEL),
            _nvidia_smi_field(1, "VBIOS Version", versions.firmware_at(history, time)),
            _nvidia_smi_field(1, "Serial Number", f"165{int(uuid[-8:], 16):010}"),
            _nvidia_smi_field(1, "GPU UUID", uuid),
            _nvidia_smi_field(1, "GPU Recovery Action", occurrence.scenario.recovery if occurrence and hit else "None"),
            "    Fabric",
            _nvidia_smi_field(2, "State", "Completed"),
            _nvidia_smi_field(2, "Status", "Success"),
            _nvidia_smi_field(2, "CliqueId", "1"),
            _nvidia_smi_field(2, "ClusterUUID", _fake_uuid(rack_of(node))),
            "    ECC Errors",
            "        Volatile",
            _nvidia_smi_field(
                3,
                "DRAM Uncorrectable",
                "2" if occurrence and hit and "ECC" in occurrence.scenario.drain_reason else "0",
            ),
        ]
    return (f"{node}: {line}\n" for line in lines)


def _nvidia_smi_field(depth: int, name: str, value: str) -> str:
    return f"{'    ' * depth + name:<42}: {value}"


def _fake_uuid(name: str) -> str:
    return str(UUID(bytes=sha256(name.encode()).digest()[:16]))


def routine_lines(start: datetime, end: datetime, random: Random) -> Iterator[SimulatedSyslogLine]:
    """Each node logs about two lines a day, and now and then one that is alarming but harmless."""
    seconds = int((end - start).total_seconds())
    for node in NODES:
        for _ in range(seconds // 43200):
            message = HARMLESS if random.random() < 0.01 else random.choice(ROUTINE)
            yield SimulatedSyslogLine(start + timedelta(seconds=random.randrange(seconds)), node, message)


def kernel_lines(history: SimulatedHistory, occurrence: Occurrence, job: str = "") -> Iterator[SimulatedSyslogLine]:
    if any("Xid" in line for line in occurrence.scenario.kernel):
        uuid = gpu_uuid(history, occurrence.node, occurrence.gpu, occurrence.time)
        yield SimulatedSyslogLine(
            occurrence.time, occurrence.node, occurrence.fill(f"kernel: NVRM: GPU at PCI:{{pci}}: {uuid}")
        )
    for line in occurrence.scenario.kernel:
        yield SimulatedSyslogLine(occurrence.time, occurrence.node, f"kernel: {occurrence.fill(line, job)}")


def syslog(lines: Iterable[SimulatedSyslogLine]) -> str:
    ordered = sorted(lines, key=lambda line: line.time)
    return "".join(f"{line.time.isoformat(timespec='microseconds')} {line.node} {line.message}\n" for line in ordered)


def metrics_json(history: SimulatedHistory, attempt: SimulatedAttempt) -> str | None:
    """A Prometheus range query's answer: the scenario's metric and the power draw, on the faulty node and its peers."""
    occurrence, metric = attempt.occurrence, attempt.scenario.metric
    if metric is None:
        return None
    random = Random(attempt.job)
    fault_time = int(occurrence.time.timestamp())
    times = range(fault_time // 60 * 60 - 1800, int(attempt.end.timestamp()), SCRAPE_SECONDS)
    result = []
    for node in sorted({occurrence.node, *attempt.nodes[:3]}):
        for gpu in range(GPUS_PER_NODE):
            hit = (node, gpu) == (occurrence.node, occurrence.gpu)
            uuid = gpu_uuid(history, node, gpu, occurrence.time)
            labels = {"Hostname": node, "gpu": str(gpu), "UUID": uuid, "instance": f"{address_of(node)}:9400"}
            counter = [metric.after if hit and time >= fault_time else metric.before for time in times]
            waiting = 140 if hit else 310
            power = [round(random.gauss(waiting if time >= fault_time else 940, 12)) for time in times]
            for name, values in ((metric.name, counter), ("DCGM_FI_DEV_POWER_USAGE", power)):
                samples = [[time, str(value)] for time, value in zip(times, values, strict=True)]
                result.append({"metric": {"__name__": name, **labels}, "values": samples})
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})
