"""The Slurm job in which `firstfault run` runs. Every command here works for an ordinary user."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from attribution.hostlist import expand_hosts, fold_hosts
from ingest.collectors.commands import TIMEOUT_SECONDS, CommandError, run_command

SEPARATOR = "\x1f"
RETRIES, RETRY_SECONDS = 6, 10
_Answer = TypeVar("_Answer")
_EPOCH_TIMES = {"SLURM_TIME_FORMAT": "%s"}
_NO_FIT = "Requested node configuration is not available"
# The sbatch options that decide which nodes fit, each with squeue's letter for it.
_PLACEMENT = {"partition": "P", "nodes": "D", "account": "a", "qos": "q", "constraint": "f", "reservation": "v"}


@dataclass(frozen=True)
class SlurmJob:
    id: str
    restart_count: int
    start: int
    nodes: tuple[str, ...]
    folder: Path
    why_no_requeue: str

    @classmethod
    def current(cls, variables: Mapping[str, str]) -> Self | None:
        """None outside Slurm. Raises CommandError."""
        if not (job := variables.get("SLURM_JOB_ID")):
            return None
        # An array's last task has the array's own id, by which scontrol would requeue every task.
        if task := variables.get("SLURM_ARRAY_TASK_ID"):
            job = f"{variables['SLURM_ARRAY_JOB_ID']}_{task}"
        return cls._read(job, is_heterogeneous="SLURM_HET_SIZE" in variables)

    @classmethod
    def in_prolog(cls, raw_id: str) -> Self:
        """A prolog knows an array's task only by its raw id, which may also be the array's. Raises CommandError."""
        listed = run_command(["squeue", "--noheader", "--states=running", f"--jobs={raw_id}", "--format=%A %i"], {})
        for raw, _, job in (line.partition(" ") for line in listed.splitlines()):
            if raw == raw_id:
                return cls._read(job, is_heterogeneous="+" in job)
        raise CommandError(f"Job {raw_id} is not running.")

    @classmethod
    def _read(cls, job: str, *, is_heterogeneous: bool) -> Self:
        fields = ("RestartCnt", "StartTime", "NodeList", "BatchFlag", "Requeue", "WorkDir")
        layout = "--Format=" + ",".join(f"{field}:{SEPARATOR}" for field in fields)
        count, start, nodes, is_batch, may_requeue, folder = _squeue(job, layout, len(fields))
        if is_batch == "0":
            obstacle = "Slurm requeues only jobs that sbatch started."
        elif may_requeue == "0":
            obstacle = "Slurm may not requeue this job. Add #SBATCH --requeue."
        elif is_heterogeneous:
            obstacle = "A heterogeneous job cannot be requeued without some of its nodes."
        else:
            obstacle = ""
        return cls(job, int(count), int(start), expand_hosts(nodes), Path(folder), obstacle)

    def has_step(self, step: str) -> bool:
        """A batch script inherits SLURM_STEP_ID if it was submitted from a step, so the variable proves nothing."""
        listed = run_command(["squeue", "--noheader", "--steps", f"--jobs={self.id}", "--format=%i"], {})
        return step.isdigit() and f"{self.id}.{step}" in listed.split()

    def is_running(self) -> bool:
        """False once it has been cancelled, preempted or requeued, or has run out of time. Raises CommandError."""
        return self._fields("T") == ["RUNNING"]

    def signal_steps(self, number: signal.Signals) -> None:
        run_command(["scancel", f"--signal={number.name.removeprefix('SIG')}", self.id], {})

    def state_of_attempt(self, start: float | None) -> str:
        """Empty if the cluster keeps no accounts."""
        with suppress(CommandError):
            layout = ["--noheader", "--parsable2", "--allocations", "--duplicates", "--format=Start,State"]
            for line in run_command(["sacct", *layout, f"--jobs={self.id}"], _EPOCH_TIMES).splitlines():
                began, _, state = line.partition("|")
                if began == f"{start or 0:.0f}" and state != "RUNNING":
                    return state.partition(" ")[0]
        return ""

    def why_no_room_without(self, faulty: Collection[str]) -> str:
        """Empty unless the job could never start without these nodes. Raises CommandError."""
        required, excluded, gres, *placement = self._fields("n", "x", "b", *_PLACEMENT.values())
        if demanded := set(faulty).intersection(expand_hosts(required)):
            return f"Its --nodelist demands {fold_hosts(demanded)}, which is faulty."
        options, without = dict(zip(_PLACEMENT, placement, strict=True)), {*faulty, *expand_hosts(excluded)}
        listed = run_command(["sinfo", "--noheader", f"--partition={options['partition']}", "--format=%N"], {})
        needed = int(options["nodes"].partition("-")[0])
        if len(set(expand_hosts(listed)) - without) >= needed and _may_fit(options | {"gres": gres}, without):
            return ""
        return (
            f"Too few working nodes remain. It needs {needed} in the partition {options['partition']}, "
            f"without {fold_hosts(without)}."
        )

    def requeue(self, faulty: Collection[str]) -> bool:
        """False if the job is ending already, since scontrol would bring even a cancelled job back.

        Raises CommandError.
        """
        state, excluded = self._fields("T", "x")
        if state != "RUNNING":
            return False
        # Exclusions can be changed only once the job is pending, and by then Slurm has begun to kill this process.
        # So one scontrol, deaf to SIGTERM, sends both requests.
        requests = [f"requeue {self.id}"]
        if faulty:
            requests.append(f"update JobId={self.id} ExcNodeList={fold_hosts({*faulty, *expand_hosts(excluded)})}")
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            script = "".join(f"{request}\n" for request in (*requests, "quit"))
            done = subprocess.run(["scontrol"], input=script, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CommandError(f"scontrol did not answer: {error}") from error
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if done.stderr.strip() and self.is_running():
            raise CommandError(f"scontrol refused: {done.stderr.strip().splitlines()[0]}")
        return True

    def _fields(self, *letters: str) -> list[str]:
        return _squeue(self.id, "--format=" + "".join(f"%{letter}{SEPARATOR}" for letter in letters), len(letters))


def with_patience(request: Callable[[], _Answer]) -> _Answer:
    """Ask again for a minute, in which a controller can restart or fail over. Raises CommandError."""
    for _ in range(RETRIES):
        try:
            return request()
        except CommandError as error:
            if error.missing:
                raise
        time.sleep(RETRY_SECONDS)
    return request()


def lost_nodes(nodes: Sequence[str]) -> list[str]:
    """Those that Slurm has set down."""
    with suppress(CommandError):
        query = ["sinfo", "--all", "--noheader", "--states=down", f"--nodes={fold_hosts(nodes)}", "--format=%N"]
        return sorted(set(nodes).intersection(expand_hosts(run_command(query, {}))))
    return []


def _may_fit(options: Mapping[str, str], without: Collection[str]) -> bool:
    """Slurm knows which nodes are up and have the right GPUs. A site may refuse the trial for other reasons."""
    given = [f"--{name}={value}" for name, value in options.items() if value]
    trial = ["sbatch", "--test-only", *given, f"--exclude={fold_hosts(without)}", f"--output={os.devnull}", "--wrap=:"]
    try:
        run_command(trial, {})
    except CommandError as error:
        return _NO_FIT not in str(error)
    return True


def _squeue(job: str, layout: str, count: int) -> list[str]:
    text = run_command(["squeue", "--noheader", "--states=all", f"--jobs={job}", layout], _EPOCH_TIMES)
    if len(cells := text.split(SEPARATOR)) <= count:
        raise CommandError(f"squeue does not list job {job}.")
    return ["" if cell in ("(null)", "N/A") else cell for cell in cells[:count]]
