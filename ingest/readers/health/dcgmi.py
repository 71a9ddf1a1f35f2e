"""The output of `dcgmi diag` in DCGM 2, 3 and 4: JSON with -j, and a table without."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from attribution.evidence import RuleMatch
from attribution.ruleset import RuleSet
from ingest.readers.health.check import IDENTIFIED, PASSED, finding, parsed_health_check
from ingest.readers.health.dcgmi_speeds import GpuRemark, slowest_gpus
from ingest.readers.json_documents import decode_as
from ingest.readers.limits import MAX_REPORT_BYTES, MIB
from ingest.readers.results import ParsedFile, UnreadableError
from ingest.readers.streams import TextSample, is_preamble

TOOL = "dcgmi-diag"
ROOT_KEYS = ("DCGM GPU Diagnostic", "DCGM Diagnostic")
CITED_KEYS = ("status", "info", "warning", "warnings", "runtime_error", "serial_num", "GPU Device Serials")
DRIVER_KEY = "Driver Version Detected"
CITED = re.compile(rf'\n|(?<!\\)"({"|".join(CITED_KEYS)})"\s*:'.encode())

# The numbers are those of DCGM's dcgm_errors.h.
MONITOR, ISOLATE, CONFIGURATION, RESET = 1, 2, 5, 6
BY_ERROR_ID = {
    **dict.fromkeys((4, 52, 57, 58, 79, 81, 103, 106), "check_gpu_memory_error"),
    80: "check_row_remap_failed",
    **dict.fromkeys((6, 83, 85), "check_repair_pending"),
    46: "check_pcie_narrow",
    108: "check_fabric_not_registered",
}
PERFORMANCE, SOFTWARE, THERMAL_OR_POWER = (1, 2), (3, 4, 6, 7, 8), (9, 14)
BROKEN_PART = (10, 11, 12, 13, 15)
# Releases before 3.3 give only words.
BY_WORDS = (
    (re.compile(r"row remapping failed|remapping failure", re.I), "check_row_remap_failed"),
    (
        re.compile(r"pending (?:retired page|row remap|page retire)|remappings? (?:is|are) pending", re.I),
        "check_repair_pending",
    ),
    (re.compile(r"double.bit|faulty memory|memory mismatch|uncontained|miscompare", re.I), "check_gpu_memory_error"),
    (re.compile(r"link width", re.I), "check_pcie_narrow"),
    (re.compile(r"nvlink.{0,40}down|corrupt inforom|nvswitch.{0,40}(?<!non-)fatal", re.I), "check_diag_failed"),
    (re.compile(r"throttl|thermal|temperature|bandwidth|latency|target power|stress level", re.I), "check_slowdown"),
)
SOFTWARE_TEST = re.compile(r"(?:black|deny)list|library|permissions|persistence|environment|graphics|software", re.I)

_ROW = re.compile(r"\| (?P<name>[^|]{0,40}?) *\| (?P<value>[^|]*?) *\|\s*$")
_SECTION = re.compile(r"\+-+ +(?:Deployment|Integration|Hardware|Stress) +-+\+|\| Diagnostic +\| Result ")
# DCGM 3 writes "Fail - GPU: 0, 1". DCGM 4 writes "Fail", and below it "GPU0: Fail" for each.
_RESULT = re.compile(r"(?:GPU ?(?P<gpu>\d+): )?(?P<status>Pass|Fail|Warn|Skip)(?: - (?:All|GPU: (?P<gpus>[\d, ]+)))?$")
_REMARK = re.compile(r"(?:Warning|Error|Info)(?:: GPU ?\d+)?$")
# Values are cut to this width in the middle of a word.
_WIDTH = 45


class _KeyLines:
    """The line of each key that may be cited. Decoding keeps the keys in the order in which they are written."""

    def __init__(self, document: msgspec.Raw, decoded: Any, first: int) -> None:
        written, self.last = [], first
        for found in CITED.finditer(bytes(document)):
            if found[1]:
                written.append(self.last)
            else:
                self.last += 1
        keys = [(id(owner), key) for owner, key in _keys(decoded) if key in CITED_KEYS]
        self._lines = dict(zip(keys, written, strict=True)) if len(keys) == len(written) else {}

    def of(self, owner: object, *keys: str) -> int | None:
        return next(filter(None, (self._lines.get((id(owner), key)) for key in keys)), None)


class DcgmProblem(Struct, frozen=True):
    text: str
    line: int | None
    error_id: int = 0
    category: int = 0
    severity: int = 0


class _TableResult(Struct):
    test: str
    status: str
    gpu: str
    line: int
    row: str
    remarks: str = ""
    info: str = ""


def is_dcgmi_diag(members: dict[str, msgspec.Raw]) -> bool:
    return any(key in members for key in (*ROOT_KEYS, "Overall Result"))


def read_dcgmi_diag(file: str, document: msgspec.Raw, first_line: int, rules: RuleSet) -> ParsedFile:
    if len(document) > MAX_REPORT_BYTES:
        raise UnreadableError(f"it is over {MAX_REPORT_BYTES // MIB} MiB, far more than dcgmi diag writes.")
    report = decode_as(document, dict[str, Any], "the output of dcgmi diag -j")
    lines = _KeyLines(document, report, first_line)
    # With --iterations each run has a root of its own.
    roots = [owner[key] for owner, key in _keys(report) if key in ROOT_KEYS and isinstance(owner[key], dict)]
    findings = [match for root in roots for match in _json_findings(root, lines)]
    passed = [result for root in roots for _, result in _json_results(root) if _status(result) == "pass"]
    if passed and all(match.symptom == "check_warning" for match in findings):
        findings.append(finding(TOOL, PASSED, lines.of(passed[0], "status"), "dcgmi diag passed"))
    if not findings:
        raise UnreadableError("dcgmi diag ran no test. Run it again, for example with -r 2.")
    remarks = [
        GpuRemark(_gpu(result), str(text), lines.of(result, "info"))
        for root in roots
        for _, result in _json_results(root)
        if (info := result.get("info"))
        for text in (info if isinstance(info, list) else [info])
    ]
    models = [owner[key] for owner, key in _keys(report) if key in ("device_id", "GPU Device IDs")]
    findings += slowest_gpus(TOOL, remarks, str(models))
    return parsed_health_check(file, rules, "dcgmi diag", [*findings, *_identities(report, lines)], lines.last)


def is_dcgmi_table(sample: TextSample) -> bool:
    """Job scripts print this table too, so the file must hold almost nothing else."""
    if not (sample.whole and _SECTION.search(sample.text)):
        return False
    return is_preamble([line for line in sample.lines if not line.startswith(("|", "+"))]) and any(
        _table_results(sample)
    )


def read_dcgmi_table(file: str, sample: TextSample, rules: RuleSet) -> ParsedFile:
    results = list(_table_results(sample))
    # A test's own row only repeats the failures of the GPUs below it.
    detailed = {result.test for result in results if result.gpu and result.status == "fail"}
    findings = [
        _table_finding(result)
        for result in results
        if result.status in ("fail", "warn") and (result.gpu or result.remarks or result.test not in detailed)
    ]
    if (passed := [one for one in results if one.status == "pass"]) and all(one.status != "fail" for one in results):
        findings.append(finding(TOOL, PASSED, passed[0].line, "dcgmi diag passed"))
    models = "".join(line for line in sample.lines if line.startswith("| GPU Device IDs"))
    findings += slowest_gpus(TOOL, [GpuRemark(one.gpu, one.info, one.line) for one in results], models)
    for number, line in enumerate(sample.lines, 1):
        if (row := _ROW.match(line[:200])) and row["name"] == DRIVER_KEY:
            findings.append(finding(TOOL, IDENTIFIED, number, f"{DRIVER_KEY}: {row['value']}", driver=row["value"]))
    return parsed_health_check(file, rules, "dcgmi diag", findings, len(sample.lines))


def _keys(value: Any) -> Iterator[tuple[dict[str, Any], str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield value, key
            yield from _keys(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(inner)


def _objects(owner: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = owner.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _status(result: dict[str, Any]) -> str:
    return str(result.get("status", "")).lower()


def _json_results(root: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for category in _objects(root, "test_categories"):
        for test in _objects(category, "tests"):
            results, summary = _objects(test, "results"), test.get("test_summary")
            # The summary repeats its results' failures, but alone holds an error that is no one GPU's.
            if isinstance(summary, dict) and (summary.get("warnings") or _status(summary) not in map(_status, results)):
                results.append(summary)
            yield from ((str(test.get("name", "")), result) for result in results)


def _json_findings(root: dict[str, Any], lines: _KeyLines) -> Iterator[RuleMatch]:
    if error := root.get("runtime_error"):
        yield finding(TOOL, "check_not_run", lines.of(root, "runtime_error"), str(error))
    for test, result in _json_results(root):
        status = _status(result)
        problems = _problems(result, lines) if status in ("pass", "warn", "fail") else []
        if not problems and status in ("warn", "fail"):
            problems = [DcgmProblem("", lines.of(result, "status"))]
        for problem in problems:
            text = f"{test}: {status.capitalize()}. {problem.text}".strip()
            yield finding(
                TOOL, _finding_name(test, status, problem), problem.line, text, device=_gpu(result), test=test
            )


def _problems(result: dict[str, Any], lines: _KeyLines) -> list[DcgmProblem]:
    given = result.get("warnings")
    problems = []
    for warning in filter(None, given if isinstance(given, list) else [given]):
        if isinstance(warning, dict):
            text = str(warning.get("warning") or warning.get("warnings") or "")
            codes = (warning.get(key) for key in ("error_id", "error_category", "error_severity"))
            line = lines.of(warning, "warning", "warnings")
            problems.append(DcgmProblem(text, line, *(code if isinstance(code, int) else 0 for code in codes)))
        else:
            problems.append(DcgmProblem(str(warning), lines.of(result, "warnings")))
    return problems


def _finding_name(test: str, status: str, problem: DcgmProblem) -> str:
    """A failed test blames the hardware only when DCGM's own classification, or its words, do."""
    if problem.error_id in BY_ERROR_ID:
        return BY_ERROR_ID[problem.error_id]
    if status != "fail":
        return "check_warning"
    if problem.severity == CONFIGURATION or problem.category in SOFTWARE:
        return "check_misconfigured"
    if problem.category in PERFORMANCE + THERMAL_OR_POWER:
        return "check_slowdown"
    if problem.severity in (ISOLATE, RESET) or (problem.category in BROKEN_PART and problem.severity != MONITOR):
        return "check_diag_failed"
    if not problem.category:
        for words, symptom in BY_WORDS:
            if words.search(problem.text[:1000]):
                return symptom
        if SOFTWARE_TEST.search(test):
            return "check_misconfigured"
    return "check_failed_unexplained"


