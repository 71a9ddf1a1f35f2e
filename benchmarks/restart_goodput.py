"""Goodput under one schedule of faults on a real Slurm: with a plain requeue, with `firstfault run`, and with spares.

It kills and drains nodes, so use a throw-away cluster of at least five, and run it as a Slurm operator. The server in
FIRSTFAULT_SERVER must have the Slurm collector and the probe's prolog, and FIRSTFAULT_TOKEN must be an admin's.
The jobs need `firstfault`, and a `python` with `./probe[spares]`.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx

TRAINER = Path(__file__).with_name("faulty_trainer.py")
REPLICAS, STEPS, SAVE_EVERY = 2, 180, 30
STEP_SECONDS, SAVE_SECONDS, HANG_SECONDS = 0.5, 1, 30
FAULTS = {45: "node", 105: "gpu", 165: "hang"}  # by step, each halfway between two checkpoints
TITLES = {"node": "A node dies", "gpu": "A GPU fails for good", "hang": "A rank hangs"}
XID = "NVRM: Xid (PCI:0000:4c:00): 79, pid=1, GPU has fallen off the bus."
PATIENCE_SECONDS, SETTLE_SECONDS = 900, 25

# Slurm requeues by itself only when a node dies, so the plain script asks after any other failure.
WAYS = {
    "requeue": """srun --label --kill-on-bad-exit=1 {train} && exit
[ "${{SLURM_RESTART_COUNT:-0}}" -lt 10 ] && scontrol requeue "$SLURM_JOB_ID"
exit 1""",
    "verdict": "exec firstfault run -- srun --label --kill-on-bad-exit=1 {train}",
    "spares": f"""export FIRSTFAULT_PROBE_TOKEN_FILE=/run/firstfault-probe/$SLURM_JOB_ID
