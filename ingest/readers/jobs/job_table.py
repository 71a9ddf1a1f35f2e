"""Job records in a table: sacct's text output in any layout, and the documented CSV."""

import re
from collections.abc import Iterator
from datetime import tzinfo
from functools import lru_cache
from operator import itemgetter

from attribution.attempt import JobStep
from ingest.readers.jobs import values
from ingest.readers.jobs.records import FIELD_KEYS, SACCT_KEYS, JobFileBuilder, RawJobRecord
from ingest.readers.results import ParsedFile, ReadWarnings, UnreadableError
from ingest.readers.streams import TextSample, is_content
from ingest.readers.tables.cells import is_count, parse_count
from ingest.readers.tables.table import InputTable, TableRow

# A spreadsheet with decimal commas saves step 10.0 as 10,0.
STEP_ID = re.compile(r"(\d+(?:_\d+|\+\d+)?)[.,](\d+(?:\+\d+)?|[a-zA-Z]*\+?)")
NAMED_STEPS = ("batch", "extern", "interactive")
FREE_TEXT = ("jobname", "name", "constraints", "submitline", "comment", "admincomment", "extra", "workdir")
SHAPES = {
    ("jobid", "jobidraw"): re.compile(r"\d[\w.+%,\[\]-]*"),
    ("state",): re.compile(r"[A-Z_]+(?: by \d+)?"),
    ("submit", "start", "end", "eligible"): re.compile(r"\d[\d:T-]+|Unknown|None|"),
    ("exitcode",): re.compile(r"\d+:\d+|"),
    ("nodelist",): re.compile(r"[\w.,\[\]-]*|None assigned"),
    ("nnodes", "ncpus", "alloccpus", "uid", "gid"): re.compile(r"[\d.]*[KM]?"),
}
STATES = "|".join(values.OUTCOMES)
HEADERLESS_ROW = re.compile(
    rf"(?:[^|]*\|#?)*?\d[\w.+%,\[\]-]*\|(?:[^|]*\|)*?#?(?:{STATES})(?: by \d+)?(?:\|.*)?"
    rf"| *\d[\w.+%,\[\]-]* .* (?:{STATES}|OUT_OF_ME)\+? +\d+:\d+(?: .*)?"
)


def is_headerless_sacct(sample: TextSample) -> bool:
    lines = [line for line in sample.lines[:20] if is_content(line)]
    return bool(lines) and sum(bool(HEADERLESS_ROW.fullmatch(line[:2000])) for line in lines) >= 0.8 * len(lines)


def read_job_table(file: str, table: InputTable, zone: tzinfo, warnings: ReadWarnings) -> ParsedFile:
    columns = {field: table.find(*keys) for field, keys in FIELD_KEYS.items()}
    for field, title in (("job", "JobID"), ("state", "State")):
        if columns[field] is None:
            raise UnreadableError(f"no {title} column. Add it to the table, or to sacct's --format.", table.line)
    # A column that the table lacks reads from an empty cell put after the last.
    pick = itemgetter(*(-1 if columns[field] is None else columns[field] for field in RawJobRecord.__struct_fields__))
    time_columns = [column for field in ("submit", "start", "end") if (column := columns[field]) is not None]
    records = JobFileBuilder(file, zone, warnings)
    from_sacct = not SACCT_KEYS.isdisjoint(table.keys)
    from_accounting = from_sacct and "end" in table.keys  # squeue's is END_TIME, and lies in the future
    above = RawJobRecord()
    for line, cells in records.dates.learn_order(_repaired_rows(table, warnings), time_columns):
        cells.append("")
        record = RawJobRecord(*pick(cells))
        if record.job.endswith("+") and record.raw_id and "." not in record.job and record.raw_id[-1] != "+":
            record.job = record.raw_id
        if _lost_its_step_number(record, above):
            record.job += ".0"
        elif not record.job.isdigit() and _is_formatted_number(record, above, from_sacct):
            record.job = str(parse_count(record.job))
        if step_id := STEP_ID.fullmatch(record.job):
            try:
                records.add_step(step_id[1], _step(step_id[2], record.state, record.exit_code))
            except ValueError as error:
                warnings.add(f"{error}. The step was left out.", line)
        else:
            records.add(record, line, from_accounting=from_accounting)
            above = record
    return records.build("sacct" if from_sacct else "job table")


def _lost_its_step_number(record: RawJobRecord, above: RawJobRecord) -> bool:
    """A spreadsheet takes step 10.0 for the number 10. Unlike a job's row, a step's has no user or partition."""
    return record.job == above.job and bool(above.user or above.partition) and not (record.user or record.partition)


def _is_formatted_number(record: RawJobRecord, above: RawJobRecord, from_sacct: bool) -> bool:
    """A data frame saves job 4242 as 4242.0, and a spreadsheet may as 4,242 or 4.242. Steps look the same."""
    is_job = bool(record.user) or not (from_sacct or record.job.startswith((f"{above.job}.", f"{above.job},")))
    return is_job and is_count(record.job)


@lru_cache(maxsize=4096)
def _step(id: str, state: str, exit_code: str) -> JobStep:
    if id.endswith("+"):
        id = next((name for name in NAMED_STEPS if len(id) > 1 and name.startswith(id[:-1])), id)
    return JobStep(id.lower(), values.parse_state(state)[0], values.parse_exit_code(exit_code))


def _repaired_rows(table: InputTable, warnings: ReadWarnings) -> Iterator[TableRow]:
    """sacct does not quote, so a name or a command line that holds the delimiter makes its row too long."""
    keys = table.keys
    for line, cells in table.rows:
        if len(cells) == len(keys):
            yield line, cells
        elif mended := _rejoin_lists(cells, keys) if table.delimiter == "," else _rejoin(cells, keys, table.delimiter):
            yield line, mended
        else:
            problem = f"the row has {len(cells)} cells and the header {len(keys)}, so it was left out."
            warnings.add(f"{problem} Use a delimiter that no value holds, such as sacct --delimiter='|#'.", line)


def _rejoin(cells: list[str], keys: list[str], delimiter: str) -> list[str] | None:
    surplus = len(cells) - len(keys)
    for column in (keys.index(key) for key in FREE_TEXT if key in keys):
        end = column + surplus + 1
        mended = [*cells[:column], delimiter.join(cells[column:end]), *cells[end:]]
        if _is_well_shaped(mended, keys):
            return mended
    return None


def _rejoin_lists(cells: list[str], keys: list[str]) -> list[str] | None:
    """With commas between cells, `gpu-[1,4]` and `cpu=8,mem=4G` fall apart."""
    mended = cells[:1]
    for cell in cells[1:1000]:
        last = mended[-1]
        resource, equals, _ = cell.partition("=")
        if last.count("[") > last.count("]") or (equals and "=" in last and f",{resource}=" not in f",{last}"):
            mended[-1] = f"{last},{cell}"
        else:
            mended.append(cell)
    return mended if len(mended) == len(keys) and _is_well_shaped(mended, keys) else None


def _is_well_shaped(cells: list[str], keys: list[str]) -> bool:
    row = dict(zip(keys, cells, strict=True))
    return all(shape.fullmatch(row[key]) for names, shape in SHAPES.items() for key in names if key in row)
