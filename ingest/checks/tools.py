"""The checks of one node: how each tool is started, and what its output says of the node."""

import os
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from ingest.checks.agreement import compare_gpus, gpu_results
from ingest.checks.programs import ProgramRun, run_program
from ingest.checks.results import Checked, CheckStatus, Report, Tool, outcome
from ingest.readers.health.dcgmi_results import NODE_FAULTS, WARNING, json_problems, json_results, roots_of, status_of

COMPUTATION = Path(__file__).with_name("computation.py")
# Every node runs the same sizes, so that the server can compare their bandwidths.
NCCL_SIZES = ("--minbytes", "64M", "--maxbytes", "1G", "--stepfactor", "2")
NCCL_REPORT_LINE = re.compile(r"#| *\d+ +\d+ +[a-z]\w* +\S")
NCCL_END = re.compile(r"^# Out of bounds values *: *\d+ (OK|FAILED)", re.M)


class Depth(Struct, frozen=True):
    dcgmi_level: int
    rounds: int
    seconds: dict[Tool, int]  # the tools that run, and their time limits


# Level 1 puts no load on the GPUs, so other jobs on the node are safe.
SHORT = Depth(dcgmi_level=1, rounds=3, seconds={Tool.DCGMI: 45, Tool.COMPUTATION: 120})
LONG = Depth(dcgmi_level=3, rounds=500, seconds={Tool.DCGMI: 3600, Tool.NCCL: 300, Tool.COMPUTATION: 1200})


class CheckPlan(Struct, frozen=True):
    long: bool
    nccl_test: str
    python: str | None  # without one, the computation is left out
    cpu: bool

    @property
    def depth(self) -> Depth:
        return LONG if self.long else SHORT


def check_node(node: str, plan: CheckPlan) -> Checked:
    """The computation's results are not judged yet: pass all the nodes' results to `with_comparison`."""
    checked, depth = Checked(), plan.depth
    checked.add(_dcgmi(node, depth))
    if Tool.NCCL in depth.seconds:
        checked.add(_nccl(node, plan.nccl_test, depth))
    if plan.python:
        arguments = [plan.python, str(COMPUTATION), node, str(depth.rounds), "cpu" if plan.cpu else "cuda"]
        checked.add(_computation(node, run_program(arguments, depth.seconds[Tool.COMPUTATION])))
    return checked


def with_comparison(checked: Checked) -> Checked:
    """Judge the computation over all the nodes. Its reports become one, so that the server judges the same."""
    own = [report for report in checked.reports if report.tool is Tool.COMPUTATION]
    if not own:
        return checked
    text = "".join(report.text for report in own)
    compared = sorted(compare_gpus(gpu_results(text.splitlines())), key=lambda one: [*CheckStatus].index(one.status))
    worst = {one.result.node: outcome(one.result.node, Tool.COMPUTATION, one.status, one.detail) for one in compared}
    others = [report for report in checked.reports if report.tool is not Tool.COMPUTATION]
    return Checked([*checked.outcomes, *worst.values()], [*others, Report(own[0].node, Tool.COMPUTATION, text)])


def nccl_arguments(program: str, gpus: int) -> list[str]:
    return [program, *NCCL_SIZES, "--ngpus", str(gpus)]


def nccl_report(output: str) -> str:
    """The table of a test that ran to its end. Other output would be read as that of a failed job."""
    lines = [line for line in output.splitlines() if NCCL_REPORT_LINE.match(line)]
    return "".join(f"{line}\n" for line in lines) if NCCL_END.search(output) else ""


def has_wrong_values(report: str) -> bool:
    return "FAILED" in NCCL_END.findall(report)


def _dcgmi(node: str, depth: Depth) -> Checked:
    """dcgmi also exits with an error for a wrong setting, so only its report can fail the node."""
    run = run_program(["dcgmi", "diag", "--run", str(depth.dcgmi_level), "--json"], depth.seconds[Tool.DCGMI])
    text = run.output[max(run.output.find("{"), 0) :]
    try:
        roots = roots_of(msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError):
        roots = []
    problems = [problem for root in roots for problem in json_problems(root)]
    errors = [str(root["runtime_error"]) for root in roots if root.get("runtime_error")]
    if faults := [problem for problem in problems if problem.finding in NODE_FAULTS]:
        status, detail = CheckStatus.FAILED, faults[0].text
    elif doubts := [problem for problem in problems if problem.finding != WARNING]:
        status, detail = CheckStatus.UNCLEAR, doubts[0].text
    elif errors:
        status, detail = CheckStatus.NOT_RUN, errors[0]
    elif any(status_of(result) == "pass" for root in roots for _, result in json_results(root)):
        status, detail = CheckStatus.PASSED, ""
    else:
        return _not_run(node, Tool.DCGMI, run.problem or "It reported no test.")
    return Checked([outcome(node, Tool.DCGMI, status, detail)], [Report(node, Tool.DCGMI, text)])


def _nccl(node: str, program: str, depth: Depth) -> Checked:
    if (gpus := _gpu_count()) < 2:
        return _not_run(node, Tool.NCCL, "It needs two GPUs, and fewer were found.")
    run = run_program(nccl_arguments(program, gpus), depth.seconds[Tool.NCCL])
    if not (report := nccl_report(run.output)):
        # A test that began and broke off may have met a bad GPU, or only a wrong library.
        status = CheckStatus.UNCLEAR if "#  Rank" in run.output else CheckStatus.NOT_RUN
        return Checked([outcome(node, Tool.NCCL, status, run.problem or "It printed no result.")])
    result = (CheckStatus.FAILED, "It computed wrong values.") if has_wrong_values(report) else (CheckStatus.PASSED, "")
    return Checked([outcome(node, Tool.NCCL, *result)], [Report(node, Tool.NCCL, report)])


def _gpu_count() -> int:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return len(list(filter(None, visible.split(","))))
    return len(re.findall(r"^GPU \d+:", run_program(["nvidia-smi", "--list-gpus"], 30).output, re.M))


def _computation(node: str, run: ProgramRun) -> Checked:
    lines = run.output.splitlines()
    if not (text := "".join(f"{lines[one.line - 1]}\n" for one in gpu_results(lines))):
        return _not_run(node, Tool.COMPUTATION, run.problem or "It printed no result.")
    broke_off = [outcome(node, Tool.COMPUTATION, CheckStatus.UNCLEAR, run.problem)] if run.problem else []
    return Checked(broke_off, [Report(node, Tool.COMPUTATION, text)])


def _not_run(node: str, tool: Tool, why: str) -> Checked:
    return Checked([outcome(node, tool, CheckStatus.NOT_RUN, why)])
