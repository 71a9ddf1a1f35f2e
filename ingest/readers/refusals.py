"""Files that are not evidence. Scanned as a job's output, they would make up a job, or an error in one."""

import re
from itertools import islice

from ingest.readers.reading import UnreadableError
from ingest.readers.text import JOB_TROUBLE, PROMPT, Sample
from ingest.readers.warnings import quoted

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


def refuse_binary(head: bytes) -> None:
    """A crash, or two writers, leave long runs of NUL in a log. A binary file has them scattered."""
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


def refuse_other_text(name: str, sample: Sample) -> None:
    written = (line[:500] for line in sample.lines[:200] if line.strip() and not PROMPT.match(line))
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


def _lists_only_jobs_or_settings(sample: Sample) -> bool:
    lines = [line[:500] for line in sample.lines[2:] if line.strip() and not PROMPT.match(line)]
    others = [line for line in lines if "=" not in line and not re.match(r" *\d\S* +\S+ .* \d+ \S", line)]
    return len(others) * 10 <= len(lines) and not any(map(JOB_TROUBLE.search, others))


def _is_yaml(name: str, lines: list[str]) -> bool:
    if YAML_NAME.search(name):
        return sum(bool(YAML_LINE.match(line)) for line in lines) * 2 > len(lines)
    # A log may open with the job's settings, so every line must fit, and they must nest.
    if len(lines) >= 200 or not all(map(YAML_LINE.match, lines)):
        return False
    nests = any(line.startswith(" ") for line in lines) and any(line.endswith(":") for line in lines)
    return nests and not re.search("(?i)error|fail|fatal|exception", "".join(lines))
