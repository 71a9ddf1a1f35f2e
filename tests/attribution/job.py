"""A job whose evidence a test writes a line at a time, in the real formats. Times are minutes after its start."""

import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import cache
from io import BytesIO

from attribution.hostlist import expand_hosts
from attribution.ruleset import load_rules
from ingest.local_diagnosis import diagnose_all, read_files
from ingest.readers.files import InputFile

OUTPUT = "slurm-4242.out"
BUSES = ["19", "4c"]
XID_TEXT = {
    31: "pid=4242, name=python, Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS GPCCLIENT_T1_0 faulted",
    48: "pid=4242, An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer",
    79: "pid=4242, GPU has fallen off the bus.",
    119: "pid=4242, Timeout after 6s of waiting for RPC response from GPU0 GSP!",
    149: "NETIR_LINK_EVT  Fatal   XC0 i0 Link 08 (0x004505c6 0x00000000 0x00000000 0x00000000 0x00000000 0x00000000)",
}

built_in_rules = cache(load_rules)


def diagnose_files(files, *, rules=None, zone=UTC, **options):
    rules = rules or built_in_rules()
    inputs = [
        InputFile(name, None, BytesIO(text.encode() if isinstance(text, str) else text), [])
        for name, text in files.items()
    ]
    gathered = read_files(inputs, rules, zone)
    assert not gathered.skipped
    return diagnose_all(gathered, rules, zone, **options)


class Job:
    """Two ranks a node."""

    def __init__(self, start=datetime(2026, 3, 2, 10, tzinfo=UTC)):
        self.start = start
        self.lines = defaultdict(list)
        self.record = None
        self._series = []
        self._step = 0

    def time(self, minute):
        return self.start + timedelta(minutes=minute)

    def on(self, hosts, *, announced=True):
        self.hosts, self.nodes = hosts, expand_hosts(hosts)
        self.ranks = range(2 * len(self.nodes))
        for rank in self.ranks if announced else ():
            self.nccl(rank, f"INFO Bootstrap: Using eth0:{self.address(rank)}<0>")
            place = f"rank {rank} nranks {len(self.ranks)} cudaDev {rank % 2} busId {BUSES[rank % 2]}000"
            self.nccl(rank, f"INFO comm 0x55d0 {place} - Init COMPLETE")
        return self.ends("FAILED", at=60)

    def address(self, rank):
        return f"10.0.0.{10 + rank // 2}"

    def ends(self, state, *, at, code="1:0"):
        times = "|".join(f"{self.time(minute):%FT%T}" for minute in (-1, 0, at))
        self.record = f"4242|{state}|{code}|{times}|{self.hosts}|gres/gpu={len(self.ranks)}"
        return self

    def writes(self, *lines, file=OUTPUT):
        self.lines[file] += lines
        return self

    def nccl(self, rank, text):
        return self.writes(f"{self.nodes[rank // 2]}:{500 + rank}:{900 + rank} [{rank % 2}] NCCL {text}")

    def trains(self, *, since=1, until):
        for minute in range(since, until + 1):
            self._step += 10
            self.writes(f" [{self.time(minute):%F %T}] iteration {self._step:8d}/ 9000 | lm loss: 2.1E+00 |")
        return self

    def prints(self, *, rank, error):
        lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "    step()", error]
        return self.writes(*(f"[rank{rank}]: {line}" for line in lines))

    def times_out(self, ranks=None, *, at, sequence=77, size=8):
        for rank in self.ranks if ranks is None else ranks:
            self.writes(
                f"[rank{rank}]:[E{self.time(at):%-m%d %T}.000000000 ProcessGroupNCCL.cpp:685] [Rank {rank}] Watchdog "
                f"caught collective operation timeout: WorkNCCL(SeqNum={sequence}, OpType=ALLREDUCE, NumelIn={size}, "
                f"NumelOut={size}, Timeout(ms)=600000) ran for 600012 milliseconds before timing out."
            )
        return self

    def is_cancelled(self, *, at, why=""):
        when = f"{self.time(at):%FT%T} {why}".strip()
        return self.writes(f"slurmstepd: error: *** JOB 4242 ON {self.nodes[0]} CANCELLED AT {when} ***")

    def syslog(self, node, text=None, *, at, xid=None, gpu=1):
        text = text or f"NVRM: Xid (PCI:0000:{BUSES[gpu]}:00): {xid}, {XID_TEXT[xid]}"
        return self.writes(f"{self.time(at):%b %e %T} {node} kernel: {text}", file=f"syslog/{node}.log")

    def metric(self, node, name, values, **labels):
        """`values` maps a minute to the sample then."""
        samples = [[self.time(minute).timestamp(), str(value)] for minute, value in values.items()]
        self._series.append({"metric": {"__name__": name, "Hostname": node, "gpu": "1", **labels}, "values": samples})
        return self

    def files(self):
        files = {name: "".join(f"{line}\n" for line in lines) for name, lines in self.lines.items()}
        if self.record:
            files["sacct.txt"] = f"JobID|State|ExitCode|Submit|Start|End|NodeList|AllocTRES\n{self.record}\n"
        if self._series:
            reply = {"status": "success", "data": {"resultType": "matrix", "result": self._series}}
            files["metrics.json"] = json.dumps(reply)
        return files

    def diagnose(self, **options):
        (diagnosis,) = diagnose_files(self.files(), **options)
        return diagnosis


def cited(diagnosis, symptom):
    return next(item for item in diagnosis.evidence if item.symptom == symptom)


def diagnose_output(*lines, **options):
    """A job known from its output alone."""
    (diagnosis,) = diagnose_files({OUTPUT: "".join(f"{line}\n" for line in lines)}, **options)
    return diagnosis


def traceback(error, frame='"train.py", line 9, in <module>'):
    return f"Traceback (most recent call last):\n  File {frame}\n    step()\n{error}"


def steps(first, last, loss=2.1):
    return "\n".join(f"step {step}/200 | loss {loss}" for step in range(first, last + 1))
