"""The files of slow jobs and of health checks. Times are minutes, as in `scenes`."""

import json

from tests.reliability.scenes import at
from tests.webapp.pages.evidence import HEADER


def all_reduce(nodes, busbw, model="NVIDIA H100", size=1 << 30, gpus=8):
    nodes = nodes.split(",")
    ranks = (
        f"#  Rank {rank:2} Group  0 Pid 50 on {nodes[rank // gpus]} device  {rank % gpus} [0x18] {model}"
        for rank in range(gpus * len(nodes))
    )
    timing = f" 3000.0 {busbw / 1.75:.2f} {busbw:.2f} 0"
    header = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
    row = f" {size} {size // 4} float sum -1{timing}{timing}"
    return "\n".join([f"# nThread 1 nGpus {gpus} minBytes 8", *ranks, header, row, "# Out of bounds values : 0 OK", ""])


def sweep(*bandwidths, folder="nccl"):
    return {f"{folder}/gpu-{n:02}.txt": all_reduce(f"gpu-{n:02}", busbw) for n, busbw in enumerate(bandwidths, 1)}


def record(state="COMPLETED", minutes=121):
    start, end = (f"{at(minute):%Y-%m-%dT%H:%M:%S}" for minute in (0, minutes))
    code = "1:0" if state == "FAILED" else "0:0"
    return {"sacct.txt": f"{HEADER}\n7|train|ann|speech|{state}|{code}|{start}|{start}|{end}|gpu-[01-04]|gres/gpu=32\n"}


def training(factor, slow=(60, 120), saved_at=None, ending=""):
    """Two hours with a line a minute. A step takes a second, but `factor` seconds in the `slow` minutes."""
    lines, step = [], 0
    for minute in range(121):
        seconds = factor if slow[0] < minute <= slow[1] else 1
        step += round(60 / seconds) if minute else 1
        time = f"[{at(minute):%Y-%m-%d %H:%M:%S}]"
        lines.append(f" {time} iteration {step}/ 99999 | elapsed time per iteration (ms): {seconds * 1000:.1f} |")
        if minute == saved_at:
            lines.append(f"  {time} successfully saved checkpoint from iteration {step} to /ckpt")
    return {"slurm-7.out": "\n".join([*lines, ending])}


def throttled(*nodes, during=(60, 120)):
    samples = [[at(minute).timestamp(), "64" if during[0] < minute <= during[1] else "4"] for minute in range(122)]
    labels = {"__name__": "DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "gpu": "3"}
    result = [{"metric": labels | {"Hostname": node}, "values": samples} for node in nodes]
    return {"metrics.json": json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})}
