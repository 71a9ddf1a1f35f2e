"""Makes recorded.json. Run it as root on an empty test cluster with the nodes gpu-001 to gpu-004 and the user alice:

    python -m tests.ingest.collectors.slurm.record TRAINING.sbatch

The script runs torchrun on three nodes, and reads its data from run-JOB/data/part-RANK/ITERATION.npz.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from ingest.collectors.commands import run_command
from ingest.collectors.slurm import nodes
from ingest.collectors.slurm.accounting import SlurmAccounting, slurm_time

HOME = Path("/home/alice")
RECORDED = Path(__file__).with_name("recorded.json")
MARK = "~MARK"
FORGED = "x\n1\x1f1\x1f0\x1f0\x1f1~AAAAAAAA\x1f1\x1f2\x1fFAILED" + "\x1f" * 11


def question(arguments):
    """Which of the collector's commands this is."""
    if arguments[0] == "sacct":
        return next((word for word in ("--helpformat", "--allocations") if word in arguments), "steps")
    if "associations" in arguments:
        return "associations"
    return arguments[-1] if arguments[0] == "scontrol" else arguments[0]


def scene(began):
    answers = {}

    def run(arguments, variables):
        output = run_command(arguments, variables)
        mark = variables.get("SLURM_TIME_FORMAT", "").partition("%s")[2]
        answers[question(arguments)] = output.replace(mark, MARK) if mark else output
        return output

    accounting = SlurmAccounting(run)
    accounting.between(began, None, steps=False)
    accounting.between(began, None, steps=True)
    accounting.launches()
    run(["sinfo", "--all", "--format=%N|%T|%H|%u|%G|%E"], nodes.UTC_TIMES)
    window = f"start={slurm_time(began)}"
    run(["sacctmgr", "--parsable2", "show", "event", window, "format=NodeName,Start,End,State,User,Reason"], {})
    run(["scontrol", "show", "topology"], {})
    run(["scontrol", "--oneliner", "show", "reservation"], nodes.UTC_TIMES)
    run(["scontrol", "show", "config"], {})
    run(["sacctmgr", "--parsable2", "show", "associations", "cluster=lab", "format=Cluster,Account,User"], {})
    answers["config"] = "".join(line for line in answers["config"].splitlines(True) if line.startswith("Cluster"))
    outputs = (path for path in sorted(HOME.glob("*.*")) if not path.name.startswith("."))
    files = {path.name: [path.stat().st_mtime, path.read_text()] for path in outputs}
    return {"now": time.time(), "answers": answers, "files": files}


def submit(*words):
    command = ["runuser", "-u", "alice", "--", "sbatch", "--parsable", *words]
    return subprocess.run(command, cwd=HOME, check=True, capture_output=True, text=True).stdout.strip()


def wait_for(condition):
    while not condition():
        time.sleep(0.2)


def states(job):
    return run_command(["sacct", "-nDXP", "-o", "State", "-j", job], {}).split()


def record(script):
    began, scenes = int(time.time()), {}
    job = submit("--nodes=3", "--job-name=pretrain", script)
    log = HOME / f"slurm-{job}.out"
    wait_for(lambda: log.exists() and "iteration        4" in log.read_text() and states(job))
    scenes["training"] = scene(began)
    run_command(["scontrol", "update", "NodeName=gpu-003", "State=DOWN", "Reason=Not responding"], {})
    wait_for(lambda: states(job)[0] == "NODE_FAIL")
    scenes["node down"] = scene(began)
    wait_for(
        lambda: states(job)[-1] == "RUNNING" and "rank 1 of" in log.read_text() and "DUE TO" not in log.read_text()
    )
    (HOME / f"run-{job}/data/part-1/000020.npz").unlink()
    scenes["requeued"] = scene(began)
    wait_for(lambda: states(job)[-1] == "FAILED")
    run_command(["scontrol", "update", "NodeName=gpu-003", "State=RESUME"], {})
    maintenance = ["StartTime=now+1days", "Duration=60", "Users=root", "Flags=MAINT", "Nodes=gpu-004"]
    run_command(["scontrol", "create", "reservation", "ReservationName=firmware", *maintenance], {})
    submit("--job-name=my job", "-o", "p_%A_%a_%J_%N_%n_%s_%t_%u_%x_%4j_%%_%q.out", "-e", "e%j.err", "--wrap=echo p")
    submit("--array=0-1", "--wrap=echo task $SLURM_ARRAY_TASK_ID")
    submit("-o", r"plain\%j.out", "--wrap=echo plain")
    submit(f"--job-name={FORGED}", "--wrap=echo forged")
    run_command(["scancel", submit("--hold", "--wrap=true")], {})
    time.sleep(15)
    scenes["ended"] = scene(began)
    RECORDED.write_text(json.dumps(scenes, indent=1) + "\n")


if __name__ == "__main__":
    record(sys.argv[1])
