"""`sacctmgr show associations`: which users belong to which accounts."""

import re
from collections.abc import Sequence

from ingest.readers.results import AssociationRecord, FileKind, ParsedFile, ReadWarnings, UnreadableError, quoted
from ingest.readers.tables.table import InputTable

MAX_ASSOCIATIONS = 500_000
MAX_NAME_LENGTH = 150
COMMAND = "sacctmgr -P show associations format=Cluster,Account,User"
# With any other column, it is some table of jobs or of usage, which must give nobody access.
_COLUMN = re.compile(
    r"(?:grp|max|min|def|par)\w*|cluster|account|user|id|lineage|lft|rgt|(?:fair)?share|priority|qos\w*"
    r"|admin|descr|org|comment|flags|"
)
_OUTPUT_NAME = re.compile(r"\.(?:log|out|err)\b", re.I)


def has_association_columns(keys: Sequence[str]) -> bool:
    return "account" in keys and "user" in keys and all(map(_COLUMN.fullmatch, keys))


def read_associations(name: str, table: InputTable, warnings: ReadWarnings) -> ParsedFile:
    if _OUTPUT_NAME.search(name.rpartition("/")[2]):
        raise UnreadableError(
            "it lists Slurm's associations, but is named like a job's output, which must give nobody access. "
            "If you made it yourself, name it associations.txt."
        )
    if "cluster" not in table.keys:
        raise UnreadableError(f"it lists users and accounts, but not their cluster. Run {COMMAND}.", table.line)
    columns = [table.keys.index(key) for key in AssociationRecord._fields]
    records: dict[AssociationRecord, None] = {}
    for count, (line, cells) in enumerate(table.rows, 1):
        if count > MAX_ASSOCIATIONS:
            raise UnreadableError(f"it has more than {MAX_ASSOCIATIONS:,} associations. Add cluster=NAME.", line)
        record = AssociationRecord(*(cells[column] for column in columns))
        if cut := next((one for one in record if table.is_fixed_width and one.endswith("+")), None):
            raise UnreadableError(f"the name {quoted(cut)} is cut off. Run {COMMAND}.", line)
        if not all(one.isprintable() and len(one) <= MAX_NAME_LENGTH for one in record):
            warnings.add("the row holds something that is not a name, and was left out.", line)
        elif record.cluster and record.account:
            records[record] = None
    if not records:
        raise warnings.as_error("it lists no associations. Check the cluster's name in the sacctmgr command.")
    return ParsedFile(
        kind=FileKind.ASSOCIATIONS,
        format="sacctmgr show associations",
        associations=tuple(records),
        warnings=warnings.as_tuple(),
    )
