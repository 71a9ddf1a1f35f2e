"""A small cluster with little history: 36 good jobs on gpu-01 to gpu-06, and the failures that a test adds."""

from datetime import UTC, datetime

from tests.reliability.scenes import HOUR, MIDNIGHT, at, job, kernel
from tests.webapp.pages.evidence import HEADER, traceback

ILLEGAL_ACCESS = "RuntimeError: CUDA error: an illegal memory access was encountered"
OWNERS = ("ann", "bob", "cy", "dee")


def good_jobs(nodes=range(1, 7), count=36):
    rows = [
        job(100 + n, -n * HOUR, f"gpu-{nodes[n % len(nodes)]:02}", f"u{n % 5}", "lab", "COMPLETED")
        for n in range(count)
    ]
    return {"good.txt": "\n".join([HEADER, *(text.splitlines()[1] for row in rows for text in row.values()), ""])}


def crash(id, user, on="gpu-03", rank=5, error=ILLEGAL_ACCESS):
    """It ends `id` hours after midnight."""
    return job(id, id * HOUR, on, user, f"team-{user}", ran=30) | {f"slurm-{id}.out": traceback(error, rank)}


def three_owners(**how):
    return crash(1, "ann", **how) | crash(2, "bob", **how) | crash(3, "cy", **how)


def hangs():
    """Four owners' jobs end with no cause. Each has gpu-09, and three have gpu-01 too."""
    partners = ("gpu-01", "gpu-01", "gpu-01", "gpu-02")
    jobs = [job(n + 1, n * HOUR, f"{partners[n]},gpu-09", user, f"team-{user}") for n, user in enumerate(OWNERS)]
    return {path: text for one in jobs for path, text in one.items()}


def five_memory_errors():
    """On gpu-03 of 40 nodes, three days apart and up to yesterday. Each ends a job, and a reset follows."""
    today = int((datetime.now(UTC) - MIDNIGHT).total_seconds() // 60)
    files, outages = {"nodes.csv": "node,gpus\ngpu-[01-40],8\n"}, ["node,start,end,reason"]
    for number in range(1, 6):
        end = today - (16 - 3 * number) * 24 * HOUR
        files |= job(number, end, "gpu-03") | kernel("gpu-03", end - 1, "NVRM: Xid (PCI:0000:4c:00): 48, pid=7, DBE")
        outages += [f"gpu-03,{at(end).isoformat()},{at(end + HOUR).isoformat()},ECC errors"] if number < 5 else []
    return files | {"outages.csv": "\n".join([*outages, ""])}


def bad_upgrade():
    """Twelve of 99 nodes get a new driver, and then each of them fails."""
    failed = [(node, 15 + node) for node in range(1, 13)] + [(2, 1), (30, 5), (40, 28)]
    outages = (f"n{node:02},2026-03-{day:02}T01:00Z,2026-03-{day:02}T02:00Z,Xid 79\n" for node, day in failed)
    return {
        "nodes.csv": "node,gpus,rack\nn[01-12],8,r1\nn[13-99],8,r2\ncpu[01-50],0,r3\n",
        "versions.csv": "node,as_of,driver\nn[01-99],2025-01-01,570.1\nn[01-12],2026-03-16,580.2\n",
        "outages.csv": "node,start,end,reason\n" + "".join(outages),
    }
