"""The verdict from the job's own files, for when the server gives none. Importing this loads the engine."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile

import tzlocal

from attribution.attempt import AttemptRecord
from attribution.ruleset import load_rules
from ingest.local_diagnosis import diagnose_all, read_files
from ingest.readers.files import walk, walk_stream
from ingest.restarts.messages import Advice


def diagnose_locally(
    record: AttemptRecord, output: Sequence[Path], others: Sequence[Path], rules_folder: Path | None
) -> Advice:
    """`output` holds the parts of one log, in order."""
    rules, zone = load_rules(rules_folder), tzlocal.get_localzone()
    with TemporaryFile() as whole:
        for part in output:
            with part.open("rb") as file:
                copyfileobj(file, whole)
        whole.seek(0)
        files = chain(walk_stream(whole, f"slurm-{record.job}.out"), *(walk(path, str(path)) for path in others))
        contents = read_files(files, rules, zone)
    contents.records = [record]
    return Advice.of(diagnose_all(contents, rules, zone, job=record.job)[-1])
