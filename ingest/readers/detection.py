"""Detection of a file's kind from its content, which chooses the reader or says why the file is not evidence."""

import codecs
import re
from collections.abc import Sequence
from datetime import tzinfo
from itertools import islice
from typing import Any, BinaryIO

import msgspec

from attribution.enums import EvidenceSource
from attribution.evidence import Scan
from attribution.extract.blocks import SEGMENT_SIZE
from attribution.extract.scanner import scan_output_file, scan_text
from attribution.ruleset import RuleSet
from ingest.readers import containers, json_documents, node_logs, scontrol, topology
from ingest.readers.associations import has_association_columns, read_associations
from ingest.readers.files import ZIP_MAGIC
from ingest.readers.health import comparisons, dcgmi, nccl_tests, nvidia_smi
from ingest.readers.hosts import host_from_path
from ingest.readers.jobs.job_json import is_job_object, read_job_objects
from ingest.readers.jobs.job_table import is_headerless_sacct, read_job_table
from ingest.readers.jobs.records import has_job_columns
from ingest.readers.limits import MAX_REPORT_BYTES
from ingest.readers.metrics import prometheus_json
from ingest.readers.metrics.exposition import is_exposition, read_exposition
from ingest.readers.metrics.metric_table import has_metric_columns, read_metric_table, samples_per_row
from ingest.readers.metrics.series import with_limits_checked
from ingest.readers.nodes import gpu_lists, node_tables, sinfo
from ingest.readers.nodes.controller_log import ControllerLog
from ingest.readers.nodes.records import gpus_in_scan
from ingest.readers.relayed_output import is_relayed_output, read_relayed_output
from ingest.readers.results import FileKind, ParsedFile, ReadWarnings, UnreadableError, quoted
from ingest.readers.scontrol import JOB_START, is_listing, read_scontrol_jobs
from ingest.readers.streams import (
    JOB_ERROR,
    SAMPLE_BYTES,
    ByteStream,
    TextSample,
    as_utf8,
    is_content,
    read_lines,
    take_sample,
)
from ingest.readers.tables.table import InputTable, column_keys, find_header, read_text_table

_PICKLE = rb"\x80[\x02-\x05][\x95}\](c]"
_FLIGHT_JSON = rb'\s*\{\s*"(?:comm_lib_version|entries|nccl_comm_state|nccl_version|pg_config|pg_status|version)"'
# A prompt, a date or a heading may stand above what ncclras printed.
_RAS_TEXT = (
    rb"(?:.{0,200}\n){0,6}?(?:NCCL version \S+ compiled with CUDA \S+\s+CUDA runtime version|Job summary\r?\n====="
    rb"|Communicators\.\.\. \(|RAS Monitor Mode - )"
)
_RAS_JSON = rb'(?:.{0,200}\n){0,3}?\s*\{\s*"(?:nccl_version|timestamp|communicators\w*|cuda_\w+_version)"'

