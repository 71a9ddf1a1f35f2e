"""Job records in JSON: the layouts of sacct, squeue and scontrol, and the documented job record."""

from collections.abc import Iterable, Iterator
from datetime import tzinfo
from typing import Any

import msgspec

from attribution.attempt import JobStep
from ingest.readers.jobs import values
from ingest.readers.jobs.records import FIELD_KEYS, JobFileBuilder, RawJobRecord, has_job_columns
from ingest.readers.results import ParsedFile, ReadWarnings
from ingest.readers.tables.table import column_keys

NO_VALUE = ("4294967294", "4294967295")
SPECIAL_STEPS = {"-4": "extern", "-5": "batch", "-6": "interactive"}
# Accounting stores one of these flags in place of the state, and the JSON then lists state 0, PENDING, before it.
STORED_FLAGS = ("REQUEUED", "RESIZING", "REVOKED")


def text_at(value: Any, path: str) -> str:
    """The text at a path such as `time.start`, or an empty string."""
    return _text(_at(value, path))


def is_job_object(value: Any) -> bool:
    return isinstance(value, dict) and (_is_slurm_job(value) or has_job_columns(column_keys(value)))


def read_job_objects(file: str, objects: Iterable[tuple[int | None, msgspec.Raw | str]], zone: tzinfo) -> ParsedFile:
    """`objects` are undecoded, each with its line if it has one to itself."""
    warnings = ReadWarnings()
    records = JobFileBuilder(file, zone, warnings)
    format = "JSON job records"
    for position, (line, text) in enumerate(objects, 1):
        try:
            job = msgspec.json.decode(text, type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError):
            warnings.add(f"record {position} is not a JSON object, and was left out.", line)
            continue
        if not _is_slurm_job(job):
            records.add(_documented_record(job), line)
            continue
        format = "squeue --json" if "job_state" in job else "sacct --json"
        record = _slurm_record(job)
        records.add(record, line, from_accounting="job_state" not in job)
        try:
            for step in _slurm_steps(job):
                records.add_step(record.job, step)
        except ValueError as error:
            warnings.add(f"{error}. Steps of record {position} were left out.", line)
    return records.build(format)


def _is_slurm_job(job: dict[str, Any]) -> bool:
    return "job_id" in job and (isinstance(job.get("state"), dict) or ("job_state" in job and "user_id" in job))


def _slurm_record(job: dict[str, Any]) -> RawJobRecord:
    def field(*paths: str) -> str:
        return next(filter(None, (text_at(job, path) for path in paths)), "")

    state = _stored_state(_at(job, "state.current")) or field("job_state")
    raw_id = job_id = field("job_id")
    array, leader = field("array.job_id", "array_job_id"), field("het.job_id", "het_job_id")
    if array not in ("", "0"):
        task = field("array.task_id", "array_task_id") or f"[{_task_range(field('array.task', 'array_task_string'))}]"
        job_id = f"{array}_{task}"
    elif leader not in ("", "0"):
        job_id = f"{leader}+{field('het.job_offset', 'het_job_offset') or 0}"
    return RawJobRecord(
        job=job_id,
        state=state,
        raw_id=raw_id,
        name=field("name"),
        user=field("user", "user_name", "association.user"),
        account=field("account"),
        partition=field("partition"),
        exit_code=_exit_code(job.get("exit_code"), state),
        derived_exit_code=_exit_code(job.get("derived_exit_code"), state),
        cancelled_by=field("kill_request_user"),
        submit=field("time.submission", "submit_time"),
        start=field("time.start", "start_time"),
        end=field("time.end", "end_time"),
        time_limit=field("time.limit", "time_limit"),
        nodes=field("nodes"),
        resources=field("tres_alloc_str") or ",".join(map(_resource, _items(_at(job, "tres.allocated")))),
        failed_node=field("failed_node"),
        stdout=field("stdout_expanded", "stdout", "standard_output"),
        stderr=field("stderr_expanded", "stderr", "standard_error"),
        work_dir=field("working_directory", "current_working_directory"),
        reason=field("state.reason", "state_reason"),
        restarts=field("restart_cnt"),
    )


def _slurm_steps(job: dict[str, Any]) -> Iterator[JobStep]:
    """Raises ValueError at a step whose state is unknown."""
    for step in _items(job.get("steps")):
        # Over the releases the id has been 0 or "batch", then {"step_id": ...}, then "17.0".
        id = (text_at(step, "step.id.step_id") or text_at(step, "step.id")).rpartition(".")[2]
        state = _stored_state(_at(step, "state"))
        yield JobStep(
            SPECIAL_STEPS.get(id, id), values.parse_state(state)[0], _exit_code(_at(step, "exit_code"), state)
        )


def _stored_state(state: Any) -> str:
    flag = next((flag for flag in STORED_FLAGS if flag in _items(state)), "")
    return flag if flag and _text(state) == "PENDING" else _text(state)


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _text(value: Any) -> str:
    """Newer releases wrap a number as {"set", "infinite", "number"}, and list a state before its flags."""
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    elif isinstance(value, list):
        value = value[0] if value else None
    text = str(value) if isinstance(value, str | int) else ""
    return "" if text in NO_VALUE else text


def _resource(resource: Any) -> str:
    kind, name, count = (text_at(resource, key) for key in ("type", "name", "count"))
    return f"{kind}/{name}={count}" if name else f"{kind}={count}"


def _task_range(tasks: str) -> str:
    """Accounting keeps the tasks that have not started as a bit mask."""
    if not tasks.startswith("0x") or len(tasks) > 100_000 or tasks[2:].strip("0123456789abcdefABCDEF"):
        return tasks
    bits = f"{int(tasks[2:] or '0', 16):b}"[::-1]
    return ",".join(str(task) for task, bit in enumerate(bits) if bit == "1")


def _exit_code(code: Any, state: str) -> str:
    """Slurm 22.05 reports success for every job, so a zero is trusted only if the job completed."""
    status = text_at(code, "return_code")
    signal = text_at(code, "signal.id") or text_at(code, "signal.signal_id")
    exit_code = values.parse_exit_code(f"{status or 0}:{signal or 0}") if status or signal else ""
    return "" if exit_code == "0:0" and state != "COMPLETED" else exit_code


def _documented_record(job: dict[str, Any]) -> RawJobRecord:
    given = dict(zip(column_keys(job), job.values(), strict=True))
    fields = {field: next((given[key] for key in keys if key in given), None) for field, keys in FIELD_KEYS.items()}
    return RawJobRecord(**{field: _as_text(value) for field, value in fields.items()})


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).replace("\0", "").strip()
