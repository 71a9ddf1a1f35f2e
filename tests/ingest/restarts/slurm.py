"""Stand-ins for Slurm's commands, which answer as Slurm 22.05 does, and a job that runs `firstfault run` on them."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[3]
COMMANDS = {
    "squeue": r"""case "$*" in
  *--steps*) echo 7.0;;
  *--Format*) printf '%s\037' $COUNT $((1700000000 + COUNT * 200)) $NODES 1 $REQUEUE "$PWD";;
  *%n*) printf '%s\037' "$REQUIRED" gpu-9 gres:gpu:8 train 2 llm normal '(null)' '(null)';;
  *%x*) printf '%s\037' $(cat state) gpu-9;;
  *) printf '%s\037' $(cat state);;
esac""",
    "sinfo": 'case "$*" in *down*) echo "$DOWN";; *) echo "$PARTITION";; esac',
    "sacct": 'echo "$((1699999800 + COUNT * 200))|$LAST_STATE"',
    "sbatch": '[ -z "$REFUSAL" ] || { echo "$REFUSAL" >&2; exit 1; }',
    "scancel": 'echo "$*" >> signalled; kill -TERM $(cat task)',
    "scontrol": "grep -v quit >> requests",
    "srun": 'echo $$ > task; exec "$@"',
}
DEFAULTS = {"NODES": "gpu-[1-2]", "PARTITION": "gpu-[1-4,9]", "REQUEUE": "1", "SLURM_JOB_ID": "7"}


class SlurmJob:
    def __init__(self, folder):
        self.folder, self.count, self.process = folder, 0, None
        (folder / "bin").mkdir()
        for name, script in COMMANDS.items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / "bin" / name).chmod(0o755)

    def start(self, script, *flags, **variables):
        """Each start is the job's next attempt."""
        (self.folder / "state").write_text("RUNNING")
        (self.folder / "requests").write_text("")
        own = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "PYTHONPATH": str(ROOT), "COUNT": str(self.count)}
        command = [sys.executable, "-m", "webapp.cli", "run", *flags, "--", "srun", "bash", "-c", script]
        with (self.folder / "out").open("w") as out:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=os.environ | DEFAULTS | own | variables, stdout=out, stderr=out
            )
        self.count += 1
        return self

    def run(self, script, *flags, **variables):
        return self.start(script, *flags, **variables).wait()

    def wait(self):
        return self.process.wait(120)

    def until_printed(self, text):
        deadline = time.monotonic() + 120
        while text not in self.output:
            assert time.monotonic() < deadline, self.output
            time.sleep(0.05)
        return self

    @property
    def output(self):
        return (self.folder / "out").read_text()

    @property
    def requests(self):
        return (self.folder / "requests").read_text().splitlines()
