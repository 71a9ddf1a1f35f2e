"""The simulated nodes that are only slow: a GPU that overheats during a job, and nodes that are slow in a test."""

import json
from collections.abc import Iterator
from datetime import timedelta
from random import Random

from ingest.collectors.messages import dated_path
from ingest.demo.history import SimulatedAttempt, SimulatedHistory, Throttling
from ingest.demo.plan import GPU_ADDRESSES, GPUS_PER_NODE, LONG_CONTEXT, SEED, nodes_between
from ingest.demo.scenarios import SUCCESS

TESTED, SLOW, MENDED = nodes_between(242, 251), "gpu-251", "gpu-249"
USUAL_BANDWIDTH, SLOW_BANDWIDTH = 478, 61
MESSAGE_BYTES = 8 << 30
THERMAL_SLOWDOWN, POWER_CAP = 0x40, 0x4


def plant_throttling(history: SimulatedHistory) -> None:
    """It begins a third of the way through the last job of one team that completed."""
    last = [each for each in history.attempts if each.nodes[0] in LONG_CONTEXT.pool and each.scenario is SUCCESS][-1]
    since = (last.start + (last.end - last.start) / 3).replace(microsecond=0)
    last.throttling = Throttling(last.nodes[5], gpu=2, since=since, factor=1.3)


def slow_node_files(history: SimulatedHistory) -> Iterator[tuple[str, str]]:
    for attempt in history.attempts:
        if attempt.throttling:
            yield f"metrics/dcgm-clocks-{attempt.job}.json", _clock_reasons(attempt, attempt.throttling)
    random = Random(SEED)
    for days, slow in ((9.5, MENDED), (2.5, SLOW)):
        for number, node in enumerate(TESTED):
            time = history.now - timedelta(days=days, minutes=-2 * number)
            bandwidth = SLOW_BANDWIDTH if node == slow else random.gauss(USUAL_BANDWIDTH, 3)
            yield dated_path(node, "nccl-tests", time), _all_reduce(node, bandwidth)


def _clock_reasons(attempt: SimulatedAttempt, throttling: Throttling) -> str:
    times = range(int(attempt.start.timestamp()), int(attempt.end.timestamp()), 120)
    labels = {"__name__": "DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "Hostname": throttling.node, "gpu": str(throttling.gpu)}
    samples = [[time, str(THERMAL_SLOWDOWN if time >= throttling.since.timestamp() else POWER_CAP)] for time in times]
    result = [{"metric": labels, "values": samples}]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def _all_reduce(node: str, bandwidth: float) -> str:
    lines = [
        "# Collective test starting: all_reduce_perf",
        f"# nThread 1 nGpus {GPUS_PER_NODE} minBytes {MESSAGE_BYTES // 4} maxBytes {MESSAGE_BYTES} step: 2(factor)",
        *(
            f"#  Rank  {gpu} Group  0 Pid  31020 on {node} device  {gpu} [{address}] NVIDIA GB200"
            for gpu, address in enumerate(GPU_ADDRESSES)
        ),
        "#       size        count   type  redop  root" + "      time   algbw   busbw #wrong" * 2,
    ]
    for size, busbw in (
        (MESSAGE_BYTES // 4, 0.97 * bandwidth),
        (MESSAGE_BYTES // 2, 0.99 * bandwidth),
        (MESSAGE_BYTES, bandwidth),
    ):
        algbw = busbw * GPUS_PER_NODE / (2 * (GPUS_PER_NODE - 1))
        timing = f"{size / algbw / 1000:10.0f}{algbw:8.2f}{busbw:8.2f}      0"
        lines.append(f"{size:12}{size // 4:13}  float    sum    -1{timing}{timing}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", f"# Avg bus bandwidth    : {0.987 * bandwidth:.2f}", ""])
