import json
import re
from pathlib import Path

import pytest

from attribution.topology import ComponentKind, TopologyComponent
from ingest.readers import health
from ingest.readers.results import FileKind
from tests.ingest.readers.examples import CLUSTER_UUID, FABRIC, NCCL_TESTS, NVIDIA_SMI, dcgmi_diag
from tests.ingest.readers.given import read, refusal, rules, symptoms


def findings(text):
    return [symptom for symptom in symptoms(read(text)) if symptom.startswith("health.")]


def through_pdsh(**reports):
    lines = ([f"{node}: {line}\n" for line in report.splitlines()] for node, report in reports.items())
    return "".join(line for together in zip(*lines, strict=True) for line in together)


def test_every_symptom_that_a_reader_emits_is_in_the_catalogue_and_the_reverse():
    source = "".join(file.read_text() for file in Path(health.__file__).parent.glob("*.py"))

    assert set(re.findall(r'"(check_\w+)"', source)) == {name for name in rules().findings if name.startswith("check_")}


@pytest.mark.parametrize(
    ("status", "codes", "symptom"),
    [
        ("Fail", (4, 10, 2), "health.gpu_memory_error"),
        ("Pass", (80, 10, 2), "health.row_remap_failed"),
        ("Fail", (29, 3, 5), "health.misconfigured"),
        ("Fail", (20, 9, 1), "health.slowdown"),
        ("Fail", (70, 11, 2), "health.diag_failed"),
        ("Fail", (1, 16, 3), "health.failed_unexplained"),
    ],
)
def test_dcgmi_blames_hardware_only_where_its_own_codes_do(status, codes, symptom):
    warning = dict(zip(("error_id", "error_category", "error_severity"), codes, strict=True), warning="What it saw")
    text = dcgmi_diag("memory", {"entity_group": "GPU", "entity_id": 3, "status": status, "warnings": [warning]})

    (found,) = read(text).scan.matches

    assert (found.symptom, found.details["device"]) == (symptom, "3")
    assert "What it saw" in text.splitlines()[found.line - 1]


@pytest.mark.parametrize(
    ("test", "result", "symptom"),
    [
        ("GPU Memory", {"status": "Pass"}, "health.passed"),
        ("Persistence Mode", {"status": "Fail"}, "health.misconfigured"),
        ("GPU Memory", {"status": "Fail", "warnings": "Saw a double-bit ECC error"}, "health.gpu_memory_error"),
    ],
)
def test_older_dcgmi_reports_are_read_by_their_words(test, result, symptom):
    assert findings(dcgmi_diag(test, result, root="DCGM GPU Diagnostic")) == [symptom]


def test_a_diagnostic_that_did_not_run_clears_nothing():
    assert findings(json.dumps({"DCGM Diagnostic": {"runtime_error": "No host engine"}})) == ["health.not_run"]
    assert "ran no test" in refusal(dcgmi_diag("memory", {"status": "Skip"}))


def test_nccl_tests_gives_the_bandwidth_of_its_largest_message_and_where_its_ranks_ran():
    scan, measured = read(NCCL_TESTS).scan, {"test": "nccl-tests all_reduce", "setup": "1,024 MiB on 2 H100 GPUs"}

    assert [(found.symptom, found.node, found.details) for found in scan.matches] == [
        ("health.bandwidth", "gpu-01", measured | {"unit": "GB/s", "value": "359.11", "nodes": "1"}),
        ("health.passed", "gpu-01", {}),
    ]
    assert [(place.rank, place.device) for place in scan.placements] == [(0, "0000:18:00"), (1, "0000:2a:00")]


def test_wrong_values_blame_a_node_only_if_it_ran_alone():
    wrong = NCCL_TESTS.replace("0 OK", "2 FAILED")

    assert findings(wrong)[-1] == "health.wrong_values"
    assert findings(wrong.replace("502 on gpu-01", "502 on gpu-02"))[-1] == "health.wrong_values_between_nodes"


def test_nccl_tests_that_stopped_has_not_passed():
    stopped = NCCL_TESTS.partition("# Out of")[0] + "gpu-01: Test NCCL failure common.cu:9 'remote error'\n"

    assert findings(stopped) == ["health.bandwidth", "health.collective_test_failed"]
    assert read(stopped.replace("Test NCCL", "Test CUDA")).kind is FileKind.JOB_OUTPUT


def test_errors_from_before_the_driver_was_loaded_do_not_fail_a_gpu():
    assert findings(NVIDIA_SMI) == ["health.passed"]


