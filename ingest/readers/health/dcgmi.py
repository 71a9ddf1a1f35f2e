"""The output of `dcgmi diag` in DCGM 2, 3 and 4: JSON with -j, and a table without."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from attribution.evidence import RuleMatch
from attribution.ruleset import RuleSet
from ingest.readers.health.check import IDENTIFIED, PASSED, finding, parsed_health_check
from ingest.readers.health.dcgmi_results import (
    ROOT_KEYS,
    WARNING,
    DcgmWarning,
    finding_name,
    gpu_of,
    json_problems,
    json_results,
    keys_in,
    objects_in,
    roots_of,
    status_of,
)
from ingest.readers.health.dcgmi_speeds import GpuRemark, slowest_gpus
from ingest.readers.json_documents import decode_as
from ingest.readers.limits import MAX_REPORT_BYTES, MIB
from ingest.readers.results import ParsedFile, UnreadableError
from ingest.readers.streams import TextSample, is_preamble

TOOL = "dcgmi-diag"
CITED_KEYS = ("status", "info", "warning", "warnings", "runtime_error", "serial_num", "GPU Device Serials")
DRIVER_KEY = "Driver Version Detected"
CITED = re.compile(rf'\n|(?<!\\)"({"|".join(CITED_KEYS)})"\s*:'.encode())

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
        keys = [(id(owner), key) for owner, key in keys_in(decoded) if key in CITED_KEYS]
        self._lines = dict(zip(keys, written, strict=True)) if len(keys) == len(written) else {}

    def of(self, owner: object, *keys: str) -> int | None:
        return next(filter(None, (self._lines.get((id(owner), key)) for key in keys)), None)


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
    roots = roots_of(report)
    findings = [match for root in roots for match in _json_findings(root, lines)]
    passed = [result for root in roots for _, result in json_results(root) if status_of(result) == "pass"]
    if passed and all(match.symptom == WARNING for match in findings):
        findings.append(finding(TOOL, PASSED, lines.of(passed[0], "status"), "dcgmi diag passed"))
    if not findings:
        raise UnreadableError("dcgmi diag ran no test. Run it again, for example with -r 2.")
    remarks = [
        GpuRemark(gpu_of(result), str(text), lines.of(result, "info"))
        for root in roots
        for _, result in json_results(root)
        if (info := result.get("info"))
        for text in (info if isinstance(info, list) else [info])
    ]
    models = [owner[key] for owner, key in keys_in(report) if key in ("device_id", "GPU Device IDs")]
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


def _json_findings(root: dict[str, Any], lines: _KeyLines) -> Iterator[RuleMatch]:
    if error := root.get("runtime_error"):
        yield finding(TOOL, "check_not_run", lines.of(root, "runtime_error"), str(error))
    for one in json_problems(root):
        yield finding(TOOL, one.finding, lines.of(one.owner, *one.keys), one.text, device=one.gpu, test=one.test)


def _identities(report: dict[str, Any], lines: _KeyLines) -> Iterator[RuleMatch]:
    serials = [
        (str(entity.get("entity_id", "")), str(entity.get("serial_num", "")), lines.of(entity, "serial_num"))
        for group in objects_in(report, "entity_groups")
        if group.get("entity_group") == "GPU"
        for entity in objects_in(group, "entities")
    ]
    if isinstance(by_gpu := report.get("GPU Device Serials"), dict):
        serials += [(gpu, str(serial), lines.of(report, "GPU Device Serials")) for gpu, serial in by_gpu.items()]
    for gpu, serial, line in serials:
        if serial.isdigit() and serial.strip("0"):
            yield finding(TOOL, IDENTIFIED, line, f"GPU {gpu} has serial number {serial}", device=gpu, serial=serial)
    if driver := next((str(owner[key]) for owner, key in keys_in(report) if key == DRIVER_KEY), ""):
        yield finding(TOOL, IDENTIFIED, None, f"{DRIVER_KEY}: {driver}", driver=driver)


def _table_finding(result: _TableResult) -> RuleMatch:
    name = finding_name(result.test, result.status, DcgmWarning(result.remarks))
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
