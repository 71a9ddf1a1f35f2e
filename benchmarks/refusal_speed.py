"""How long `firstfault diagnose` takes to refuse a file that is past a limit, with at most 1 GiB of memory.

Usage: python benchmarks/refusal_speed.py [WORD...]    # only the cases whose names hold a word
"""

import gzip
import io
import json
import os
import pickle
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable
from functools import reduce
from pathlib import Path

import zstandard

MIB = 2**20
MEMORY = 2**30
JOBS = b"JobID|State|Start|End|NodeList\n"
TIMES = b"FAILED|2026-03-02T10:00:00|2026-03-02T11:00:00"
METRIC = b"# TYPE DCGM_FI_DEV_GPU_TEMP gauge\n"


def members(count: int) -> bytes:
    def member(number: int) -> bytes:
        entry = tarfile.TarInfo(f"{number}.log")
        entry.size = 512
        return entry.tobuf() + b"step 1\n".rjust(512)

    return gzip.compress(b"".join(map(member, range(count))), 1)


def workbook(size: int) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        archive.writestr("xl/workbook.xml", os.urandom(size))
    return file.getvalue()


def samples(series: int, each: int) -> bytes:
    line = b'DCGM_FI_DEV_GPU_TEMP{gpu="0",Hostname="n%d"} 40 %d\n'
    return METRIC + b"".join(line % (n, 1772203460000 + 1000 * t) for n in range(series) for t in range(each))


def query_answer(series: int, each: int) -> bytes:
    values = b",".join(b'[%d,"40"]' % (1772203460 + t) for t in range(each))
    result = b'{"metric":{"__name__":"DCGM_FI_DEV_GPU_TEMP","Hostname":"n%d"},"values":[%s]}'
    return b'{"resultType":"matrix","result":[%s]}' % b",".join(result % (n, values) for n in range(series))


def metric_rows(series: int, each: int) -> bytes:
    rows = (b"%d,n%d,DCGM_FI_DEV_GPU_TEMP,40\n" % (1772203460 + t, n) for t in range(each) for n in range(series))
    return b"time,node,metric,value\n" + b"".join(rows)


def job_rows(count: int, hosts: bytes) -> bytes:
    return JOBS + b"".join(b"%d|%s|n%d-%s\n" % (job, TIMES, job, hosts) for job in range(1, count + 1))


CASES: dict[str, Callable[[], bytes]] = {
    "layers": lambda: reduce(lambda data, _: gzip.compress(data), range(7), b"step 1\n"),
    "files in an archive": lambda: members(100_001),
    "unpacked size": lambda: zstandard.compress(b"step 1 loss 2\n" * MIB) * 1000,
    "unpacked size, of empty lines": lambda: zstandard.compress(b"step 1\n" * 99 + b"\n" * 16 * MIB) * 1000,
    "JSON size": lambda: b'{"jobs": [' + b'{"job_id": 1, "job_state": "FAILED"},' * 7 * MIB + b"{}]}",
    "JSON depth": lambda: b'{"jobs": ' + b"[" * MIB + b"]" * MIB + b"}",
    "workbook size": lambda: workbook(33 * MIB),
    "dcgmi report size": lambda: json.dumps({"DCGM Diagnostic": {"test_categories": [{}] * 9 * MIB}}).encode(),
    "topology.yaml size": lambda: b"- topology: racks\n  block:\n    blocks:\n" + b"      - block: b\n" * 200_000,
    "topology.yaml aliases": lambda: b"- topology: racks\n  block: &a\n    blocks: [*a, *a]\n",
    "line of a table": lambda: job_rows(3, b"1") + b"9|" + b"x" * 200 * MIB,
    "one host list": lambda: job_rows(1, b"[1-99999]-[1-99999]"),
    "all host lists": lambda: job_rows(1000, b"[1-190000]"),
    "array range": lambda: JOBS + b"7_[1-999999999]|PENDING|Unknown|Unknown|None assigned\n",
    "nodes of an inventory": lambda: b"node,gpus\n" + b"".join(b"r%d-[1-1000],8\n" % rack for rack in range(1100)),
    "series of metrics": lambda: samples(250_001, 1),
    "samples of metrics": lambda: samples(1000, 5001),
    "series of a query": lambda: query_answer(250_001, 1),
    "samples of a query": lambda: query_answer(1000, 5001),
    "series of a table": lambda: metric_rows(250_001, 1),
    "samples of a table": lambda: metric_rows(1000, 5001),
    "pickle size": lambda: b"\x80\x02}" + bytes(33 * MIB),
    "pickle containers": lambda: b"\x80\x02" + b"]" * 4_000_001 + b".",
    "pickle tensors": lambda: pickle.dumps({"entries": [{"input_sizes": [[1]] * 9999}] * 9999}),
    "pickle members": lambda: pickle.dumps({"pg_config": dict.fromkeys(range(999), [1] * 9999)}),
    "dump entries": lambda: pickle.dumps({"entries": [{"profiling_name": "nccl:all_reduce"}] * 250_001}),
}


def cap_memory() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))


def processor_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    print(f"{'':32}{'wall s':>7}{'CPU s':>7}")
    for name, make in CASES.items():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "input_1")).write_bytes(make())
            began, used = time.monotonic(), processor_seconds()
            command = [sys.executable, "-m", "webapp.cli", "diagnose", str(path)]
            result = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap_memory, check=False)
        said = " ".join(result.stderr.split())
        said = f"CRASHED: {said[-100:]}" if "Traceback" in said else said[:130]
        print(f"{name:32}{time.monotonic() - began:7.1f}{processor_seconds() - used:7.1f}  {said}", flush=True)


if __name__ == "__main__":
    main()