SIGNATURES = (
    (rb"\xd0\xcf\x11\xe0", "it is an old or encrypted Office file. Save it as .xlsx or CSV, without a password."),
    (rb"LPKSHHRH", "it is a binary journal. Export it with journalctl --file FILE -o short-iso-precise."),
    (rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18", "it is packed with 7-Zip, RAR or LZ4. Use gzip, zstd, tar or zip."),
    (rb"%PDF-", "it is a PDF. Give the text that it was made from."),
    (rb"\x89PNG|\xff\xd8\xff", "it is a picture. Give the log itself."),
    (rb"\x7fELF", "it is a program or a core dump, not a log."),
)
TEXT_CONTROLS = b"\a\b\t\n\v\f\r\x1b"
CONTROLS = bytes(byte for byte in range(1, 32) if byte not in TEXT_CONTROLS)
SCRIPT_NAME = re.compile(r"\.(?:py|sh|bash|sbatch|slurm)$")
TABLE_NAME = re.compile(r"\.[ct]sv(?:\.\w{2,3})?$", re.I)
YAML_NAME = re.compile(r"\.ya?ml$", re.I)
YAML_LINE = re.compile(r" *(?:#|---$|- |[a-z_][\w./-]*:(?: |$))")
TABLE_COLUMNS = (
    "Jobs need the columns job and state; outages node, start and end; an inventory node and gpus;"
    " metrics time, metric and value."
)
SLURM_LISTINGS = (
    (r" *JOBID +PARTITION ", "it is squeue's table, which gives no times. Use sacct -P or squeue --json."),
    (r"Configuration data as of |PartitionName=\S+$", "it lists Slurm's settings, which are not evidence."),
    (r"No (?:jobs|reservations) in the system$", "scontrol found nothing to list."),
)


def read_file(name: str, stream: BinaryIO, rules: RuleSet, zone: tzinfo) -> ParsedFile:
    """Read one unpacked file. `zone` applies to times that give no zone. Raises UnreadableError."""
    content = as_utf8(stream if isinstance(stream, ByteStream) else ByteStream(stream.read))
    if content.head(3) == codecs.BOM_UTF8:
        content.read(3)
        content.whole_file = None
    head = content.head(SAMPLE_BYTES)
    if is_relayed_output(head):
        return read_relayed_output(content, rules)
    if head.startswith(ZIP_MAGIC):
        return _read_workbook(name, content, rules, zone)
    if dump := _read_dump(name, content, head):
        return dump
    _refuse_binary(head)
    sample = take_sample(content)
    if sample.whole and not sample.text.strip():
        raise UnreadableError("it is empty.")
    parsed = _read_json(name, content, sample, rules, zone) or _read_command_output(name, content, sample, rules, zone)
    return parsed or _read_log(name, content, sample, rules, zone)


def _read_dump(name: str, content: ByteStream, head: bytes) -> ParsedFile | None:
    """Read a dump of collectives. Their readers are slow to import, so each is imported only when it is needed."""
    if head.startswith(b'{"firstfault_probe":'):
        from ingest.readers.ranks.heartbeats import read_snapshot

        return read_snapshot(content)
    is_pickle = head[:1] == b"\x80" and re.match(_PICKLE, head)
    is_json = (b'"profiling_name"' in head or b'"pg_config"' in head) and re.match(_FLIGHT_JSON, head)
    if is_pickle or is_json:
        from ingest.readers.ranks.flight_recorder import read_flight_recorder

        return read_flight_recorder(name, content, is_pickle=bool(is_pickle))
    if b'"inspector_output_format_version"' in head[:2000] and head.lstrip()[:1] == b"{":
        from ingest.readers.ranks.inspector import read_inspector

        return read_inspector(content)
    if (b'"communicators' in head[:2000] or b'"PEER_' in head[:2000]) and re.match(_RAS_JSON, head):
        from ingest.readers.ranks.ras import read_ras_json

        return read_ras_json(content)
    titles = (b"Job summary", b"Communicators...", b"RAS Monitor Mode")
    if any(title in head[:2000] for title in titles) and re.match(_RAS_TEXT, head):
        from ingest.readers.ranks.ras import read_ras_text

        return read_ras_text(content)
    return None


def _refuse_binary(head: bytes) -> None:
    """A crash, or two writers, leave long runs of NUL in a log, whereas a binary file has NULs scattered about."""
    for signature, reason in SIGNATURES:
        if re.match(signature, head):
            raise UnreadableError(reason)
    written = head.replace(b"\0", b"")
    if head and not written and len(head) < 1 << 16:
        raise UnreadableError("it holds only NUL bytes.")
    odd = len(written) - len(written.translate(None, CONTROLS))
    odd += len(re.findall(rb"\0+", head)) if len(written) < len(head) else 0
    if odd > 4 and odd * 25 > len(written):
        raise UnreadableError("it is binary, not text.")


def _refuse_other_text(name: str, sample: TextSample) -> None:
    """Refuse scripts, settings and unknown tables. Scanned as job output, they would make up a job or an error."""
    written = (line[:500] for line in sample.lines[:200] if is_content(line))
    if not (lines := list(islice(written, 2))):
        return
    if SCRIPT_NAME.search(name) and (lines[0].startswith("#!") or name.endswith(".py")):
        raise UnreadableError("it is a script, not the output of one.")
    if name.endswith(".conf"):
        raise UnreadableError("it is a file of settings, and the only one that is read is Slurm's topology.conf.")
    for opening, reason in SLURM_LISTINGS:
        # A job may print one of these before it starts its work.
        if any(re.match(opening, line) for line in lines) and _lists_only_jobs_or_settings(sample):
            raise UnreadableError(reason)
    if TABLE_NAME.search(name):
        problem = f"the table that begins {quoted(lines[0])} is of no known kind."
        raise UnreadableError(f"{problem} {TABLE_COLUMNS}")
    if (YAML_NAME.search(name) or all(map(YAML_LINE.match, lines))) and _is_yaml(name, [*lines, *written]):
        raise UnreadableError("it is YAML, and the only YAML that is read is Slurm's topology.yaml.")


def _lists_only_jobs_or_settings(sample: TextSample) -> bool:
    lines = [line[:500] for line in sample.lines[2:] if is_content(line)]
    others = [line for line in lines if "=" not in line and not re.match(r" *\d\S* +\S+ .* \d+ \S", line)]
    return len(others) * 10 <= len(lines) and not any(map(JOB_ERROR.search, others))


def _is_yaml(name: str, lines: list[str]) -> bool:
    if YAML_NAME.search(name):
        return sum(bool(YAML_LINE.match(line)) for line in lines) * 2 > len(lines)
    # A log may open with the job's settings, so every line must fit, and they must nest.
    if len(lines) >= 200 or not all(map(YAML_LINE.match, lines)):
        return False
    nests = any(line.startswith(" ") for line in lines) and any(line.endswith(":") for line in lines)
    return nests and not re.search("(?i)error|fail|fatal|exception", "".join(lines))


def _read_command_output(
    name: str, content: ByteStream, sample: TextSample, rules: RuleSet, zone: tzinfo
) -> ParsedFile | None:
    """Read a listing, a table or a health check: text that a tool printed on request, as opposed to a log."""
    if is_listing(sample, JOB_START):
        return read_scontrol_jobs(name, content, zone)
    if is_listing(sample, scontrol.NODE_START):
        return scontrol.read_scontrol_nodes(content, zone)
    if is_listing(sample, scontrol.RESERVATION_START):
        return scontrol.read_reservations(content, zone)
    if line := sinfo.sinfo_header_line(sample):
        return sinfo.read_sinfo(content, line, zone)
    if topology.is_topology_conf(sample):
        return topology.read_topology_conf(content)
    if topology.is_topology_yaml(sample):
        return topology.read_topology_yaml(content)
    if is_exposition(sample):
        return read_exposition(name, content, rules, zone)
    if nvidia_smi.mentions_nvidia_smi(name, sample) and nvidia_smi.is_nvidia_smi(whole := _whole_report(content)):
        return nvidia_smi.read_nvidia_smi(name, whole, rules)
    if nccl_tests.mentions_nccl_tests(sample) and nccl_tests.is_nccl_tests(whole := _whole_report(content)):
        return nccl_tests.read_nccl_tests(name, whole, rules)
    if comparisons.is_comparison(sample):
        return comparisons.read_comparison(name, _whole_report(content), rules)
    if dcgmi.is_dcgmi_table(sample):
        return dcgmi.read_dcgmi_table(name, sample, rules)
    if listing := gpu_lists.read_gpu_list(name, sample, zone):
        return listing
    if header := find_header(sample, _is_known_header):
        if has_metric_columns(keys := column_keys(header.columns)):
            content = with_limits_checked(content, heading=header.line, samples_per_line=samples_per_row(keys))
        warnings = ReadWarnings()
        return _read_table(name, read_text_table(content, header, warnings), rules, zone, warnings)
    if is_headerless_sacct(sample):
        raise UnreadableError("no header row. Run sacct without --noheader, or put its --format list on top.", 1)
    return None


def _whole_report(content: ByteStream) -> TextSample:
    """Only the end of the file shows whether a health check stands alone or opens a job's output."""
    return take_sample(content, MAX_REPORT_BYTES)


def _read_log(name: str, content: ByteStream, sample: TextSample, rules: RuleSet, zone: tzinfo) -> ParsedFile:
    if containers.is_cri_log(sample):
        return containers.read_cri_log(content, rules)
    if format := node_logs.node_log_format(name, sample):
        return _read_node_log(name, content, format, rules, zone)
    _refuse_other_text(name, sample)
    return ParsedFile(kind=FileKind.JOB_OUTPUT, format="text", scan=_scan_output(content, rules))


def _scan_output(content: ByteStream, rules: RuleSet) -> Scan:
    if content.whole_file is None or content.whole_file.size < 2 * SEGMENT_SIZE:
        return scan_text(content.as_binary(), EvidenceSource.JOB, rules)
    try:
        return scan_output_file(content.whole_file, rules)
    except OSError as error:
        raise UnreadableError(f"it cannot be read: {error.strerror}.") from error


def _read_node_log(name: str, content: ByteStream, format: str, rules: RuleSet, zone: tzinfo) -> ParsedFile:
    controller, host = ControllerLog(zone, in_syslog=format != "slurm log"), host_from_path(name)
    scan = scan_text(controller.watch(content).as_binary(), EvidenceSource.SYSLOG, rules)
    parsed = ParsedFile(kind=FileKind.SYSLOG, format=format, scan=scan, host=host, gpus=gpus_in_scan(scan, host))
    return controller.add_outages_to(parsed)


def _is_known_header(keys: Sequence[str]) -> bool:
    tests = (has_metric_columns, node_tables.has_outage_columns, node_tables.has_inventory_columns, has_job_columns)
    return has_association_columns(keys) or any(test(keys) for test in tests)


def _read_table(name: str, table: InputTable, rules: RuleSet, zone: tzinfo, warnings: ReadWarnings) -> ParsedFile:
    if has_association_columns(table.keys):
        return read_associations(name, table, warnings)
    if has_metric_columns(table.keys):
        return read_metric_table(name, table, rules, zone, warnings)
    if node_tables.has_outage_columns(table.keys):
        return node_tables.read_outage_table(table, zone, warnings)
    if node_tables.has_inventory_columns(table.keys):
        return node_tables.read_inventory(table, zone, warnings)
    return read_job_table(name, table, zone, warnings)


def _read_workbook(name: str, content: ByteStream, rules: RuleSet, zone: tzinfo) -> ParsedFile:
    from ingest.readers.tables.workbook import read_workbook

    warnings = ReadWarnings()
    if table := read_workbook(content, _is_known_header, warnings):
        return _read_table(name, table, rules, zone, warnings)
    raise UnreadableError(f"no sheet has the columns of a known table. {TABLE_COLUMNS}")


def _read_json(name: str, content: ByteStream, sample: TextSample, rules: RuleSet, zone: tzinfo) -> ParsedFile | None:
    if objects := json_documents.object_lines(sample):
        if all(map(node_logs.is_journal_entry, objects)):
            return _read_node_log(name, node_logs.journal_as_syslog(content), "journal JSON", rules, zone)
        if all(map(containers.is_docker_entry, objects)):
            return containers.read_docker_log(content, rules)
        if all(map(is_job_object, objects)):
            lines = ((number, line) for number, line in enumerate(read_lines(content), 1) if line.strip())
            return read_job_objects(name, lines, zone)
        if not {"message", "msg", "log"}.isdisjoint(objects[0]):
            return None
    if not (line := json_documents.document_line(sample)):
        return None
    document = json_documents.read_document(content, line)
    if parsed := _read_json_document(name, document, line, rules, zone):
        return parsed
    raise UnreadableError("it is JSON of no known kind: not jobs, Slurm's nodes, a Prometheus query or dcgmi diag -j.")


def _read_json_document(name: str, document: msgspec.Raw, line: int, rules: RuleSet, zone: tzinfo) -> ParsedFile | None:
    top = json_documents.split_document(document)
    if isinstance(top, list):
        first: Any = json_documents.decode_as(top[0], object, "JSON") if top else None
        if isinstance(first, dict) and "metric" in first:
            return prometheus_json.read_prometheus_results(name, top, rules)
        return read_job_objects(name, ((None, job) for job in top), zone) if is_job_object(first) else None
    if prometheus_json.is_prometheus_response(top):
        return prometheus_json.read_prometheus_response(name, document, rules)
    if dcgmi.is_dcgmi_diag(top):
        return dcgmi.read_dcgmi_diag(name, document, line, rules)
    if gpu_lists.is_kubernetes_node_list(top):
        return gpu_lists.read_kubernetes_nodes(name, document, top)
    if "jobs" in top:
        jobs = json_documents.decode_as(top["jobs"], list[msgspec.Raw], "a list of jobs")
        return read_job_objects(name, ((None, job) for job in jobs), zone)
    if "nodes" in top and b'"reason_changed_at"' in bytes(top["nodes"]):
        return scontrol.read_node_objects(json_documents.decode_as(top["nodes"], list[Any], "a list of nodes"), zone)
    if len(document) < SAMPLE_BYTES and is_job_object(json_documents.decode_as(document, object, "JSON")):
        return read_job_objects(name, [(None, document)], zone)
    return None
