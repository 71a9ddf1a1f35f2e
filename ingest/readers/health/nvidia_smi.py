"""`nvidia-smi -q`, from one node or, through pdsh or clush, from many."""

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from attribution.evidence import RuleMatch
from attribution.ruleset import RuleSet
from attribution.times import Timestamp, find_stamp
from attribution.topology import ComponentKind, TopologyComponent
from ingest.readers.health.check import IDENTIFIED, PASSED, finding, parsed_health_check
from ingest.readers.hosts import host_from_path
from ingest.readers.nodes.records import real_identifier
from ingest.readers.results import ParsedFile, UnreadableError
from ingest.readers.streams import JOB_ERROR, PROMPT, TextSample, is_preamble

TOOL = "nvidia-smi"
BANNER = "NVSMI LOG"
MARKER = re.compile(rf"{BANNER}|ClusterUUID +:|^GPU [0-9A-F]{{8}}:\w\w:\w\w\.\d\s*$", re.M)
HOST_PREFIX = re.compile(r"([a-z][a-z_-]*\d[\w.-]*|\d+\.\d+\.\d+\.\d+):(?: |$)")
GPU = re.compile(r"GPU ([0-9A-Fa-f]{4,8}:\w\w:\w\w\.\d)")
LOST_GPU = re.compile(r"Unable to determine the device handle for GPU ?(?:\d+: )?([0-9A-Fa-f]{4,8}:\w\w:\w\w\.\d)?")
TOP_LINE = re.compile(rf"=+{BANNER}|[A-Z][\w ]+ : |Fabric$|--$")  # grep -A puts -- between its finds
UNHEALTHY = "check_fabric_unhealthy"

# The end of a field's path, the values that are trouble, and what they mean.
CHECKS = [
    (re.compile(f"(?:^|/)(?:{path})$"), re.compile(value), symptom)
    for path, value, symptom in (
        (r"ECC Errors/Volatile/(?:.*Uncorrectable.*|Double Bit/Total)", r"[1-9]\d*", "check_gpu_memory_error"),
        (r"Remapping Failure Occurred|SRAM Threshold Exceeded|Unrepairable Memory", "Yes", "check_row_remap_failed"),
        (r"(?:Remapped Rows|Retired Pages)/Pending.*|(?:Channel|TPC) Repair Pending", "Yes", "check_repair_pending"),
        (r"GPU Recovery Action", r"(?:GPU )?Reset.*|(?:Node )?Reboot.*|Drain.*|Recover.*", "check_recovery_needed"),
        (r"GPU Reset Status/.*", "Yes", "check_recovery_needed"),
        (r"Product Brand|GPU UUID|Performance State|Fan Speed", r"\[?GPU requires reset\]?", "check_recovery_needed"),
        (r"Product Brand|GPU UUID|Performance State|Fan Speed", r"\[?GPU is lost\]?", "check_gpu_lost"),
        (r"Clocks (?:Event|Throttle) Reasons/.*HW .*Slowdown", "Active", "check_slowdown"),
        (r"Fabric/State", "Not Started|In Progress", "check_fabric_not_registered"),
        (r"Fabric/Status", r"(?!Success|N/A|Not Supported).+", "check_fabric_not_registered"),
        (r"Fabric/Health/Summary", "Unhealthy", UNHEALTHY),
        (r"Fabric/Health/Route Unhealthy", "True", UNHEALTHY),
        (r"Fabric/Health/(?:Summary|Bandwidth)", "Limited Capacity|Degraded", "check_slowdown"),
    )
]
# The headings above the fields that CHECKS tells by their headings, for a line that is read alone.
HEADINGS = {
    r".*Uncorrectable.*": "ECC Errors/Volatile/",
    r"Pending.*": "Remapped Rows/",
    r"Reset Required|Drain and Reset Recommended": "GPU Reset Status/",
    r"HW .*Slowdown": "Clocks Event Reasons/",
    r"State": "Fabric/",
    r"Summary|Route Unhealthy|Bandwidth": "Fabric/Health/",
}


