"""The results in a report of `dcgmi diag`, and what each says of the node.

`firstfault check` judges a node by this too, so it imports nothing of the engine.
"""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

ROOT_KEYS = ("DCGM GPU Diagnostic", "DCGM Diagnostic")
WARNING = "check_warning"
# The findings whose symptoms suspect the node.
NODE_FAULTS = frozenset(
    (
        "check_gpu_memory_error",
        "check_row_remap_failed",
        "check_repair_pending",
        "check_fabric_not_registered",
        "check_diag_failed",
    )
)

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


class DcgmWarning(Struct, frozen=True):
    text: str
    error_id: int = 0
    category: int = 0
    severity: int = 0


class DcgmProblem(Struct, frozen=True):
    finding: str
    text: str
    test: str
    gpu: str
    # It is written under the first of these keys that its object has.
    owner: dict[str, Any]
    keys: tuple[str, ...]


def roots_of(report: Any) -> list[dict[str, Any]]:
    """With --iterations each run has a root of its own."""
    return [owner[key] for owner, key in keys_in(report) if key in ROOT_KEYS and isinstance(owner[key], dict)]


def keys_in(value: Any) -> Iterator[tuple[dict[str, Any], str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield value, key
            yield from keys_in(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from keys_in(inner)


def objects_in(owner: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = owner.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def status_of(result: dict[str, Any]) -> str:
    return str(result.get("status", "")).lower()


def json_results(root: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for category in objects_in(root, "test_categories"):
        for test in objects_in(category, "tests"):
            results, summary = objects_in(test, "results"), test.get("test_summary")
            # The summary repeats its results' failures, but alone holds an error that is no one GPU's.
            if isinstance(summary, dict) and (
                summary.get("warnings") or status_of(summary) not in map(status_of, results)
            ):
                results.append(summary)
            yield from ((str(test.get("name", "")), result) for result in results)


def json_problems(root: dict[str, Any]) -> Iterator[DcgmProblem]:
    for test, result in json_results(root):
        status = status_of(result)
        warnings = list(_warnings(result)) if status in ("pass", "warn", "fail") else []
        if not warnings and status in ("warn", "fail"):
            warnings = [(DcgmWarning(""), result, ("status",))]
        for warning, owner, keys in warnings:
            text = f"{test}: {status.capitalize()}. {warning.text}".strip()
            yield DcgmProblem(finding_name(test, status, warning), text, test, gpu_of(result), owner, keys)


def finding_name(test: str, status: str, warning: DcgmWarning) -> str:
    """A failed test blames the hardware only when DCGM's own classification, or its words, do."""
    if warning.error_id in BY_ERROR_ID:
        return BY_ERROR_ID[warning.error_id]
    if status != "fail":
        return WARNING
    if warning.severity == CONFIGURATION or warning.category in SOFTWARE:
        return "check_misconfigured"
    if warning.category in PERFORMANCE + THERMAL_OR_POWER:
        return "check_slowdown"
    if warning.severity in (ISOLATE, RESET) or (warning.category in BROKEN_PART and warning.severity != MONITOR):
        return "check_diag_failed"
    if not warning.category:
        for words, symptom in BY_WORDS:
            if words.search(warning.text[:1000]):
                return symptom
        if SOFTWARE_TEST.search(test):
            return "check_misconfigured"
    return "check_failed_unexplained"


def gpu_of(result: dict[str, Any]) -> str:
    if result.get("entity_group", "GPU") != "GPU":
        return ""
    return next((str(result[key]) for key in ("entity_id", "gpu_id", "gpu_ids") if key in result), "")


def _warnings(result: dict[str, Any]) -> Iterator[tuple[DcgmWarning, dict[str, Any], tuple[str, ...]]]:
    given = result.get("warnings")
    for warning in filter(None, given if isinstance(given, list) else [given]):
        if isinstance(warning, dict):
            text = str(warning.get("warning") or warning.get("warnings") or "")
            codes = (warning.get(key) for key in ("error_id", "error_category", "error_severity"))
            numbers = (code if isinstance(code, int) else 0 for code in codes)
            yield DcgmWarning(text, *numbers), warning, ("warning", "warnings")
        else:
            yield DcgmWarning(str(warning)), result, ("warnings",)
