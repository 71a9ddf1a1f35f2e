"""The output of nccl-tests, such as all_reduce_perf."""

import re
from collections.abc import Iterator

from msgspec import Struct

from attribution.evidence import Placement, RuleMatch
from attribution.ruleset import RuleSet
from ingest.readers.health.check import PASSED, finding, parsed_health_check
from ingest.readers.results import ParsedFile
from ingest.readers.streams import JOB_ERROR, PROMPT, TextSample

TOOL = "nccl-tests"
MARKER = re.compile(r"# nThread \d+ nGpus |algbw +busbw")
LABEL = re.compile(r"^(?: *\d+: |\[\d+,\d+\]<std(?:out|err)>:)")  # srun --label, mpirun --tag-output
RANK = re.compile(r"# +Rank +(\d{1,7})(?: Group +\d+)? Pid +(\d{1,9}) on +(\S+) device +(\d{1,3})(?: \[([\w:.]+)\])?")
ROW = re.compile(r" *\d+ +\d+ +[a-z]\w* +\S")
BOUNDS = re.compile(r"# Out of bounds values *: *(\d+) (OK|FAILED)")
FAILURE = re.compile(r"(\S+): Test (?:NCCL|MPI) failure ")
CHATTER = re.compile(
    r"#|NCCL version |\S+ \[\d+\] NCCL INFO | ?\.\. \S+ pid \d+: Test failure|Warning: Permanently added"
)
MAX_OTHER_LINES = 12
FULL_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}", re.I)


class _BandwidthRow(Struct, frozen=True):
    line: int
    text: str
    bandwidth: float
    wrong: bool


def mentions_nccl_tests(sample: TextSample) -> bool:
    return ("nThread" in sample.text or "busbw" in sample.text) and bool(MARKER.search(sample.text))


def is_nccl_tests(whole: TextSample) -> bool:
    """A run that measured nothing, or says why it failed, is read as the failed job that it is."""
    lines = [LABEL.sub("", line[:500]) for line in whole.lines if line.strip()] if whole.whole else []
    others = [
        line
        for line in lines
        if not (ROW.match(line) or CHATTER.match(line) or FAILURE.match(line) or PROMPT.match(line))
    ]
    measured = any(map(ROW.match, lines))
    says_why = any(map(JOB_ERROR.search, others)) or "Test CUDA failure" in whole.text
    return measured and len(others) <= MAX_OTHER_LINES and not says_why


def read_nccl_tests(file: str, whole: TextSample, rules: RuleSet) -> ParsedFile:
    lines = [(number, LABEL.sub("", line[:500])) for number, line in enumerate(whole.lines, 1)]
    placements = [_placement(number, rank) for number, line in lines if (rank := RANK.match(line))]
    hosts = sorted({placement.node for placement in placements if placement.node})
    everyone: list[str | None] = [*hosts] or [None]
    rows = list(_rows(lines))
    bounds = [(number, line, found[2]) for number, line in lines if (found := BOUNDS.match(line))]
    matches: list[RuleMatch] = [
        finding(TOOL, "check_collective_test_failed", number, line, node=_host(failure[1]))
        for number, line in lines
        if (failure := FAILURE.match(line))
    ]
    wrong = [(row.line, row.text) for row in rows if row.wrong] + [
        (n, line) for n, line, word in bounds if word != "OK"
    ]
    if wrong:
        # A sum over all ranks does not say which of them went wrong.
        symptom = "check_wrong_values" if len(everyone) == 1 else "check_wrong_values_between_nodes"
        matches += [finding(TOOL, symptom, *wrong[0], node=node) for node in everyone]
    elif bounds and not matches:
        matches += [finding(TOOL, PASSED, bounds[-1][0], bounds[-1][1], node=node) for node in everyone]
    if rows:
        # The footer's average counts the smallest sizes too, which says little.
        peak = max(rows, key=lambda row: row.bandwidth)
        busbw = f"{peak.bandwidth:g}"
        matches += [finding(TOOL, "check_bandwidth", peak.line, peak.text, node=node, busbw=busbw) for node in everyone]
    warnings = [] if bounds else ["the test did not finish: it has no 'Out of bounds values' line."]
    return parsed_health_check(file, rules, TOOL, matches, len(lines), placements=placements, warnings=warnings)


def _host(name: str) -> str | None:
    return None if name == "localhost" else name


def _placement(line: int, rank: re.Match[str]) -> Placement:
    device = rank[5] if FULL_ADDRESS.match(rank[5] or "") else None  # older builds print the bus alone
    return Placement(line, _host(rank[3]), rank=int(rank[1]), local_rank=int(rank[4]), pid=int(rank[2]), device=device)


def _rows(lines: list[tuple[int, str]]) -> Iterator[_BandwidthRow]:
    """Builds differ in their columns, so each is found from the header above."""
    columns: list[str] = []
    for number, line in lines:
        if line.startswith("#") and "busbw" in line:
            columns = line[1:].split()
        elif ROW.match(line):
            cells = line.split()
            # Older builds leave `redop` blank for collectives that reduce nothing.
            names = [name for name in columns if name != "redop"] if len(cells) == len(columns) - 1 else columns
            row = [
                (name, cell)
                for name, cell in zip(names, cells, strict=False)
                if re.fullmatch(r"\d+(\.\d+)?(e[-+]\d+)?", cell)
            ]
            if len(cells) >= len(names) and (bandwidths := [float(cell) for name, cell in row if name == "busbw"]):
                wrong = any(float(cell) > 0 for name, cell in row if name == "#wrong")
                yield _BandwidthRow(number, line.strip(), max(bandwidths), wrong)