class _GpuField(Struct, frozen=True):
    value: str
    line: int


class _GpuSection(Struct):
    node: str | None
    device: str
    line: int
    stamp: Timestamp | None
    driver: str
    fields: dict[str, _GpuField]  # by the path of headings above each, such as Fabric/Health/Summary

    def value(self, path: str) -> str:
        return self.fields[path].value if path in self.fields else ""


def mentions_nvidia_smi(name: str, sample: TextSample) -> bool:
    """nvidia-smi may print only that a GPU is lost. A job may print the same, and only the file's name differs."""
    return bool(
        MARKER.search(sample.text, 0, 4096) or ("smi" in name.lower() and LOST_GPU.search(sample.text, 0, 4096))
    )


def is_nvidia_smi(whole: TextSample) -> bool:
    """Many job scripts print this report first, so almost nothing else may follow it."""
    lines = [line for _, line, _ in unprefixed_lines(whole)] if whole.whole else []
    fitting = [line[0] == " " or any(sign.match(line) for sign in (TOP_LINE, GPU, LOST_GPU, PROMPT)) for line in lines]
    if True not in fitting:
        return False
    first = fitting.index(True)
    others = [line for line, fits in zip(lines[first:-1], fitting[first:-1], strict=True) if not fits]
    ends_well = fitting[-1] or not (whole.text.endswith("\n") or JOB_ERROR.search(lines[-1]))
    return is_preamble(lines[:first]) and not others and ends_well


def read_nvidia_smi(file: str, whole: TextSample, rules: RuleSet) -> ParsedFile:
    matches = [
        finding(TOOL, "check_gpu_lost", number, line, node=node, device=lost[1] or "")
        for number, line, node in unprefixed_lines(whole)
        if (lost := LOST_GPU.match(line))
    ]
    gpus = _gpus(whole)
    if not gpus and not matches:
        raise UnreadableError("the nvidia-smi report lists no GPU. It may be cut off.")
    matches += [match for gpu in gpus for match in _findings(gpu)]
    troubled = {(match.node, match.stamp) for match in matches}
    # `nvidia-smi -q -d POWER`, or a report cut short, checks too little to pass.
    checked = (gpu for gpu in reversed(gpus) if any(path.startswith("ECC Errors/") for path in gpu.fields))
    for (node, stamp), gpu in {(gpu.node, gpu.stamp): gpu for gpu in checked}.items():
        if troubled.isdisjoint([(node, stamp), (node, None)]):
            matches.append(finding(TOOL, PASSED, gpu.line, "nvidia-smi -q shows no fault", node=node, at=gpu.stamp))
    matches += filter(None, map(_identity, gpus))
    domains = _domains(gpus, host_from_path(file))
    nameless = any(not domain.nodes for domain in domains)
    warnings = ["its NVLink domain was left out: name the file, or its folder, after the node."] if nameless else []
    domains = [domain for domain in domains if domain.nodes]
    return parsed_health_check(
        file, rules, "nvidia-smi -q", matches, len(whole.lines), components=domains, warnings=warnings
    )


def findings_in_line(line: str) -> list[str]:
    """What one line of the report would show, as nvidia-smi prints it or as a diagnosis quotes it."""
    if LOST_GPU.search(line):
        return ["check_gpu_lost"]
    line = line[:500].strip()
    prefix = HOST_PREFIX.match(line)
    key, _, value = (part.strip() for part in line[prefix.end() if prefix else 0 :].partition(": "))
    path = key.replace(" > ", "/")
    heading = next((above for field, above in HEADINGS.items() if "/" not in path and re.fullmatch(field, path)), "")
    return _troubles(heading + path, value)


def unprefixed_lines(whole: TextSample) -> Iterator[tuple[int, str, str | None]]:
    for number, written in enumerate(whole.lines, 1):
        prefix = HOST_PREFIX.match(written[:300])
        if line := written[prefix.end() if prefix else 0 : 500].expandtabs(4).rstrip():
            yield number, line, prefix[1] if prefix else None