@pytest.mark.parametrize(
    ("field", "value", "symptom"),
    [
        ("DRAM Uncorrectable", "2", "health.gpu_memory_error"),
        ("Remapping Failure Occurred", "Yes", "health.row_remap_failed"),
        ("Pending", "Yes", "health.repair_pending"),
        ("GPU Recovery Action", "Reset", "health.recovery_needed"),
        ("Status", "Insufficient Resources", "health.fabric_not_registered"),
        ("Summary", "Unhealthy", "health.fabric_unhealthy"),
    ],
)
def test_nvidia_smi_cites_the_field_that_shows_a_fault(field, value, symptom):
    text = re.sub(f"({field} +: ).*", rf"\g<1>{value}", NVIDIA_SMI, count=1)

    (found,) = [found for found in read(text).scan.matches if found.symptom.startswith("health.")]

    assert (found.symptom, found.details["device"]) == (symptom, "00000000:3B:00.0")
    assert field in text.splitlines()[found.line - 1]


def test_a_gpu_that_does_not_answer_is_lost():
    lost = "Unable to determine the device handle for GPU0000:4C:00.0: Unknown Error\n"

    assert findings(lost + NVIDIA_SMI) == symptoms(read(lost, "gpu-02/nvidia-smi.txt")) == ["health.gpu_lost"]


def test_nodes_with_the_same_cluster_uuid_and_clique_are_one_nvlink_domain():
    text = through_pdsh(tray1=NVIDIA_SMI, tray2=NVIDIA_SMI, tray3=NVIDIA_SMI.replace(": 7\n", ": 8\n"))

    assert read(text).components == (
        TopologyComponent(ComponentKind.BLOCK, f"{CLUSTER_UUID}.7", frozenset({"tray1", "tray2"})),
        TopologyComponent(ComponentKind.BLOCK, f"{CLUSTER_UUID}.8", frozenset({"tray3"})),
    )


def test_the_fabric_sections_that_grep_picks_out_are_each_a_gpu():
    reading = read(f"{FABRIC}--\n{FABRIC.replace(': Healthy', ': Unhealthy')}", "tray1/fabric.txt")

    assert symptoms(reading) == ["health.fabric_unhealthy"]
    assert [domain.nodes for domain in reading.components] == [{"tray1"}]


@pytest.mark.parametrize(
    ("sound", "unsound"),
    [
        (CLUSTER_UUID, "00000000-0000-0000-0000-000000000000"),
        ("Success", "Not Supported"),
        ("Completed", "In Progress"),
    ],
)
def test_a_gpu_that_has_not_registered_is_in_no_domain(sound, unsound):
    assert read(NVIDIA_SMI.replace(sound, unsound), "tray1.txt").components == ()


def test_a_domain_whose_node_is_unknown_says_how_to_name_it():
    assert "name the file, or its folder, after the node" in read(NVIDIA_SMI).warnings[0]


def dcgmi_table(*rows):
    rule = "+" + "-" * 27 + "+" + "-" * 48 + "+"
    lines = (f"| {name:<26}| {value:<47}|" for name, value in [("Diagnostic", "Result"), *rows])
    return "\n".join(["Successfully ran diagnostic for group.", rule, *lines, rule, ""])


def test_dcgmis_table_is_read_by_the_remark_below_a_failure():
    remark = ("Warning", "GPU 3 had uncorrectable memory errors and row"), ("", " remapping failed.")

    (found,) = read(dcgmi_table(("PCIe", "Pass - All"), ("GPU Memory", "Fail - GPU: 3"), *remark)).scan.matches

    assert (found.details["device"], found.line) == ("3", 5)
    assert rules().symptoms[found.symptom].sub_domain == "hardware"


def test_dcgmis_table_gives_the_speed_of_its_slowest_gpu_wherever_its_lines_break():
    info = (
        ("Info", "GPU 0 GPU to Host bandwidth:  24.10 GB/s, GPU"),
        ("", "1 GPU to Host bandwidth:  6."),
        ("", "25 GB/s"),
    )

    _, found = read(dcgmi_table(("GPU Device IDs Detected", "2330,2330"), ("PCIe", "Pass - All"), *info)).scan.matches

    assert (found.details["device"], found.details["value"]) == ("1", "6.25")
    assert found.details["setup"] == "the slowest of 2 GPUs with device id 2330"


def test_dcgmis_table_with_no_failure_has_passed():
    assert findings(dcgmi_table(("PCIe", "Pass - All"), ("GPU Memory", "Skip - All"))) == ["health.passed"]