def _gpu(result: dict[str, Any]) -> str:
    if result.get("entity_group", "GPU") != "GPU":
        return ""
    return next((str(result[key]) for key in ("entity_id", "gpu_id", "gpu_ids") if key in result), "")


def _identities(report: dict[str, Any], lines: _KeyLines) -> Iterator[RuleMatch]:
    serials = [
        (str(entity.get("entity_id", "")), str(entity.get("serial_num", "")), lines.of(entity, "serial_num"))
        for group in _objects(report, "entity_groups")
        if group.get("entity_group") == "GPU"
        for entity in _objects(group, "entities")
    ]
    if isinstance(by_gpu := report.get("GPU Device Serials"), dict):
        serials += [(gpu, str(serial), lines.of(report, "GPU Device Serials")) for gpu, serial in by_gpu.items()]
    for gpu, serial, line in serials:
        if serial.isdigit() and serial.strip("0"):
            yield finding(TOOL, IDENTIFIED, line, f"GPU {gpu} has serial number {serial}", device=gpu, serial=serial)
    if driver := next((str(owner[key]) for owner, key in _keys(report) if key == DRIVER_KEY), ""):
        yield finding(TOOL, IDENTIFIED, None, f"{DRIVER_KEY}: {driver}", driver=driver)


def _table_finding(result: _TableResult) -> RuleMatch:
    name = _finding_name(result.test, result.status, DcgmProblem(result.remarks, result.line))
    text = f"{result.test}: {result.row}. {result.remarks}".strip()
    return finding(TOOL, name, result.line, text, device=result.gpu, test=result.test)


def _table_results(sample: TextSample) -> Iterator[_TableResult]:
    results: list[_TableResult] = []
    test, remark = "", ""
    for number, line in enumerate(sample.lines, 1):
        if not (row := _ROW.match(line[:200])):
            continue
        name, value = row["name"], row["value"]
        if not _REMARK.match(name) and (result := _RESULT.match(value)):
            test, remark = name or test, ""
            gpu = result["gpu"] or result["gpus"] or ""
            results.append(_TableResult(test, result["status"].lower(), gpu, number, value))
        elif not (results and (remark := (name if _REMARK.match(name) else "") if name else remark)):
            continue
        elif remark.startswith("Info"):
            results[-1].info += f",{name[5:]}" * bool(name) + value
        else:
            failed = next((one for one in results[::-1] if one.test == test and one.status != "pass"), results[-1])
            failed.remarks += value + " " * (len(value) < _WIDTH)
    yield from results