def _gpus(whole: TextSample) -> list[_GpuSection]:
    """Drivers pad their keys differently, so only indentation tells what a field belongs to."""
    gpus: list[_GpuSection] = []
    current: dict[str | None, _GpuSection] = {}
    stamps: dict[str | None, Timestamp | None] = {}
    drivers: dict[str | None, str] = {}
    headings: dict[str | None, list[tuple[int, str]]] = defaultdict(list)
    for number, line, node in unprefixed_lines(whole):
        key, _, value = (part.strip() for part in f"{line} ".partition(" : "))
        address = GPU.fullmatch(key)
        if line.startswith("Timestamp"):
            stamps[node] = find_stamp(value)
        elif line.startswith(("Driver Version", "KMD Version")):
            drivers[node] = value if value[:1].isdigit() else drivers.get(node, "")
        elif address or (key == "Fabric" and (node not in current or "Fabric" in current[node].fields)):
            device = address[1] if address else ""
            current[node] = _GpuSection(node, device, number, stamps.get(node), drivers.get(node, ""), {})
            gpus.append(current[node])
            headings[node] = []
        if node in current and not address:
            depth = len(line) - len(line.lstrip())
            above = [heading for heading in headings[node] if heading[0] < depth][:8]
            headings[node] = [*above, (depth, key)]
            current[node].fields.setdefault("/".join(name for _, name in headings[node]), _GpuField(value, number))
    return gpus


def _findings(gpu: _GpuSection) -> Iterator[RuleMatch]:
    """One finding for each symptom, at the first field that shows the symptom."""
    shown: dict[str, str] = {}
    for path, field in gpu.fields.items():
        for symptom in _troubles(path, field.value):
            shown.setdefault(symptom, path)
    # An idle link slows down but keeps its lanes. A GPU joined to its CPU by C2C has little use for them.
    width = "PCI/GPU Link Info/Link Width/"
    widest, current = (re.fullmatch(r"(\d\d?)x", gpu.value(width + name)) for name in ("Max", "Current"))
    if widest and current and int(current[1]) < int(widest[1]) and not gpu.value("GPU C2C Mode").startswith("En"):
        shown["check_pcie_narrow"] = width + "Current"
    for symptom, path in shown.items():
        text = f"{path.replace('/', ' > ')}: {gpu.value(path)}"
        yield finding(TOOL, symptom, gpu.fields[path].line, text, node=gpu.node, at=gpu.stamp, device=gpu.device)


def _troubles(path: str, value: str) -> list[str]:
    return [symptom for where, trouble, symptom in CHECKS if trouble.fullmatch(value) and where.search(path)]


def _identity(gpu: _GpuSection) -> RuleMatch | None:
    uuid, serial = (real_identifier(gpu.value(path)) for path in ("GPU UUID", "Serial Number"))
    if not gpu.device:
        return None
    text = f"GPU {gpu.device} {uuid} {serial}".strip()
    versions = {"driver": gpu.driver, "firmware": gpu.value("VBIOS Version"), "gpu_model": gpu.value("Product Name")}
    details = {"device": gpu.device, "uuid": uuid, "serial": serial, **versions}
    return finding(TOOL, IDENTIFIED, gpu.line, text, node=gpu.node, at=gpu.stamp, **details)


def _domains(gpus: list[_GpuSection], host: str | None) -> list[TopologyComponent]:
    """An NVLink domain is named as Kubernetes labels it: ClusterUUID.CliqueId."""
    nodes: dict[str, set[str]] = defaultdict(set)
    for gpu in gpus:
        cluster, clique = real_identifier(gpu.value("Fabric/ClusterUUID").lower()), gpu.value("Fabric/CliqueId")
        registered = (gpu.value("Fabric/State"), gpu.value("Fabric/Status")) == ("Completed", "Success")
        if cluster and clique.isdigit() and registered:
            nodes[f"{cluster}.{clique}"].update(filter(None, [gpu.node or host]))
    return [TopologyComponent(ComponentKind.BLOCK, name, frozenset(members)) for name, members in nodes.items()]
