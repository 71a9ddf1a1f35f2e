"""Checks on Slurm: running them on other nodes through srun, and draining a node that failed."""

import re
import sys
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import time

import msgspec

from ingest.checks.pairs import Pair, PairTest, judge_pairs, narrow
from ingest.checks.programs import run_program
from ingest.checks.results import IDLE_CHECK_MINUTES, Checked, CheckOutcome, CheckStatus, Report, Tool, outcome
from ingest.checks.tools import CheckPlan, has_wrong_values, nccl_arguments, nccl_report, with_comparison
from ingest.collectors.commands import RunCommand

# With `python -m`, firstfault-agent's code would not be found, and a job's own folder `webapp` would be.
_START = "import sys; sys.path.insert(0, sys.argv.pop(1)); from webapp.cli.main import main; main()"
FIRSTFAULT = [sys.executable, "-P", "-c", _START, str(Path(__file__).parents[2])]
JOB_NAME = "firstfault-check"
REASON = "firstfault check: "
START_SECONDS = 120  # for srun to start its tasks, a prolog included
# srun keeps the lines of different nodes apart only if they are under 1,024 bytes.
RELAYED, PIECE = "firstfault-relay", 720
RANK = re.compile(r"^# +Rank +(\d+) .* on +(\S+) device", re.M)
GPUS = re.compile(r"(?:^|,)gpu:(?:[^:,(]+:)?(\d+)")


def relay_lines(node: str, checked: Checked) -> Iterator[str]:
    text = b64encode(msgspec.json.encode(checked)).decode()
    return (f"{RELAYED} {node} {text[start : start + PIECE]}" for start in range(0, len(text), PIECE))


def check_allocation(nodes: Sequence[str], plan: CheckPlan) -> Checked:
    """Check every node of the job that this runs in."""
    return with_comparison(_through_srun(nodes, ["--kill-on-bad-exit=0", "--wait=0"], plan))


def check_idle(gpus: Mapping[str, int], partition: str, plan: CheckPlan) -> Checked:
    """Check each node in a job of its own, which never waits in the queue. `gpus` has their numbers of GPUs."""

    def check(node: str) -> Checked:
        job = [f"--job-name={JOB_NAME}", f"--partition={partition}", f"--nodelist={node}", "--chdir=/"]
        whole_node = ["--exclusive", "--mem=0", f"--gres=gpu:{gpus[node]}"]
        return _through_srun([node], [*job, *whole_node, "--immediate=10", f"--time={IDLE_CHECK_MINUTES}"], plan)

    checked = Checked()
    with ThreadPoolExecutor(len(gpus)) as pool:
        for one in pool.map(check, gpus):
            checked.add(one)
    return with_comparison(checked)


def check_pairs(nodes: Sequence[str], program: str, gpus: int, seconds: float) -> Checked:
    reports = []

    def test(pair: Pair) -> PairTest:
        # Without --unbuffered, a test that hangs would keep its first lines to itself.
        step = [*_srun(pair), f"--nodelist={','.join(pair)}", "--unbuffered", "--kill-on-bad-exit=1"]
        run = run_program([*step, *nccl_arguments(program, gpus)], seconds)
        ranks = dict(RANK.findall(run.output))
        # The ranks are listed once MPI and CUDA have started on both nodes. Without MPI, each node counts from 0.
        if len(set(ranks.values())) < 2 or len(ranks) < 2 * gpus:
            without_mpi = "The two nodes did not test together. Build nccl-tests with MPI=1, and set SLURM_MPI_TYPE."
            return PairTest(pair, CheckStatus.NOT_RUN, without_mpi if ranks else run.problem)
        if report := nccl_report(run.output):
            reports.append(Report(pair[0], Tool.NCCL, report))
            is_wrong = has_wrong_values(report)
            return PairTest(
                pair, *((CheckStatus.FAILED, "The values were wrong.") if is_wrong else (CheckStatus.PASSED,))
            )
        if run.timed_out or "Test NCCL failure" in run.output:
            return PairTest(pair, CheckStatus.FAILED, "The test hung." if run.timed_out else "NCCL gave an error.")
        return PairTest(pair, CheckStatus.NOT_RUN, run.problem)

    tests = narrow(nodes, test)
    summary = Report(nodes[0], Tool.PAIRS, "".join(f"{one}\n" for one in tests))
    return Checked(judge_pairs(tests), [*reports, summary])


def idle_nodes(partition: str, run: RunCommand) -> dict[str, int]:
    """The numbers of GPUs of the nodes that are plainly idle: not asleep, reserved, or held for a waiting job."""
    listing = ["sinfo", "--noheader", "--Node", f"--partition={partition}", "--format=%N|%T|%G"]
    if not (rows := [row.split("|") for row in run(listing, {}).splitlines()]):
        raise LookupError(f"Slurm lists no node in the partition {partition}.")
    gpus = {node: sum(map(int, GPUS.findall(gres))) for node, state, gres in rows if state == "idle"}
    return {node: count for node, count in gpus.items() if count}


def drain(failure: CheckOutcome, per_hour: int, run: RunCommand) -> bool:
    """False if checks have drained `per_hour` nodes in the last hour. Raises CommandError."""
    node, (out, recent) = failure.node, _drained(run)
    if node in out or len(recent) >= per_hour:
        return node in out
    reason = re.sub(r'["|]', " ", f"{REASON}{failure}")
    run(["scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}"], {})
    # The prologs of one job all count at the same moment, so each counts again now that its own drain shows.
    if len(_drained(run)[1]) <= per_hour:
        return True
    run(["scontrol", "update", f"NodeName={node}", "State=UNDRAIN"], {})
    return False


def _drained(run: RunCommand) -> tuple[set[str], set[str]]:
    """The drained nodes, and those of them that checks drained in the last hour."""
    listing = ["sinfo", "--all", "--noheader", "--Node", "--states=DRAIN", "--format=%N|%H|%E"]
    rows = [row.split("|", 2) for row in run(listing, {"SLURM_TIME_FORMAT": "%s"}).splitlines() if row.count("|") > 1]
    recent = {node for node, at, why in rows if why.startswith(REASON) and at.isdigit() and int(at) > time() - 3600}
    return {row[0] for row in rows}, recent


def _srun(nodes: Sequence[str]) -> list[str]:
    return ["srun", f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}", "--ntasks-per-node=1"]


def _through_srun(nodes: Sequence[str], flags: Sequence[str], plan: CheckPlan) -> Checked:
    command = [*FIRSTFAULT, "check", "relay", msgspec.json.encode(plan).decode()]
    run = run_program([*_srun(nodes), *flags, *command], START_SECONDS + sum(plan.depth.seconds.values()))
    pieces, checked = defaultdict(list), Checked()
    for node, piece in re.findall(rf"{RELAYED} (\S+) (\S+)", run.output):
        pieces[node].append(piece)
    for node in nodes:
        try:
            checked.add(msgspec.json.decode(b64decode("".join(pieces[node])), type=Checked))
        except (ValueError, msgspec.DecodeError):
            checked.outcomes.append(outcome(node, Tool.ALL, CheckStatus.NOT_RUN, run.problem or "It sent no result."))
    return checked