exec firstfault-spares --replicas {REPLICAS} --spares {len(FAULTS)} --hang-seconds {HANG_SECONDS} {{flags}} -- \\
  srun --label --no-kill --kill-on-bad-exit=0 --wait=0 {{train}} --spares""",
}


class Trial:
    """One job, from its submission until its nodes are repaired."""

    def __init__(self, way, options, api):
        self.way, self.options, self.api = way, options, api
        self.folder = options.folder.resolve() / f"{way}-{time.time():.0f}"
        self.faults = {}

    def run(self):
        self.job = self.submit()
        try:
            self.break_nodes()
        finally:
            self.as_owner("scancel", "--quiet", self.job)
            for kind in self.faults.keys() - {"hang"}:
                on_node(self.options.repair_node, self.faults[kind]["node"])
        if not (self.folder / "weights.txt").exists():
            raise SystemExit(f"The job did not finish. Its output is in {self.folder}.")
        return self.own_figures() | self.servers_figures()

    def as_owner(self, *command, stdin=None):
        command = [*shlex.split(self.options.run), *command]
        return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    def submit(self):
        self.as_owner("mkdir", "-p", self.folder)
        shutil.copy(TRAINER, self.folder)
        train = (
            f"python {TRAINER.name} --steps {STEPS} --save-every {SAVE_EVERY} --faults '{json.dumps(FAULTS)}' "
            f"--step-seconds {STEP_SECONDS} --save-seconds {SAVE_SECONDS} --hang-seconds {HANG_SECONDS}"
        )
        script = f"""#!/bin/bash
{self.options.setup}
export FIRSTFAULT_SERVER={shlex.quote(os.environ["FIRSTFAULT_SERVER"])} MASTER_PORT=29500
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -1)
{WAYS[self.way].format(train=train, flags=self.options.spares_flags)}
"""
        size = [f"--nodes={REPLICAS}", "--requeue", "--open-mode=append"]
        if self.way == "spares":
            size = [f"--nodes={REPLICAS + len(FAULTS)}", "--no-kill"]
        flags = ["--parsable", "--ntasks-per-node=1", "--gres=gpu:1", "--time=20"]
        names = [f"--job-name={self.folder.name}", f"--chdir={self.folder}"]
        return self.as_owner("sbatch", *flags, *size, *names, stdin=script)

    def break_nodes(self):
        """Until the job ends, do the part of each fault that lies outside the trainer, and play the health check."""
        deadline, drain_at = time.time() + PATIENCE_SECONDS, None
        while self.as_owner("squeue", "--noheader", f"--jobs={self.job}") and time.time() < deadline:
            for _ in range(20):
                time.sleep(0.1)
                for note in self.folder.glob("*.fault"):
                    if note.stem not in self.faults:
                        self.inject(note.stem, json.loads(note.read_text()))
                        drain_at = time.time() + self.options.drain_seconds if note.stem == "gpu" else drain_at
                if drain_at and time.time() >= drain_at:
                    drain_at = None
                    on_node("scontrol update NodeName={node} State=DRAIN Reason=health", self.faults["gpu"]["node"])

    def inject(self, kind, fault):
        self.faults[kind] = fault
        if kind == "node":
            on_node(self.options.kill_node, fault["node"])
        elif kind == "gpu":
            stamp = datetime.fromtimestamp(fault["time"], UTC).isoformat()
            line = {"host": fault["node"], "timestamp": stamp, "_TRANSPORT": "kernel", "message": XID}
            self.api.post(f"clusters/{self.options.cluster}/feeds/kernel/lines/", json=[line]).raise_for_status()

    def own_figures(self):
        steps = [json.loads(line) for line in (self.folder / "steps.jsonl").read_text().splitlines()]
        kept = {step: ended - began for step, began, ended in steps}
        seconds = steps[-1][2] - steps[0][1]
        figures = {}
        for kind, title in TITLES.items():
            fault = self.faults[kind]["time"]
            resumed = next(ended for _, _, ended in steps if ended > fault + STEP_SECONDS)
            figures[f"{title}: seconds until the next step is done"] = f"{resumed - fault:.1f}"
        layout = ["--noheader", "--parsable2", "--allocations", "--duplicates", "--format=ElapsedRaw,NNodes,State"]
        records = [row.split("|") for row in self.as_owner("sacct", *layout, f"--jobs={self.job}").splitlines()]
        return figures | {
            "Attempts": sum(state != "RESIZING" for *_, state in records),
            "Steps done twice": len(steps) - len(kept),
            "Seconds from the first step to the last": f"{seconds:.0f}",
            "GPU-seconds allocated": sum(int(elapsed) * int(nodes) for elapsed, nodes, _ in records),
            "Final weights": (self.folder / "weights.txt").read_text(),
            "Goodput by the trainer's clock": f"{sum(kept.values()) / seconds:.1%}",
        }

    def servers_figures(self):
        time.sleep(SETTLE_SECONDS)  # for the collector's last polls
        query = {"cluster": self.options.cluster, "job": self.job}
        attempts = self.api.get("attempts/", params=query).raise_for_status().json()["results"]
        run = self.api.get(f"runs/{attempts[0]['id']}/").raise_for_status().json()
        (self.folder / "server.json").write_text(json.dumps({"run": run, "attempts": attempts}, indent=1))
        return {"Goodput as the server reports it": f"{run['goodput']:.1%}"}


def on_node(command, node):
    subprocess.run(command.replace("{node}", shlex.quote(node)), shell=True, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cluster", required=True, help="its name on the server")
    parser.add_argument("--folder", type=Path, required=True, help="one that this machine and all nodes share")
    parser.add_argument("--kill-node", required=True, help="a shell command that cuts the power of {node}")
    parser.add_argument("--repair-node", required=True, help="one that returns a dead or drained {node} to service")
    parser.add_argument("--run", default="", help="what runs a command as the jobs' owner, such as 'sudo -u alice'")
    parser.add_argument("--setup", default="", help="shell lines with which each job begins, as to set PATH")
    parser.add_argument("--spares-flags", default="", help="further flags for firstfault-spares")
    parser.add_argument("--drain-seconds", type=float, default=60, help="until a health check drains the failed GPU")
    parser.add_argument("--way", choices=WAYS, action="append")
    options = parser.parse_args()
    # The token is taken out, since sbatch would pass it on to the jobs.
    headers = {"Authorization": f"Bearer {os.environ.pop('FIRSTFAULT_TOKEN')}"}
    api = httpx.Client(base_url=f"{os.environ['FIRSTFAULT_SERVER']}/api/v1/", headers=headers, timeout=60)
    ways = options.way or list(WAYS)
    results = [Trial(way, options, api).run() for way in ways]
    print("| |", " | ".join(ways), "|")
    for name in results[0]:
        print(f"| {name} |", " | ".join(str(figures[name]) for figures in results), "|")
    if len({figures["Final weights"] for figures in results}) > 1:
        raise SystemExit("The final weights differ, so the ways did not do the same work.")


if __name__ == "__main__":
    main()
