"""The reports in which `firstfault check` compares GPUs or nodes: the fixed computation, and the tests in pairs."""

from collections.abc import Iterator

from attribution.evidence import RuleMatch
from attribution.ruleset import RuleSet
from ingest.checks import agreement, pairs
from ingest.checks.results import CheckStatus
from ingest.readers.health.check import PASSED, finding, parsed_health_check
from ingest.readers.results import ParsedFile, ReadWarnings, UnreadableError
from ingest.readers.streams import TextSample, is_content

TOOL = "firstfault-check"
PREFIXES = (agreement.PREFIX, pairs.PREFIX)
OF_A_GPU = {
    CheckStatus.PASSED: PASSED,
    CheckStatus.FAILED: "check_computed_wrongly",
    CheckStatus.UNCLEAR: "check_results_differ",
    CheckStatus.NOT_RUN: "check_not_compared",
}
OF_A_NODE = {
    CheckStatus.PASSED: PASSED,
    CheckStatus.FAILED: "check_fails_with_partners",
    CheckStatus.UNCLEAR: "check_collective_test_failed",
    CheckStatus.NOT_RUN: "check_not_compared",
}


def is_comparison(sample: TextSample) -> bool:
    first = next(filter(is_content, sample.lines), "")
    return first.startswith(PREFIXES) and all(
        line.startswith(PREFIXES) for line in filter(is_content, sample.lines[:-1])
    )


def read_comparison(file: str, whole: TextSample, rules: RuleSet) -> ParsedFile:
    if not whole.whole:
        raise UnreadableError("it is far larger than any report of `firstfault check`.")
    warnings = ReadWarnings()
    for number, line in enumerate(whole.lines, 1):
        if is_content(line) and not (agreement.LINE.fullmatch(line.strip()) or pairs.parse_pair(line)):
            warnings.add("it is not a whole line of `firstfault check`, and was left out.", number)
    if not (matches := [*_of_gpus(whole.lines), *_of_pairs(whole.lines)]):
        raise warnings.as_error("it holds no result.")
    return parsed_health_check(file, rules, "firstfault check", matches, len(whole.lines), warnings=warnings.as_tuple())


def _of_gpus(lines: list[str]) -> Iterator[RuleMatch]:
    """A node has passed only if all its GPUs have."""
    compared = agreement.compare_gpus(agreement.gpu_results(lines))
    others = [one for one in compared if one.status is not CheckStatus.PASSED]
    doubted = {one.result.node for one in others}
    passed = {one.result.node: one for one in compared if one.result.node not in doubted}
    for result, status, _ in (*others, *passed.values()):
        device = "" if status is CheckStatus.PASSED or result.gpu == "cpu" else result.gpu
        yield finding(TOOL, OF_A_GPU[status], result.line, lines[result.line - 1], node=result.node, device=device)


def _of_pairs(lines: list[str]) -> Iterator[RuleMatch]:
    tests = {number: test for number, line in enumerate(lines, 1) if (test := pairs.parse_pair(line))}
    cited = {(node, test.status): number for number, test in reversed(tests.items()) for node in test.nodes}
    for one in pairs.judge_pairs(list(tests.values())):
        line = cited[one.node, CheckStatus.FAILED if one.status is CheckStatus.UNCLEAR else one.status]
        yield finding(TOOL, OF_A_NODE[one.status], line, lines[line - 1], node=one.node)
