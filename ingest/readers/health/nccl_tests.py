"""The output of nccl-tests, such as all_reduce_perf."""

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from attribution.evidence import Placement, RuleMatch
from attribution.ruleset import RuleSet
from ingest.readers.health.check import BANDWIDTH, PASSED, finding, parsed_health_check
from ingest.readers.limits import MIB
from ingest.readers.results import ParsedFile
from ingest.readers.streams import JOB_ERROR, PROMPT, TextSample

TOOL = "nccl-tests"
MARKER = re.compile(r"# nThread \d+ nGpus |algbw +busbw")
LABEL = re.compile(r"^(?: *\d+: |\[\d+,\d+\]<std(?:out|err)>:)")  # srun --label, mpirun --tag-output
RANK = re.compile(r"# +Rank +(\d{1,7})(?: Group +\d+)? Pid +(\d{1,9}) on +(\S+) device +(\d{1,3})(?: \[([\w:.]+)\])?")
ROW = re.compile(r" *\d+ +\d+ +[a-z]\w* +\S")
NUMBER = re.compile(r"\d+(\.\d+)?(e[-+]\d+)?")
BOUNDS = re.compile(r"# Out of bounds values *: *(\d+) (OK|FAILED)")
FAILURE = re.compile(r"(\S+): Test (?:NCCL|MPI) failure ")
CHATTER = re.compile(
    r"#|NCCL version |\S+ \[\d+\] NCCL INFO | ?\.\. \S+ pid \d+: Test failure|Warning: Permanently added"
)
MAX_OTHER_LINES = 12
MODEL = re.compile(r" device +\d+ \[[\w:.]+\] +(?:NVIDIA +)?(\S.*)")
FIRST_LINES = ("# Collective test starting", "# nThread")
COLLECTIVE = re.compile(
    r"all_?reduce|all_?gather|reduce_?scatter|alltoallv?|broadcast|sendrecv|hypercube|scatter|gather|reduce"
)
PROGRAM = re.compile(rf"\b({COLLECTIVE.pattern})_perf")
FULL_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}", re.I)


class _BandwidthRow(Struct, frozen=True):
    line: int
    text: str
    bandwidth: float
    wrong: bool
    size: int
    cells: dict[str, str]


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
    matches += [match for run in _runs(whole) for match in _bandwidths(file, run)]
    warnings = [] if bounds else ["the test did not finish: it has no 'Out of bounds values' line."]
    return parsed_health_check(file, rules, TOOL, matches, len(lines), placements=placements, warnings=warnings)


def _runs(whole: TextSample) -> Iterator[list[tuple[int, str]]]:
    """One file may hold several runs: one after another, or side by side under srun's labels."""
    by_label = defaultdict(list)
    for number, line in enumerate(whole.lines, 1):
        by_label["".join(LABEL.findall(line[:500]))].append((number, LABEL.sub("", line[:500])))
    for own in by_label.values():
        run: list[tuple[int, str]] = []
        has_rows = False
        for number, line in own:
            if has_rows and (line.startswith(FIRST_LINES) or PROMPT.match(line)):
                yield run
                run, has_rows = [], False
            run.append((number, line))
            has_rows |= bool(ROW.match(line))
        yield run


def _bandwidths(file: str, run: list[tuple[int, str]]) -> Iterator[RuleMatch]:
    """The footer's average counts the smallest sizes too, which says little, so the largest message stands for it."""
    if not (largest := max(_rows(run), key=lambda row: (row.size, row.bandwidth), default=None)):
        return
    ranks = [(rank[3], MODEL.search(line)) for _, line in run if (rank := RANK.match(line))]
    hosts = sorted({host for host, _ in ranks})
    models = " and ".join(sorted({model[1].strip() for _, model in ranks if model}))
    gpus = " ".join(filter(None, [str(len(ranks) or ""), models, "GPUs"])) + f" in {len(hosts)} nodes" * (
        len(hosts) > 1
    )
    # The time of a small message is all latency, which varies too much to compare.
    setup = f"{largest.size / MIB:,g} MiB on {gpus}" if largest.size >= MIB else ""
    test, value = f"{TOOL} {_collective(file, run, largest)}", f"{largest.bandwidth:g}"
    for node in [*map(_host, hosts)] or [None]:
        yield finding(
            TOOL,
            BANDWIDTH,
            largest.line,
            largest.text,
            node=node,
            test=test,
            setup=setup,
            unit="GB/s",
            value=value,
            nodes=str(len(hosts) or 1),
        )


def _collective(file: str, run: list[tuple[int, str]], row: _BandwidthRow) -> str:
    """Only newer builds print their name. Failing that and the file's name, the row shows the kind of collective."""
    named = next((found[1] for _, line in run if (found := PROGRAM.search(line))), None)
    if named := named or next(iter(COLLECTIVE.findall(file.lower().replace("-", "_"))), None):
        return re.sub("(?<=all)(?=reduce|gather)|(?<=reduce)(?=scatter)", "_", named)
    has_root = row.cells.get("root", "-1") != "-1"
    if row.cells.get("redop", "none") == "none":
        return "broadcast" if has_root else "alltoall" if row.cells.get("#wrong") == "N/A" else "all_gather"
    algorithm = row.cells.get("algbw", "")
    moves_less = bool(NUMBER.fullmatch(algorithm)) and row.bandwidth < 0.98 * float(algorithm)
    return "reduce" if has_root else "reduce_scatter" if moves_less else "all_reduce"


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
            row = [(name, cell) for name, cell in zip(names, cells, strict=False) if NUMBER.fullmatch(cell)]
            if len(cells) >= len(names) and (bandwidths := [float(cell) for name, cell in row if name == "busbw"]):
                wrong = any(float(cell) > 0 for name, cell in row if name == "#wrong")
                yield _BandwidthRow(
                    number,
                    line.strip(),
                    max(bandwidths),
                    wrong,
                    int(cells[0][:20]),
                    dict(zip(names, cells, strict=False)),
                )
